"""Convolution, its transpose and its gradients.

A convolution is linear in its input and in its weights, so it and its two gradients are three views of one
sum, and the derivative of each is made of the other two.
"""

import math
from collections.abc import Sequence

from pentad.errors import ArgumentError, ShapeError
from pentad.graph.node import Gradients, LibraryOp, Node, Result, op
from pentad.graph.promotion import require_one_dtype
from pentad.graph.views import concatenate, full, reshape, resized
from pentad.graph.windows import Sizes, Sliding, checked_windows, for_each_axis
from pentad.ir.types import Shape, int32
from pentad.library import conv as library
from pentad.library.conv import Windows
from pentad.library.operands import Fused
from pentad.library.precision import EXACT, Method
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


@op
class Conv(Sliding):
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
class ConvInputGradient(Sliding):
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
class IntegerConv(Sliding):
    """Of int8, into int32. Its weights are (taps × channels, outputs), and its padding holds `fill`."""

    windows: Windows
    fill: int

    def infer(self, x: Node, weights: Node) -> Result:
        return (x.shape[0], weights.shape[1], *self.windows.output_shape(x.shape[2:])), int32

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return library.integer_conv(target, inputs[0], inputs[1], self.windows, self.fill, epilogue)

    def macs(self, node: Node) -> int:
        return node.size * node.inputs[1].shape[0]


def conv(
    x: Node,
    weight: Node,
    bias: Node | None,
    rank: int,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    method: Method | None,
) -> Node:
    name = f"conv{rank}d"
    if weight.ndim != rank + 2:
        raise ShapeError(f"{name} needs weights with {rank + 2} axes, not the shape {weight.shape}.")
    images, windows = checked_windows(name, x, rank, weight.shape[2:], stride, padding, dilation)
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
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    extra: Sizes,
    method: Method | None,
) -> Node:
    """It is the gradient of a convolution's input. `extra` says which of the inputs with this output is meant."""
    name = f"conv_transpose{rank}d"
    if weight.ndim != rank + 2:
        raise ShapeError(f"{name} needs weights with {rank + 2} axes, not the shape {weight.shape}.")
    images, windows = checked_windows(name, x, rank, weight.shape[2:], stride, padding, dilation, must_fit=False)
    (groups,) = for_each_axis(name, "groups", groups, 1, 1)
    extra = for_each_axis(name, "output_padding", extra, rank, 0)
    if images.shape[1] != weight.shape[0] or weight.shape[0] % groups:
        raise ShapeError(f"{name} cannot apply weights of shape {weight.shape} in {groups} group(s) to {x.shape}.")
    if any(more >= max(steps) for more, *steps in zip(extra, windows.stride, windows.dilation, strict=True)):
        raise ArgumentError(f"{name}: the output_padding {extra} must be less than the stride or the dilation.")
    axes = zip(images.shape[2:], windows.taps, windows.stride, windows.padding, windows.dilation, extra, strict=True)
    sizes = [(size - 1) * step - 2 * pad + gap * (taps - 1) + more + 1 for size, taps, step, pad, gap, more in axes]
    shape = (images.shape[0], weight.shape[1] * groups, *sizes)
    if min(*shape[2:], *images.shape[2:]) < 1:
        raise ShapeError(f"{name}: with the padding {windows.padding}, nothing is left of {x.shape[-rank:]}.")
    require_one_dtype(name, x, weight, bias)
    for axis, (more, step) in enumerate(zip(extra, windows.stride, strict=True), 2):
        if more >= step:  # The convolution of such an input has further outputs.
            zeros = full(resized(images.shape, axis, more // step), 0, x.dtype)
            images = concatenate([images, zeros], axis)
    return _finished(name, ConvInputGradient(Conv(windows, groups, method), shape)(images, weight), bias, x)


def _finished(name: str, result: Node, bias: Node | None, x: Node) -> Node:
    """With its bias, and with a batch axis only if `x` has one."""
    if bias is not None:
        if bias.shape != result.shape[1:2]:
            raise ShapeError(f"{name} needs a bias of shape {result.shape[1:2]}, not {bias.shape}.")
        result = result + reshape(bias, (*bias.shape, *[1] * (result.ndim - 2)))
    return reshape(result, result.shape[-x.ndim :])
