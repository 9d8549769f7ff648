"""Runs a block's threads as the elements of tiles, for the targets that have vectors and no threads."""

from pentad.targets.lockstep.lowering import to_tiles

__all__ = ["to_tiles"]
