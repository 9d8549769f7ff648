"""Lowers a tile kernel to a thread kernel, by spreading each tile over the threads of a block.

layout                                     which thread holds which elements
lowering, memory, divide                   each instruction as those of one thread
reduce, scan, dot                          those in which threads exchange elements
tensor_cores, factors, swizzled, pipeline  `dot` on Tensor Cores, and how its factors get there
barriers, placement, stages                where threads wait; shared memory's addresses; `explain`
"""

from pentad.targets.simt.lowering import to_threads
from pentad.targets.simt.placement import lay_out_shared, place_shared

__all__ = ["lay_out_shared", "place_shared", "to_threads"]
