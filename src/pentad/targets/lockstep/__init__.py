"""Runs a block's threads as the elements of tiles, for the targets that have vectors and no threads.

divergence   which values differ among the threads, and what they must run one by one
lanes        the threads as a tile, and a warp's shuffles and votes on it
lowering     each instruction, under a mask
"""

from pentad.targets.lockstep.lowering import to_tiles

__all__ = ["to_tiles"]
