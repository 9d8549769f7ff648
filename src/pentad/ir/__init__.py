"""The virtual ISA: one typed SSA form with structured control flow. Internal.

It has two vocabularies. A *tile* program works on small arrays of fixed shape; a *thread* program is
one GPU thread. `instructions/` defines both, `builder` writes programs, `verify` checks them and
`text` prints and parses them.
"""

from pentad.ir.builder import Value
from pentad.ir.program import Block, Instruction, Kernel, Location
from pentad.ir.types import DType, Pointer, TensorMap, Tile

__all__ = ["Block", "DType", "Instruction", "Kernel", "Location", "Pointer", "TensorMap", "Tile", "Value"]
