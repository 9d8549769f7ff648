"""Softmax, dropout, and the embedding and linear layers. 16-bit inputs are computed in float32."""

import math
from collections.abc import Callable

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph.elementwise import astype, equal, exp, log, where
from pentad.graph.indexing import take
from pentad.graph.node import Composite, Gradients, Node, op
from pentad.graph.normalization import scale_and_shift
from pentad.graph.products import matmul
from pentad.graph.promotion import (
    require_float,
    require_one_dtype,
    resolve_axis,
)
from pentad.graph.reductions import max_, sum_, widened
from pentad.graph.sources import Number
from pentad.graph.views import (
    expand_dims,
    matrix_transpose,
    move_axis,
    stop_gradient,
)
from pentad.ir.types import int64


def _shifted(x: Node) -> Node:
    """Each row less its maximum, so that `exp` cannot overflow."""
    return widened(x) - widened(stop_gradient(max_(x, -1, True)))


@op
class Softmax(Composite):
    """Along the last axis."""

    zero_if_masked: bool = False  # A row of only -inf gives zeros, and not NaN.

    def define(self, x: Node) -> Node:
        powers = exp(_shifted(x))
        result = powers * (1 / sum_(powers, -1, True))
        return astype(where(equal(max_(x, -1, True), -math.inf), 0, result) if self.zero_if_masked else result, x.dtype)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        y, g = widened(node), widened(gradient)
        return [astype(y * (g - sum_(g * y, -1, True)), node.dtype)]


@op
class LogSoftmax(Composite):
    def define(self, x: Node) -> Node:
        shifted = _shifted(x)
        return astype(shifted - log(sum_(exp(shifted), -1, True)), x.dtype)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        g = widened(gradient)
        return [astype(g - exp(widened(node)) * sum_(g, -1, True), node.dtype)]


def along_axis(x: Node, name: str, of_rows: Callable[[Node], Node], axis: int) -> Node:
    """Applies an op of the last axis along any."""
    axis = resolve_axis(name, axis, require_float(name, x).shape)
    return move_axis(of_rows(move_axis(x, axis, x.ndim - 1)), x.ndim - 1, axis) if x.size else x


def require_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ArgumentError(f"A probability of dropout lies in [0, 1], not {p}.")
    return p


def dropout(x: Node, uniform: Node, p: Number, scale: Number) -> Node:
    return where(uniform < p, 0, astype(widened(require_float("dropout", x)) * scale, x.dtype))


def as_indices(name: str, x: Node, count: int) -> Node:
    """Numbers of `count` things, as indices. A negative one is out of range, and does not count from the end."""
    if not x.dtype.is_integer:
        raise DTypeError(f"{name} takes a tensor of integers, not of {x.dtype}.")
    x = astype(x, int64)
    return where(x < 0, count, x)


def embedding(numbers: Node, weight: Node, padding: int | None = None) -> Node:
    """The row `padding` gets no gradient."""
    if weight.ndim != 2:
        raise ShapeError(f"embedding needs weights with two axes, not the shape {weight.shape}.")
    indices = as_indices("embedding", numbers, weight.shape[0])
    rows = take(weight, indices, 0)
    return rows if padding is None else where(equal(expand_dims(indices, -1), padding), stop_gradient(rows), rows)


def linear(x: Node, weight: Node, bias: Node | None) -> Node:
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            f"linear cannot apply weights of shape {weight.shape} to {x.shape}: "
            "weights are (outputs, inputs), and the last axis must hold the inputs."
        )
    require_one_dtype("linear", x, weight, bias)
    outputs = weight.shape[:1]
    return scale_and_shift("linear", matmul(x, matrix_transpose(weight)), None, bias, outputs, outputs)
