"""Tensors, the functions on them, and `jit` and `grad`. The public names are exported by `pentad` itself."""
