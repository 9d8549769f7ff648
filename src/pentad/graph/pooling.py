"""Pooling: the maximum or the mean of each window, and the ops that their gradients need."""

import math
from collections.abc import Sequence

from pentad.errors import ArgumentError
from pentad.graph.elementwise import apply, astype, maximum, where
from pentad.graph.indexing import take, take_along_axis
from pentad.graph.node import Gradients, Node, Result, op
from pentad.graph.reductions import arg_extreme, sum_, widened
from pentad.graph.sources import Iota
from pentad.graph.views import reshape
from pentad.graph.windows import Sizes, Sliding, checked_windows, for_each_axis
from pentad.ir.types import Shape, int32, int64
from pentad.library import conv as library
from pentad.library.conv import Windows
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


@op
class MaxPool(Sliding):
    windows: Windows
    choose: bool = False  # Gives which tap held each maximum, and not its value.

    def infer(self, x: Node) -> Result:
        return (*x.shape[:2], *self.windows.output_shape(x.shape[2:])), int32 if self.choose else x.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.max_pool(target, inputs[0], self.windows, self.choose, epilogue)

    def flops(self, node: Node) -> int:
        return node.size * math.prod(self.windows.taps)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        (x,) = node.inputs
        return [SpreadPool(self.windows, x.shape)(gradient, MaxPool(self.windows, choose=True)(x))]


def _choices(inputs: Sequence[View]) -> View | None:
    return inputs[1] if len(inputs) > 1 else None


@op
class SumPool(Sliding):
    """With choices as a second input, only the chosen element of each window counts."""

    windows: Windows

    def infer(self, x: Node, *choices: Node) -> Result:
        return MaxPool(self.windows).infer(x)

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.sum_pool(target, inputs[0], _choices(inputs), self.windows, epilogue)

    def flops(self, node: Node) -> int:
        return node.size * math.prod(self.windows.taps)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        x, *choices = node.inputs
        return [SpreadPool(self.windows, x.shape)(gradient, *choices), *[None] * len(choices)]


@op
class SpreadPool(Sliding):
    """The transpose of `SumPool`."""

    windows: Windows
    shape: Shape

    def infer(self, y: Node, *choices: Node) -> Result:
        return self.shape, y.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.spread_pool(target, inputs[0], _choices(inputs), self.windows, epilogue)

    def flops(self, node: Node) -> int:
        return node.inputs[0].size * math.prod(self.windows.taps)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        choices = node.inputs[1:]
        return [SumPool(self.windows)(gradient, *choices), *[None] * len(choices)]


class RoundedUp(Windows):
    """For `ceil_mode`: a last window may reach past the padding, if it does not start in that."""

    def output_shape(self, sizes: Sequence[int]) -> Shape:
        counts = super().output_shape([size + step - 1 for size, step in zip(sizes, self.stride, strict=True)])
        axes = zip(counts, sizes, self.stride, self.padding, strict=True)
        return tuple(count - ((count - 1) * step >= size + pad) for count, size, step, pad in axes)


def window_means(images: Node, windows: Windows, counts_padding: bool, divisor: int | None) -> Node:
    """What a window covers beyond the padding never counts."""
    sums = SumPool(windows)(widened(images))
    counts: Node | int = 1
    for axis, (size, width, pad) in enumerate(zip(images.shape[2:], windows.taps, windows.padding, strict=True)):
        margin = pad * counts_padding
        if pad > margin or isinstance(windows, RoundedUp):
            column = (sums.shape[2 + axis], *[1] * (sums.ndim - 3 - axis))
            start = Iota(column, int64, 0, windows.stride[axis])() - pad
            covered = apply("minimum", start + width, size + margin) - maximum(start, -margin)
            counts = counts * astype(covered, sums.dtype)
        else:
            counts = counts * width
    return astype(sums / (counts if divisor is None else divisor), images.dtype)


def pool(
    x: Node,
    kind: str,
    rank: int,
    taps: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Node:
    name = f"{kind}_pool{rank}d"
    images, windows = checked_windows(
        name, x, rank, taps, stride, padding, dilation, kind=RoundedUp if ceil else Windows
    )
    if any(2 * pad > size for pad, size in zip(windows.padding, windows.taps, strict=True)):
        raise ArgumentError(f"{name}: the padding {windows.padding} is over half of the window {windows.taps}.")
    result = MaxPool(windows)(images) if kind == "max" else window_means(images, windows, counts_padding, divisor)
    return reshape(result, result.shape[-x.ndim :])


def adaptive_pool(x: Node, kind: str, rank: int, sizes: Sizes) -> Node:
    """Output i of n takes the inputs from ⌊i × size / n⌋ up to ⌈(i + 1) × size / n⌉. It goes an axis at a time."""
    name = f"adaptive_{kind}_pool{rank}d"
    checked_windows(name, x, rank, 1, 1, 0, 1)
    result = widened(x)
    # From the last axis, so that of equal maxima the first in row-major order gets the gradient.
    for axis, count in reversed(list(enumerate(for_each_axis(name, "output_size", sizes, rank, 1), x.ndim - rank))):
        before, size, after = result.shape[:axis], result.shape[axis], result.shape[axis + 1 :]
        lengths: Node | int
        if size % count == 0:
            bins, lengths = reshape(result, (*before, count, size // count, *after)), size // count
        else:
            starts, longest = Iota((count, 1), int64, 0, size)(), -(-size // count) + 1
            first, end = starts // count, (starts + (size + count - 1)) // count
            places = first + Iota((longest,), int64)()
            bins = take(result, where(places < end, places, first), axis)
            trailing = (1,) * len(after)
            inside = reshape(places < end, (count, longest, *trailing))
            lengths = reshape(astype(end - first, result.dtype), (count, 1, *trailing))
            bins = bins if kind == "max" else where(inside, bins, 0)
        if kind == "max":
            pooled = take_along_axis(bins, arg_extreme(bins, "max", axis + 1, True), axis + 1)
        else:
            pooled = sum_(bins, (axis + 1,), True) / lengths
        result = reshape(pooled, (*before, count, *after))
    return astype(result, x.dtype)
