"""The profiler. Internal, but for `pentad.profile`."""
