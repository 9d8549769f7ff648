"""Kernels that run any elementwise function: alone, around reductions of short rows, or into one reduction."""

from pentad.library.fused.elementwise import copy, elementwise
from pentad.library.fused.reduce import reduce
from pentad.library.fused.rows import rows

__all__ = ["copy", "elementwise", "reduce", "rows"]
