"""Lowers a tile kernel to a thread kernel, by spreading each tile over the threads of a block."""

from pentad.targets.simt.lowering import to_threads
from pentad.targets.simt.placement import place_shared

__all__ = ["place_shared", "to_threads"]
