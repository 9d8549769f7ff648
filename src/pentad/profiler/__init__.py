"""The profiler. Internal, but for `pentad.profile`.

work, counting  each launch's FLOPs and bytes: from its ops' definitions, or from a user's IR
recorder, gate  put events around each launch, and read them later
log             what one process has recorded so far
roofline        measures a device's ceilings, with the kernels of `library.peaks`
record          the stored form, which is a Chrome trace
report, plot    a record's kernels against the roofline; `replay`, its events in order
session         `profile()`, and the recording of whole commands
"""

from pentad.profiler.session import profile

__all__ = ["profile"]
