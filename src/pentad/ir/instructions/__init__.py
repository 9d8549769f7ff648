"""The instruction set. Each instruction is one function: its docstring is the meaning, its body the type rule.

The builder takes result types from these rules, and the verifier checks programs against them.
"""

from pentad.ir.instructions import accelerator, common, hopper, matrix, thread, tile  # noqa: F401  (They fill the table.)
from pentad.ir.instructions.table import DEFINITIONS, Definition

__all__ = ["DEFINITIONS", "Definition"]
