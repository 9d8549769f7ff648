"""Convolution and pooling.

A convolution is linear in its input and in its weights, so it and its two gradients are three views of one
sum, and the derivative of each is made of the other two.
"""

import math
from collections.abc import Sequence
from typing import Any

from pentad.errors import ArgumentError, ShapeError
from pentad.graph.elementwise import astype
from pentad.graph.neural import require_float, require_one_dtype
from pentad.graph.node import Gradients, LibraryOp, Node, Result, op
from pentad.graph.reductions import widened
from pentad.graph.views import reshape
from pentad.ir.types import Shape, int32
from pentad.library import conv as library
from pentad.library.conv import Windows
from pentad.library.operands import Fused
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

    def infer(self, x: Node, weight: Node) -> Result:
        return (x.shape[0], weight.shape[0], *self.windows.output_shape(x.shape[2:])), x.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.conv(target, inputs[0], inputs[1], self.windows, self.groups, epilogue)

    def flops(self, node: Node) -> int:
        return 2 * node.size * math.prod(node.inputs[1].shape[1:])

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
        return library.conv_input_gradient(target, inputs[0], inputs[1], self.conv.windows, self.conv.groups, epilogue)

    def flops(self, node: Node) -> int:
        return 2 * node.inputs[0].size * math.prod(node.inputs[1].shape[1:])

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
            target, x, gradient, self.conv.windows, self.conv.groups, epilogue.outputs[0]
        )

    def flops(self, node: Node) -> int:
        return 2 * node.inputs[1].size * math.prod(node.shape[1:])

    def backward(self, node: Node, gradient: Node) -> Gradients:
        x, y = node.inputs
        return [ConvInputGradient(self.conv, x.shape)(y, gradient), self.conv(x, gradient)]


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


def for_each_axis(name: str, what: str, value: Any, rank: int, lowest: int) -> Shape:
    values = value if isinstance(value, tuple | list) else (value,) * rank
    if len(values) != rank or not all(hasattr(v, "__index__") and v >= lowest for v in values):
        raise ArgumentError(f"{name}: {what} is one integer of at least {lowest}, or {rank} of them, not {value!r}.")
    return tuple(map(int, values))


def _windows(
    name: str, x: Node, rank: int, taps: Any, stride: Any, padding: Any, dilation: Any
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
    windows = Windows(*(for_each_axis(name, what, value, rank, lowest) for what, value, lowest in given))
    if min(windows.output_shape(x.shape[-rank:])) < 1:
        raise ShapeError(f"{name}: a window of {windows.taps} does not fit in {x.shape[-rank:]} and its padding.")
    return reshape(x, (1, *x.shape)[-rank - 2 :]), windows


def conv(
    x: Node, weight: Node, bias: Node | None, rank: int, stride: Any, padding: Any, dilation: Any, groups: int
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
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ShapeError(f"{name} needs a bias of shape {weight.shape[:1]}, not {bias.shape}.")
    require_one_dtype(name, x, weight, bias)
    result = Conv(windows, groups)(images, weight)
    if bias is not None:
        result = result + reshape(bias, (*bias.shape, *[1] * rank))
    return reshape(result, result.shape[-x.ndim :])


def pool(x: Node, kind: str, rank: int, taps: Any, stride: Any, padding: Any, dilation: Any) -> Node:
    name = f"{kind}_pool{rank}d"
    images, windows = _windows(name, x, rank, taps, stride, padding, dilation)
    if any(2 * pad > size for pad, size in zip(windows.padding, windows.taps, strict=True)):
        raise ArgumentError(f"{name}: the padding {windows.padding} is over half of the window {windows.taps}.")
    if kind == "max":
        result = MaxPool(windows)(images)
    else:
        result = astype(SumPool(windows)(widened(images)) / math.prod(windows.taps), x.dtype)
    return reshape(result, result.shape[-x.ndim :])
