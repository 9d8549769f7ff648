"""The virtual ISA: one typed SSA form with structured control flow. Internal.

It has two vocabularies. A *tile* program works on small arrays of fixed shape; a *thread* program is
one GPU thread.

    types, program, instructions/  what a program is made of, and the meaning of each instruction
    builder, control               writing one
    verify, text                   checking one; printing and parsing it
    passes, analysis               what back ends rewrite it with, and can know of its values
    expand, math/, printing        math functions, 16-bit floats and `print` in plainer instructions
"""

from pentad.ir.builder import Value
from pentad.ir.program import Block, Instruction, Kernel, Location
from pentad.ir.types import DType, Pointer, TensorMap, Tile

__all__ = ["Block", "DType", "Instruction", "Kernel", "Location", "Pointer", "TensorMap", "Tile", "Value"]
