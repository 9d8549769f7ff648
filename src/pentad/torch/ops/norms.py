"""Softmax, layer norm, batch norm and the loss on log-probabilities. The compiler fuses each over rows."""

import math
from collections.abc import Sequence
from typing import Any

from torch import fx

from pentad.graph.elementwise import astype, equal, exp, not_equal, sqrt, where
from pentad.graph.indexing import take, take_along_axis
from pentad.graph.neural import LogSoftmax, Softmax, along_axis, as_indices
from pentad.graph.node import Node
from pentad.graph.reductions import centred_and_variance, mean, sum_, widened
from pentad.graph.views import counting, expand_dims, full, move_axis, reshape
from pentad.ir.types import DType, Shape
from pentad.torch.ops.pointwise import spread
from pentad.torch.ops.table import lowers
from pentad.torch.ops.views import at_least_1d, axis_of
from pentad.torch.values import example_shape, fake

_MEAN, _SUM = 1, 2  # ATen's numbers for a loss's reduction.


def _enter_softmax(name: str, of_rows: Any) -> None:
    @lowers(name)
    def softmax(x: Node, dim: int, *_: Any, dtype: DType) -> Node:
        return reshape(along_axis(at_least_1d(astype(x, dtype)), name, of_rows, dim), x.shape)


_enter_softmax("_softmax", Softmax())
_enter_softmax("_safe_softmax", Softmax(zero_if_masked=True))
_enter_softmax("_log_softmax", LogSoftmax())


def _sum_along(x: Node, dim: int) -> Node:
    return sum_(x, dim if x.ndim else None, True)


@lowers("_softmax_backward_data")
def softmax_gradient(gradient: Node, result: Node, dim: int, dtype: Any) -> Node:
    g, y = widened(gradient), widened(result)
    return y * (g - _sum_along(g * y, dim))


@lowers("_log_softmax_backward_data")
def log_softmax_gradient(gradient: Node, result: Node, dim: int, dtype: Any) -> Node:
    return widened(gradient) - exp(widened(result)) * _sum_along(widened(gradient), dim)


def _shaped(x: Node, like: Node, shape: Shape) -> Node:
    return reshape(astype(x, like.dtype), shape)


def _affine(x: Node, weight: Node | None, bias: Node | None, shape: Shape) -> Node:
    x = x if weight is None else x * spread(reshape(weight, shape), x.shape, x.dtype)
    return x if bias is None else x + spread(reshape(bias, shape), x.shape, x.dtype)


def _statistics(x: Node, axes: Shape) -> tuple[Node, Node, Node]:
    """The centred elements, their variance and their mean. That comes from the variance's own two passes."""
    rough = mean(x, axes, True)
    return *centred_and_variance(x, axes), rough + mean(x - rough, axes, True)


def _rows(x: Node, rank: int) -> Node:
    return reshape(widened(x), (*x.shape[: x.ndim - rank], math.prod(x.shape[x.ndim - rank :])))


@lowers("native_layer_norm")
def layer_norm(x: Node, shape: Sequence[int], weight: Node | None, bias: Node | None, eps: float) -> list[Node]:
    rows = _rows(x, len(shape))
    centred, variance, centre = _statistics(rows, (rows.ndim - 1,))
    scale, each = 1 / sqrt(variance + eps), (*rows.shape[:-1], *[1] * len(shape))
    result = astype(_affine(centred * scale, weight, bias, rows.shape[-1:]), x.dtype)
    return [reshape(result, x.shape), reshape(centre, each), reshape(scale, each)]


@lowers("native_layer_norm_backward")
def layer_norm_gradients(
    gradient: Node, x: Node, shape: Sequence[int], centre: Node, scale: Node, weight: Node | None, *_: Any
) -> list[Node]:
    g, rows, centre, scale = (_rows(y, len(shape)) for y in (gradient, x, centre, scale))
    standard, weighted = (rows - centre) * scale, _affine(g, weight, None, rows.shape[-1:])
    of_x = scale * (weighted - mean(weighted, -1, True) - standard * mean(weighted * standard, -1, True))
    sums = (reshape(sum_(y, tuple(range(rows.ndim - 1))), tuple(shape)) for y in (g * standard, g))
    return [reshape(astype(of_x, x.dtype), x.shape), *sums]


def _channels(x: Node) -> tuple[Shape, Shape]:
    """The other axes, and the shape of a number for each channel."""
    return (0, *range(2, x.ndim)), (1, x.shape[1], *[1] * (x.ndim - 2))


