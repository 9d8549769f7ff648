"""Convolution and pooling.

A convolution is linear in its input and in its weights, so it and its two gradients are three views of one
sum, and the derivative of each is made of the other two.
"""

import math
from collections.abc import Sequence
from typing import Any

from pentad.errors import ArgumentError, ShapeError
from pentad.graph.elementwise import apply, astype, maximum, where
from pentad.graph.indexing import take, take_along_axis
from pentad.graph.neural import require_float, require_one_dtype
from pentad.graph.node import Gradients, LibraryOp, Node, Result, op
from pentad.graph.reductions import arg_extreme, sum_, widened
from pentad.graph.sources import Iota
from pentad.graph.views import concatenate, full, reshape
from pentad.ir.types import Shape, int32, int64
from pentad.library import conv as library
from pentad.library.conv import Windows
from pentad.library.operands import Fused
from pentad.library.precision import EXACT, Method
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


class _Sliding(LibraryOp):
    def order(self, rank: int) -> Sequence[int]:
        return library.channels_last(rank)


@op
class Conv(_Sliding):
    windows: Windows
    groups: int
    method: Method | None = EXACT

    def infer(self, x: Node, weight: Node) -> Result:
        return (x.shape[0], weight.shape[0], *self.windows.output_shape(x.shape[2:])), x.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.conv(target, inputs[0], inputs[1], self.windows, self.groups, epilogue, self.method)

    def macs(self, node: Node) -> int:
        return node.size * math.prod(node.inputs[1].shape[1:])

    def backward(self, node: Node, gradient: Node) -> Gradients:
        x, weight = node.inputs
        return [ConvInputGradient(self, x.shape)(gradient, weight), ConvWeightGradient(self)(x, gradient)]


@op
class ConvInputGradient(_Sliding):
    conv: Conv
    shape: Shape

    def infer(self, gradient: Node, weight: Node) -> Result:
        return self.shape, gradient.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.conv_input_gradient(
            target, inputs[0], inputs[1], self.conv.windows, self.conv.groups, epilogue, self.conv.method
        )

    def macs(self, node: Node) -> int:
        return node.inputs[0].size * math.prod(node.inputs[1].shape[1:])

    def backward(self, node: Node, gradient: Node) -> Gradients:
        y, weight = node.inputs
        return [self.conv(gradient, weight), ConvWeightGradient(self.conv)(gradient, y)]


