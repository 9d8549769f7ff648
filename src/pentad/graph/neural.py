"""The named ops of neural networks, each with its definition in simpler ops.

The compiler fuses a definition over rows into one kernel. 16-bit inputs are computed in float32.
"""

import math
from collections.abc import Callable
from typing import Any

from pentad import lang as pl
from pentad.errors import DTypeError, ShapeError
from pentad.graph.elementwise import astype, equal, erf, exp, log, maximum, sqrt, where
from pentad.graph.indexing import take
from pentad.graph.node import Composite, Elementwise, Gradients, Node, op
from pentad.graph.products import matmul
from pentad.graph.promotion import broadcast_shapes, promote, resolve_axes, resolve_axis
from pentad.graph.reductions import centred_and_variance, max_, mean, sum_, var, widened
from pentad.graph.sources import Number, Operand
from pentad.graph.views import (
    broadcast_to,
    checked_shape,
    expand_dims,
    matrix_transpose,
    move_axis,
    reshape,
    stop_gradient,
)
from pentad.ir.builder import Value, emit
from pentad.ir.types import Shape, float64, int64


def require_float(name: str, x: Node) -> Node:
    if not x.dtype.is_float:
        raise DTypeError(f"{name} is not defined for {x.dtype}. Convert with astype first.")
    return x


def require_one_dtype(name: str, x: Node, weight: Node, bias: Node | None) -> None:
    for what, y in (("weights", weight), ("a bias", bias)):
        if y is not None and y.dtype is not x.dtype:
            raise DTypeError(f"{name} got an input of {x.dtype} and {what} of {y.dtype}. Convert one with astype.")


@op
class Relu(Elementwise):
    def emit(self, x: Value) -> Value:
        return pl.maximum(0, x)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [where(node <= 0, 0, gradient)]  # By the result, so that the input need not be kept.


@op
class Sigmoid(Elementwise):
    rough: bool = False  # For a result that will be rounded to 16 bits, a GPU's own approximations are exact enough.

    def emit(self, x: Value) -> Value:
        return emit("rough_reciprocal", 1 + emit("rough_exp2", x * -math.log2(math.e))) if self.rough else pl.sigmoid(x)

    def derivative(self, x: Node, result: Node) -> Any:
        return result * (1 - result)


@op
class Gelu(Composite):
    approximate: bool

    def define(self, x: Node) -> Node:
        y = widened(require_float("gelu", x))
        if not self.approximate:
            return astype(0.5 * y * (1 + erf(y * math.sqrt(0.5))), x.dtype)
        # (1 + tanh u) / 2 is the sigmoid of 2u, in which nothing cancels.
        return astype(y * Sigmoid(x.dtype.is_half)(math.sqrt(8 / math.pi) * (y + 0.044715 * y**3)), x.dtype)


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


def along(x: Node, name: str, of_rows: Callable[[Node], Node], axis: int) -> Node:
    """Applies an op of the last axis along any."""
    axis = resolve_axis(name, axis, require_float(name, x).shape)
    return move_axis(of_rows(move_axis(x, axis, x.ndim - 1)), x.ndim - 1, axis) if x.size else x


@op
class Standardize(Composite):
    """Mean 0 and variance 1 over `axes`: the core of layer norm and batch norm."""

    axes: tuple[int, ...]
    eps: float

    def _centred_and_scale(self, x: Node) -> tuple[Node, Node]:
        centred, variance = centred_and_variance(x, self.axes)
        return centred, 1 / sqrt(variance + self.eps)

    def define(self, x: Node) -> Node:
        centred, scale = self._centred_and_scale(x)
        return centred * scale

    def backward(self, node: Node, gradient: Node) -> Gradients:
        _, scale = self._centred_and_scale(node.inputs[0])
        return [scale * (gradient - mean(gradient, self.axes, True) - node * mean(gradient * node, self.axes, True))]


def scale_and_shift(name: str, x: Node, weight: Node | None, bias: Node | None, given: Shape, shape: Shape) -> Node:
    for what, y in (("weight", weight), ("bias", bias)):
        if y is not None and y.shape != given:
            raise ShapeError(f"{name} needs a {what} of shape {given}, not {y.shape}.")
    x = x if weight is None else x * reshape(astype(weight, x.dtype), shape)
    return x if bias is None else x + reshape(astype(bias, x.dtype), shape)


def _as_rows(name: str, x: Node, shape: Shape) -> Node:
    """Widened, with the last axes, which have `shape`, as one."""
    if not shape or require_float(name, x).shape[-len(shape) :] != shape:
        raise ShapeError(f"{name} over {shape} needs a tensor whose shape ends with that, not {x.shape}.")
    return reshape(widened(x), (*x.shape[: -len(shape)], math.prod(shape)))