def _batch_norm(
    x: Node, weight: Any, bias: Any, centre: Any, variance: Any, training: bool, momentum: float, eps: float
) -> list[Any]:
    """The result, the mean and the scale that it was made with, and the new running statistics."""
    wide, (axes, each), running = widened(x), _channels(x), [centre, variance]
    if training:
        centred, variance, centre = _statistics(wide, axes)
        count = math.prod(x.shape[axis] for axis in axes)
        for i, new in enumerate((centre, variance * (count / (count - 1) if count > 1 else math.nan))):
            if running[i] is not None:
                running[i] = momentum * reshape(new, x.shape[1:2]) + (1 - momentum) * astype(running[i], wide.dtype)
    else:
        centre, variance = (_shaped(y, wide, each) for y in running)
        centred = wide - centre
    scale = 1 / sqrt(variance + eps)
    result = _affine(centred * _affine(scale, weight, None, each), None, bias, each)
    return [result, reshape(centre, x.shape[1:2]), reshape(scale, x.shape[1:2]), *running]


def _saved(results: list[Any], call: fx.Node) -> list[Any]:
    """Outside training, the CPU's op saves no statistics."""
    shapes = [example_shape(y) for y in fake(call)]
    return [full(0, 0, y.dtype) if shape == (0,) else y for y, shape in zip(results, shapes, strict=False)]


@lowers("_native_batch_norm_legit_functional")
def batch_norm(*arguments: Any, call: fx.Node) -> list[Any]:
    return _saved(_batch_norm(*arguments), call)


@lowers("_native_batch_norm_legit.no_stats")
def batch_norm_without_state(x: Node, weight: Any, bias: Any, *options: Any, call: fx.Node) -> list[Any]:
    return _saved(_batch_norm(x, weight, bias, None, None, *options), call)


@lowers("_native_batch_norm_legit_no_training")
def frozen_batch_norm(x: Node, weight: Any, bias: Any, centre: Node, variance: Node, *more: Any, call: fx.Node) -> Any:
    return _saved(_batch_norm(x, weight, bias, centre, variance, False, *more), call)


@lowers("native_batch_norm_backward")
def batch_norm_gradients(gradient: Node, x: Node, weight: Node | None, *more: Any) -> list[Node]:
    running_centre, running_variance, centre, scale, training, eps, _ = more
    g, (axes, each) = widened(gradient), _channels(x)
    centre = _shaped(centre if training else running_centre, g, each)
    scale = _shaped(scale, g, each) if training else 1 / sqrt(_shaped(running_variance, g, each) + eps)
    centred, count = widened(x) - centre, math.prod(x.shape[axis] for axis in axes)
    of_weight, of_bias = sum_(g * centred, axes, True) * scale, sum_(g, axes, True)
    if training:
        g = g - of_bias / count - centred * (of_weight * scale / count)
    return [g * _affine(scale, weight, None, each), reshape(of_weight, x.shape[1:2]), reshape(of_bias, x.shape[1:2])]


def _labels(x: Node, target: Node, weight: Node | None, ignored: int) -> tuple[int, Node, Node, Node]:
    """The axis of classes, which targets count, their labels, and their weights."""
    axis, counted = axis_of(x, int(x.ndim > 1)), not_equal(target, ignored)
    labels = where(counted, as_indices("An index", target, x.shape[axis]), 0)
    weights = astype(counted, widened(x).dtype) if weight is None else where(counted, take(weight, labels, 0), 0)
    return axis, counted, labels, widened(weights)


@lowers("nll_loss_forward nll_loss2d_forward")
def log_loss(x: Node, target: Node, weight: Node | None, reduction: int, ignored: int) -> tuple[Node, Node]:
    axis, counted, labels, weights = _labels(x, target, weight, ignored)
    picked = take_along_axis(move_axis(x, axis, x.ndim - 1), reshape(labels, (*labels.shape[: x.ndim - 1], 1)), -1)
    losses, total = where(counted, -widened(reshape(picked, labels.shape)) * weights, 0), sum_(weights)
    return (sum_(losses) / total if reduction == _MEAN else sum_(losses) if reduction == _SUM else losses), total


@lowers("nll_loss_backward nll_loss2d_backward")
def log_loss_gradient(
    gradient: Node, x: Node, target: Node, weight: Node | None, reduction: int, ignored: int, total: Node
) -> Node:
    """A comparison, and not a scatter, so that it fuses with the softmax's gradient."""
    axis, counted, labels, weights = _labels(x, target, weight, ignored)
    shares = where(counted, -weights * (widened(gradient) / widened(total) if reduction == _MEAN else gradient), 0)
    labels, shares = (expand_dims(y, axis) if x.ndim > 1 else y for y in (labels, shares))
    return where(equal(counting(x.shape, axis), labels), astype(shares, x.dtype), 0)
