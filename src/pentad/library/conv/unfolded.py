"""The CPU's convolution: the matrix product's micro-kernel, on windows that are unfolded as they are packed."""

import math
from dataclasses import replace

from pentad.ir.types import int32
from pentad.library import fused
from pentad.library.conv.windows import Windows
from pentad.library.gemm import streamed
from pentad.library.gemm.unfolding import Unfolded
from pentad.library.gemm.words import has_words
from pentad.library.operands import Fused, kept
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Scalar, View


def _as_rows(epilogue: Fused) -> list[View | None]:
    shape = epilogue.outputs[0].shape
    return [view.try_reshape((math.prod(shape[:-1]), shape[-1])) for view in epilogue.views]


def _per_word(target: Target, x: View) -> int:
    return 4 // x.dtype.itemsize if has_words(target, x.dtype) else 1


def slowness(target: Target, filters: View) -> float:
    """The cost of a multiplication. With few outputs lanes are idle, and unfolding is shared by few."""
    outputs = max(filters.shape[-1], 1)
    return max(1, target.lanes / outputs) + 8 / outputs


def suits(target: Target, x: View, filters: View, epilogue: Fused) -> bool:
    """Of one group: `x` and the epilogue's views have their channels last."""
    is_whole = x.size and filters.size and x.shape[-1] % _per_word(target, x) == 0
    return bool(target.has("vectors") and is_whole and all(_as_rows(epilogue)))


def schedule(target: Target, x: View, filters: View, windows: Windows, epilogue: Fused, fill: int = 0) -> list[Launch]:
    """`filters` is (*taps, inputs, outputs), or already a matrix. The dilations are positive."""
    before, count, shape = [], _per_word(target, x), (filters.size // filters.shape[-1], filters.shape[-1])
    if not (matrix := filters.try_reshape(shape)):
        copy = View.empty(filters.shape, filters.dtype, [filters.ndim - 1, *range(filters.ndim - 1)])
        before, matrix = kept(filters, copy, fused.copy(target, filters, copy)), copy.reshape(shape)
    if not (x.is_row_major and (count == 1 or x.starts_aligned)):
        before += fused.copy(target, x, x := View.empty(x.shape, x.dtype))
    *outer, width, channels = *x.shape[:-1], x.shape[-1] // count
    lines = replace(View.empty((*outer, width * channels), int32 if count > 1 else x.dtype), source=x.source)
    padding = int.from_bytes(x.dtype.encode(fill).to_bytes(x.dtype.itemsize, "little") * count, "little", signed=True)

    def in_elements(numbers: tuple[int, ...]) -> tuple[int, ...]:
        return *numbers[:-1], numbers[-1] * channels

    together = windows.taps[-1] if windows.dilation[-1] == 1 else 1
    a = Unfolded(
        replace(lines, offset=x.offset // count),
        Scalar(lines.dtype, padding),
        epilogue.outputs[0].shape[:-1],
        in_elements(windows.stride),
        in_elements(windows.padding),
        (*windows.taps[:-1], windows.taps[-1] // together),
        in_elements(windows.dilation),
        together * channels,
    )
    return [*before, *streamed.multiply(target, a, matrix, epilogue.with_views(list(filter(None, _as_rows(epilogue)))))]