@op
class ConvWeightGradient(LibraryOp):
    conv: Conv
    takes_epilogue = False

    def infer(self, x: Node, gradient: Node) -> Result:
        return (gradient.shape[1], x.shape[1] // self.conv.groups, *self.conv.windows.taps), x.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        x, gradient = inputs
        return library.conv_weight_gradient(
            target, x, gradient, self.conv.windows, self.conv.groups, epilogue.outputs[0], self.conv.method
        )

    def macs(self, node: Node) -> int:
        return node.inputs[1].size * math.prod(node.shape[1:])

    def backward(self, node: Node, gradient: Node) -> Gradients:
        x, y = node.inputs
        return [ConvInputGradient(self.conv, x.shape)(y, gradient), self.conv(x, gradient)]


@op
class IntegerConv(_Sliding):
    """Of int8, into int32. Its weights are (taps × channels, outputs), and its padding holds `fill`."""

    windows: Windows
    fill: int

    def infer(self, x: Node, weights: Node) -> Result:
        return (x.shape[0], weights.shape[1], *self.windows.output_shape(x.shape[2:])), int32

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.integer_conv(target, inputs[0], inputs[1], self.windows, self.fill, epilogue)

    def macs(self, node: Node) -> int:
        return node.size * node.inputs[1].shape[0]


@op
class MaxPool(_Sliding):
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


@op
class SumPool(_Sliding):
    """With choices as a second input, only the chosen element of each window counts."""

    windows: Windows

    def infer(self, x: Node, *choices: Node) -> Result:
        return MaxPool(self.windows).infer(x)

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.sum_pool(target, inputs[0], [*inputs, None][1], self.windows, epilogue)

    def flops(self, node: Node) -> int:
        return node.size * math.prod(self.windows.taps)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        x, *choices = node.inputs
        return [SpreadPool(self.windows, x.shape)(gradient, *choices), *[None] * len(choices)]


@op
class SpreadPool(_Sliding):
    """The transpose of `SumPool`."""

    windows: Windows
    shape: Shape

    def infer(self, y: Node, *choices: Node) -> Result:
        return self.shape, y.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.spread_pool(target, inputs[0], [*inputs, None][1], self.windows, epilogue)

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


def for_each_axis(name: str, what: str, value: Any, rank: int, lowest: int) -> Shape:
    values = value if isinstance(value, tuple | list) else (value,) * rank
    if len(values) != rank or not all(hasattr(v, "__index__") and v >= lowest for v in values):
        raise ArgumentError(f"{name}: {what} is one integer of at least {lowest}, or {rank} of them, not {value!r}.")
    return tuple(map(int, values))


def _windows(
    name: str,
    x: Node,
    rank: int,
    taps: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    must_fit: bool = True,
    kind: type[Windows] = Windows,
) -> tuple[Node, Windows]:
    """`x` with a batch axis, and the windows over it."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ShapeError(f"{name} takes (batch, channels, {', '.join(['size'] * rank)}), not the shape {x.shape}.")
    require_float(name, x)
    given = (
        ("kernel_size", taps, 1),
        ("stride", stride, 1),
        ("padding", padding, 0),
        ("dilation", dilation, 1),
    )
    windows = kind(*(for_each_axis(name, what, value, rank, lowest) for what, value, lowest in given))
    if must_fit and min(windows.output_shape(x.shape[-rank:])) < 1:
        raise ShapeError(f"{name}: a window of {windows.taps} does not fit in {x.shape[-rank:]} and its padding.")
    return reshape(x, (1, *x.shape)[-rank - 2 :]), windows


def conv(
    x: Node,
    weight: Node,
    bias: Node | None,
    rank: int,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    method: Method | None,
) -> Node:
    name = f"conv{rank}d"
    if weight.ndim != rank + 2:
        raise ShapeError(f"{name} needs weights with {rank + 2} axes, not the shape {weight.shape}.")
    images, windows = _windows(name, x, rank, weight.shape[2:], stride, padding, dilation)
    (groups,) = for_each_axis(name, "groups", groups, 1, 1)
    if images.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise ShapeError(
            f"{name} cannot apply weights of shape {weight.shape} in {groups} group{'s' * (groups > 1)} to "
            f"{x.shape}: they take {weight.shape[1] * groups} channels, and the groups must divide their outputs."
        )
    require_one_dtype(name, x, weight, bias)
    return _finished(name, Conv(windows, groups, method)(images, weight), bias, x)


def conv_transpose(
    x: Node,
    weight: Node,
    bias: Node | None,
    rank: int,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    extra: Any,
    method: Method | None,
) -> Node:
    """It is the gradient of a convolution's input. `extra` says which of the inputs with this output is meant."""
    name = f"conv_transpose{rank}d"
    if weight.ndim != rank + 2:
        raise ShapeError(f"{name} needs weights with {rank + 2} axes, not the shape {weight.shape}.")
    images, windows = _windows(name, x, rank, weight.shape[2:], stride, padding, dilation, must_fit=False)
    (groups,), extra = (
        for_each_axis(name, "groups", groups, 1, 1),
        for_each_axis(name, "output_padding", extra, rank, 0),
    )
    if images.shape[1] != weight.shape[0] or weight.shape[0] % groups:
        raise ShapeError(f"{name} cannot apply weights of shape {weight.shape} in {groups} group(s) to {x.shape}.")
    if any(more >= max(steps) for more, *steps in zip(extra, windows.stride, windows.dilation, strict=True)):
        raise ArgumentError(f"{name}: the output_padding {extra} must be less than the stride or the dilation.")
    axes = zip(images.shape[2:], windows.taps, windows.stride, windows.padding, windows.dilation, extra, strict=True)
    shape = (
        images.shape[0],
        weight.shape[1] * groups,
        *((n - 1) * s - 2 * p + d * (k - 1) + e + 1 for n, k, s, p, d, e in axes),
    )
    if min(*shape[2:], *images.shape[2:]) < 1:
        raise ShapeError(f"{name}: with the padding {windows.padding}, nothing is left of {x.shape[-rank:]}.")
    require_one_dtype(name, x, weight, bias)
    for axis, (more, step) in enumerate(zip(extra, windows.stride, strict=True), 2):
        if more >= step:  # The convolution of such an input has further outputs.
            zeros = full((*images.shape[:axis], more // step, *images.shape[axis + 1 :]), 0, x.dtype)
            images = concatenate([images, zeros], axis)
    return _finished(name, ConvInputGradient(Conv(windows, groups, method), shape)(images, weight), bias, x)


def _finished(name: str, result: Node, bias: Node | None, x: Node) -> Node:
    """With its bias, and with a batch axis only if `x` has one."""
    if bias is not None:
        if bias.shape != result.shape[1:2]:
            raise ShapeError(f"{name} needs a bias of shape {result.shape[1:2]}, not {bias.shape}.")
        result = result + reshape(bias, (*bias.shape, *[1] * (result.ndim - 2)))
    return reshape(result, result.shape[-x.ndim :])


def window_means(images: Node, windows: Windows, counts_padding: bool, divisor: int | None) -> Node:
    """What a window covers beyond the padding never counts."""
    sums = SumPool(windows)(widened(images))
    counts: Any = 1
    for axis, (size, width, pad) in enumerate(zip(images.shape[2:], windows.taps, windows.padding, strict=True)):
        margin, step, column = (
            pad * counts_padding,
            windows.stride[axis],
            (sums.shape[2 + axis], *[1] * (sums.ndim - 3 - axis)),
        )
        if pad > margin or isinstance(windows, RoundedUp):
            start = Iota(column, int64, 0, step)() - pad
            counts = counts * astype(
                apply("minimum", start + width, size + margin) - maximum(start, -margin), sums.dtype
            )
        else:
            counts = counts * width
    return astype(sums / (counts if divisor is None else divisor), images.dtype)


def pool(
    x: Node,
    kind: str,
    rank: int,
    taps: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Node:
    name = f"{kind}_pool{rank}d"
    images, windows = _windows(name, x, rank, taps, stride, padding, dilation, kind=RoundedUp if ceil else Windows)
    if any(2 * pad > size for pad, size in zip(windows.padding, windows.taps, strict=True)):
        raise ArgumentError(f"{name}: the padding {windows.padding} is over half of the window {windows.taps}.")
    result = MaxPool(windows)(images) if kind == "max" else window_means(images, windows, counts_padding, divisor)
    return reshape(result, result.shape[-x.ndim :])


def adaptive_pool(x: Node, kind: str, rank: int, sizes: Any) -> Node:
    """Output i of n takes the inputs from ⌊i × size / n⌋ up to ⌈(i + 1) × size / n⌉. It goes an axis at a time."""
    name = f"adaptive_{kind}_pool{rank}d"
    _windows(name, x, rank, 1, 1, 0, 1)
    result = widened(x)
    # From the last axis, so that of equal maxima the first in row-major order gets the gradient.
    for axis, count in reversed(list(enumerate(for_each_axis(name, "output_size", sizes, rank, 1), x.ndim - rank))):
        before, size, after = result.shape[:axis], result.shape[axis], result.shape[axis + 1 :]
        lengths: Any
        if size % count == 0:
            bins, lengths = reshape(result, (*before, count, size // count, *after)), size // count
        else:
            starts, longest = Iota((count, 1), int64, 0, size)(), -(-size // count) + 1
            first, end = starts // count, (starts + (size + count - 1)) // count
            places = first + Iota((longest,), int64)()
            bins = take(result, where(places < end, places, first), axis)
            inside, lengths = (
                reshape(y, (*y.shape, *[1] * len(after))) for y in (places < end, astype(end - first, result.dtype))
            )
            bins = bins if kind == "max" else where(inside, bins, 0)
        if kind == "max":
            pooled = take_along_axis(bins, arg_extreme(bins, "max", axis + 1, True), axis + 1)
        else:
            pooled = sum_(bins, (axis + 1,), True) / lengths
        result = reshape(pooled, (*before, count, *after))
    return astype(result, x.dtype)
