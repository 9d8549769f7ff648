"""Activation functions, and the softmax family."""

import math
from collections.abc import Callable
from typing import Any

import pentad as pt
from pentad.graph.promotion import resolve_axis
from pentad.nn import functional as F
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, is_float, widened
from pentad.onnx.registry import op
from pentad.tensor.handle import Tensor

CURVES: dict[str, Callable[..., Any]] = {
    "Celu": lambda x, alpha: pt.where(x > 0, x, alpha * pt.expm1(x / alpha)),
    "Elu": F.elu,
    "Gelu": F.gelu,
    "HardSigmoid": lambda x, alpha, beta: pt.clip(alpha * x + beta, 0, 1),
    "HardSwish": F.hardswish,
    "LeakyRelu": lambda x, alpha: F.leaky_relu(x, alpha),
    "Mish": F.mish,
    "Relu": F.relu,
    "Selu": lambda x, alpha, gamma: gamma * F.elu(x, alpha),
    "Sigmoid": F.sigmoid,
    "Softplus": lambda x: pt.logaddexp(x, 0.0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x, alpha: x * F.sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, alpha: pt.where(x > alpha, x, 0),
}


@op(*CURVES)
def activation(node: Node, x: Tensor) -> Tensor:
    return cast(CURVES[node.op](widened(x), **node.attributes), x.dtype)


@op("PRelu")
def parametric_relu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return pt.where(x < 0, x * slope, x)


@op("Shrink")
def shrink(node: Node, x: Tensor) -> Tensor:
    y, bias, limit = widened(x) if is_float(x) else cast(x, pt.float64), node["bias"], node["lambd"]
    return cast(pt.where(y < -limit, y + bias, pt.where(y > limit, y - bias, 0)), x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """A maximum's term is exactly 1. It stays out of the sum, or a logarithm near 0 would be rounded to 0."""
    if not x.size:
        return x
    shifted = widened(x) - pt.max(widened(x), axis=axis, keepdims=True)
    is_largest = cast(shifted == 0, shifted.dtype)
    ties, rest = (pt.sum(y, axis=axis, keepdims=True) for y in (is_largest, pt.exp(shifted) - is_largest))
    return cast(shifted - pt.log1p(ties - 1 + rest), x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    if not x.size:
        return x
    places = pt.reshape(pt.arange(x.shape[axis]), (-1, *[1] * (x.ndim - axis - 1)))
    return cast(places == pt.argmax(x, axis=axis, keepdims=True), x.dtype)


@op("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Tensor) -> Tensor:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = resolve_axis(node.op, node["axis"], x.shape)
    rows = pt.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))) if node.opset < 13 else x
    along: Any = {"Softmax": F.softmax, "LogSoftmax": log_softmax, "Hardmax": _hardmax}[node.op]
    return pt.reshape(along(rows, axis), x.shape)
