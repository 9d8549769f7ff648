"""The CPU's convolution: the matrix product's micro-kernel, on windows that are unfolded as they are packed."""

import math
from dataclasses import replace

from pentad.lang import cdiv
from pentad.library import fused
from pentad.library.conv.windows import Windows
from pentad.library.gemm import streamed
from pentad.library.gemm.unfolding import Unfolded
from pentad.library.gemm.words import Types
from pentad.library.operands import Fused, kept
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Scalar, View


def _as_rows(epilogue: Fused) -> list[View | None]:
    shape = epilogue.outputs[0].shape
    return [view.try_reshape((math.prod(shape[:-1]), shape[-1])) for view in epilogue.views]


def _copied(
    target: Target, view: View, axis: int, size: int, order: list[int] | None = None
) -> tuple[View, list[Launch]]:
    """Into new memory, where zeros make `axis` as long as `size`."""
    shape = list(view.shape)
    shape[axis] = size
    new = View.empty(shape, view.dtype, order)
    return new, fused.pad(target, view, new)


def slowness(target: Target, filters: View) -> float:
    """The cost of a multiplication. With few outputs lanes are idle, and unfolding is shared by few."""
    outputs = max(filters.shape[-1], 1)
    return max(1, target.lanes / outputs) + 8 / outputs


def suits(target: Target, x: View, filters: View, epilogue: Fused) -> bool:
    """Of one group: `x` and the epilogue's views have their channels last."""
    return bool(target.has("vectors") and x.size and filters.size and all(_as_rows(epilogue)))


def schedule(target: Target, x: View, filters: View, windows: Windows, epilogue: Fused, fill: int = 0) -> list[Launch]:
    """`filters` is (*taps, inputs, outputs). The dilations are positive."""
    types = Types.of(target, x.dtype)
    count, before = types.per_word, list[Launch]()
    channels = cdiv(x.shape[-1], count)  # In words, where the product takes those.
    shape = (math.prod(windows.taps) * channels * count, filters.shape[-1])
    if x.shape[-1] % count or not (matrix := filters.try_reshape(shape)):
        copy, launches = _copied(target, filters, -2, channels * count, [filters.ndim - 1, *range(filters.ndim - 1)])
        before, matrix = kept(filters, copy, launches), copy.reshape(shape)
    if x.shape[-1] % count or not (x.is_row_major and (count == 1 or x.starts_aligned)):
        x, launches = _copied(target, x, -1, channels * count)
        before += launches
    *outer, width = x.shape[:-1]
    lines = replace(View.empty((*outer, width * channels), types.stored), source=x.source)
    # A word of padding holds `fill` once for each of its elements.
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
