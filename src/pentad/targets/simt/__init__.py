"""Lowers a tile kernel to a thread kernel, by spreading each tile over the threads of a block."""

from pentad.targets.simt.lowering import to_threads

__all__ = ["to_threads"]
