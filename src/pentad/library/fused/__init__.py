"""Kernels that run any elementwise function: alone, around reductions of rows, or into one reduction.

maps                    the function alone; copies; the grid of tiles that other kernels use too
short_rows, long_rows   around reductions of rows that fit on the chip, and of those that do not
reductions              into one reduction over any axes
"""

import math
from collections.abc import Sequence

from pentad.ir.types import Shape
from pentad.library.fused import long_rows, short_rows
from pentad.library.fused.maps import clear, copy, elementwise, pad
from pentad.library.fused.reductions import main_input, reduce
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View, merge_axes

__all__ = ["clear", "copy", "elementwise", "lies_across", "pad", "reduce", "rows", "takes_rows"]

_LONGEST_ROW = 1 << 18  # Longer ones would leave the caches between passes, and their sums would drift.
_FEWEST_ACROSS = 16  # Rows that lie side by side in memory, and are worth taking together.


def takes_rows(target: Target, shape: Shape) -> bool:
    """A row stays in one program, so long ones must be enough to fill the device."""
    return 0 < shape[-1] <= (_LONGEST_ROW if math.prod(shape[:-1]) >= target.units else target.row_elements)


def lies_across(inputs: Sequence[View]) -> bool:
    """Whether many rows lie side by side in memory, so that a row's own elements are far apart."""
    main = main_input(inputs)
    return main.ndim > 1 and main.shape[-2] >= _FEWEST_ACROSS and 0 < abs(main.strides[-2]) < abs(main.strides[-1])


def rows(target: Target, work: Fused, length: int) -> list[Launch]:
    """Each view's last axis has `length` elements, or one for a row's result.

    The function takes `reduce_row(combine, tile)` before its inputs.
    """
    if work.outputs[0].size == 0:
        return []
    last, main = work.outputs[0].ndim - 1, main_input(work.inputs)
    order = [*(axis for axis in main.order if axis != last), last]
    work = work.with_views(merge_axes([view.permute(order) for view in work.views], 0, last))
    if lies_across(work.inputs):
        return [long_rows.across(target, work, length)]
    return [(short_rows.schedule if length <= target.row_elements else long_rows.along)(target, work, length)]
