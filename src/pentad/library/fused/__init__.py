"""Kernels that run any elementwise function: alone, around reductions of short rows, or into one reduction."""

from pentad.library.fused.maps import copy, elementwise
from pentad.library.fused.reductions import reduce
from pentad.library.fused.short_rows import rows

__all__ = ["copy", "elementwise", "reduce", "rows"]