def layer_norm(x: Node, weight: Node | None, bias: Node | None, shape: Any, eps: float) -> Node:
    rows = _as_rows("layer_norm", x, shape := checked_shape("layer_norm", shape))
    result = scale_and_shift(
        "layer_norm", Standardize((rows.ndim - 1,), eps)(rows), weight, bias, shape, rows.shape[-1:]
    )
    return reshape(astype(result, x.dtype), x.shape)


def rms_norm(x: Node, weight: Node | None, shape: Any, eps: float | None) -> Node:
    rows = _as_rows("rms_norm", x, shape := checked_shape("rms_norm", shape))
    eps = (2.0**-52 if rows.dtype is float64 else 2.0**-23) if eps is None else eps
    scaled = rows * (1 / sqrt(mean(rows**2, -1, True) + eps))
    return reshape(astype(scale_and_shift("rms_norm", scaled, weight, None, shape, rows.shape[-1:]), x.dtype), x.shape)


def group_norm(x: Node, weight: Node | None, bias: Node | None, groups: int, eps: float) -> Node:
    if require_float("group_norm", x).ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise ShapeError(f"group_norm takes (batch, channels, ...) with channels in {groups} groups, not {x.shape}.")
    rows = reshape(widened(x), (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    standard, column = reshape(Standardize((2,), eps)(rows), x.shape), (x.shape[1], *[1] * (x.ndim - 2))
    return astype(scale_and_shift("group_norm", standard, weight, bias, x.shape[1:2], column), x.dtype)


def vector_norm(x: Node, order: float, axis: Any, keepdims: bool = False) -> Node:
    """Of a widened `x`. At 0, where it has no slope, the gradient is 0."""
    if order == math.inf:
        return max_(abs(x), axis, keepdims)
    total = sum_(x**2 if order == 2 else abs(x) ** order, axis, keepdims)
    safe = where(equal(total, 0), 1, total)
    return where(equal(total, 0), 0, sqrt(safe) if order == 2 else safe ** (1 / order))


def normalize(x: Node, order: float, axis: Any, eps: float) -> Node:
    wide = widened(require_float("normalize", x))
    return astype(
        wide / maximum(vector_norm(wide, order, resolve_axes("normalize", axis, x.shape), True), eps), x.dtype
    )


def cosine_similarity(x: Node, y: Node, axis: int, eps: float) -> Node:
    name = "cosine_similarity"
    shape, dtype = broadcast_shapes(name, [x.shape, y.shape]), promote(*(require_float(name, z).dtype for z in (x, y)))
    axis = resolve_axis(name, axis, shape)
    first, second = (normalize(broadcast_to(widened(z), shape), 2, axis, eps) for z in (x, y))
    return astype(sum_(first * second, axis), dtype)


def _beside_channels(x: Node) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def batch_norm(
    x: Node,
    centre: Node | None,
    variance: Node | None,
    weight: Node | None,
    bias: Node | None,
    training: bool,
    eps: float,
) -> Node:
    """In training, by the batch's own statistics. The running ones are then only checked, before either changes."""
    if require_float("batch_norm", x).ndim < 2:
        raise ShapeError(f"batch_norm takes (batch, channels, ...), not the shape {x.shape}.")
    channels, column = x.shape[1:2], (x.shape[1], *[1] * (x.ndim - 2))
    for running in (centre, variance):
        if running is not None and require_float("batch_norm", running).shape != channels:
            raise ShapeError(f"batch_norm needs running statistics of shape {channels}, not {running.shape}.")
    if training or centre is None or variance is None:
        if 0 < x.size == x.shape[1]:
            raise ShapeError(f"In training, batch_norm needs more than one value a channel, not the shape {x.shape}.")
        standard = Standardize(_beside_channels(x), eps)(widened(x))
    elif x.dtype.is_half:  # Float32 has so many more bits that the mean can be taken off last, with the bias.
        factor = scale_and_shift("batch_norm", 1 / sqrt(widened(variance) + eps), weight, None, channels, channels)
        term = scale_and_shift("batch_norm", -widened(centre) * factor, None, bias, channels, channels)
        return astype(scale_and_shift("batch_norm", widened(x), factor, term, channels, column), x.dtype)
    else:
        centred = scale_and_shift("batch_norm", widened(x), None, -centre, channels, column)
        standard = scale_and_shift("batch_norm", centred, 1 / sqrt(widened(variance) + eps), None, channels, column)
    return astype(scale_and_shift("batch_norm", standard, weight, bias, channels, column), x.dtype)


def running_statistic(old: Node, x: Node, kept: Operand, momentum: Operand, variance: bool) -> Node:
    axes = _beside_channels(x)
    new = stop_gradient(var(widened(x), axes, correction=1) if variance else mean(widened(x), axes))
    # `kept` is 1 - momentum. In new - old, a small variance would vanish beside the first one, which is 1.
    return widened(old) * kept + new * momentum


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
    return scale_and_shift(
        "linear", matmul(x, matrix_transpose(weight)), None, bias, weight.shape[:1], weight.shape[:1]
    )
