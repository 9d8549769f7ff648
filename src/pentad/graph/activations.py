"""Activation functions. All but the simplest compute 16-bit floats in float32, and round once.

Where one is chosen from two formulas, the other is given a harmless input. Otherwise its infinite slope, times a
gradient of 0, would be NaN.
"""

import math
from collections.abc import Callable

from pentad import lang as pl
from pentad.errors import ShapeError
from pentad.graph.elementwise import apply, astype, equal, erf, tanh, where
from pentad.graph.indexing import get_item
from pentad.graph.node import Composite, Elementwise, Gradients, Node, Partials, op
from pentad.graph.promotion import require_float, resolve_axis
from pentad.graph.reductions import widened
from pentad.graph.sources import Iota, Operand
from pentad.graph.views import expand_dims, move_axis, reshape
from pentad.ir.builder import Value, emit
from pentad.ir.types import int32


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

    def derivative(self, x: Node, result: Node) -> Partials:
        return result * (1 - result)


@op
class Gelu(Composite):
    approximate: bool

    def define(self, x: Node) -> Node:
        y = widened(require_float("gelu", x))
        if not self.approximate:
            return astype(0.5 * y * (1 + erf(y * math.sqrt(0.5))), x.dtype)
        # (1 + tanh u) / 2 is the sigmoid of 2u, in which nothing cancels.
        doubled = math.sqrt(8 / math.pi) * (y + 0.044715 * y**3)
        return astype(y * Sigmoid(rough=x.dtype.is_half)(doubled), x.dtype)


@op
class Softplus(Elementwise):
    """log(1 + exp(x)), without its overflow."""

    def emit(self, x: Value) -> Value:
        return pl.maximum(x, 0) + pl.log1p(pl.exp(-abs(x)))

    def derivative(self, x: Node, result: Node) -> Partials:
        return Sigmoid()(x)


def _softplus(x: Node, beta: float, threshold: float) -> Node:
    return where(x * beta > threshold, x, Softplus()(x * beta) / beta)


def _leaky_relu(x: Node, slope: Operand) -> Node:
    return where(x > 0, x, x * slope)


def _elu(x: Node, alpha: float) -> Node:
    return where(x > 0, x, alpha * apply("expm1", where(x > 0, 0, x)))


def _hardtanh(x: Node, lowest: float, highest: float) -> Node:
    return where(x <= lowest, lowest, where(x >= highest, highest, x))


_FORMULAS: dict[str, Callable[..., Node]] = {
    "elu": _elu,
    "hardsigmoid": lambda x: _hardtanh(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * (_hardtanh(x + 3, 0, 6) / 6),
    "hardtanh": _hardtanh,
    "leaky_relu": _leaky_relu,
    "logsigmoid": lambda x: -Softplus()(-x),
    "mish": lambda x: x * tanh(Softplus()(x)),
    "relu6": lambda x: _hardtanh(x, 0, 6),
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "sigmoid": Sigmoid(),
    "softplus": _softplus,
    "tanh": tanh,
}


def activation(x: Node, name: str, *settings: float) -> Node:
    return astype(_FORMULAS[name](widened(require_float(name, x)), *settings), x.dtype)


def silu(x: Node) -> Node:
    wide = widened(require_float("silu", x))
    return astype(wide * Sigmoid(rough=x.dtype.is_half)(wide), x.dtype)


def prelu(x: Node, slopes: Node) -> Node:
    channels = x.shape[1] if x.ndim > 1 else 1
    if slopes.ndim > 1 or slopes.size not in (1, channels):
        raise ShapeError(f"prelu needs one slope, or one for each channel of {x.shape}, not the shape {slopes.shape}.")
    column = reshape(slopes, (slopes.size, *[1] * (x.ndim - 2)) if x.ndim > 1 else ())
    return astype(_leaky_relu(widened(require_float("prelu", x)), widened(column)), x.dtype)


@op
class Piece(Composite):
    """x[..., position, :], such as one of a cell's gates.

    Unlike a slice's, its gradient is elementwise. So the gradients of all the pieces add up in one kernel.
    """

    position: int

    def define(self, x: Node) -> Node:
        return get_item(x, None, (Ellipsis, self.position, (None, None, None)))

    def backward(self, node: Node, gradient: Node) -> Gradients:
        is_own = equal(Iota((node.inputs[0].shape[-2], 1), int32)(), self.position)
        return [where(is_own, expand_dims(gradient, -2), 0)]


def glu(x: Node, axis: int) -> Node:
    axis = resolve_axis("glu", axis, require_float("glu", x).shape)
    if x.shape[axis] % 2:
        raise ShapeError(f"glu halves axis {axis}, but the shape is {x.shape}.")
    rows = move_axis(x, axis, x.ndim - 1)
    halves = reshape(rows, (*rows.shape[:-1], 2, rows.shape[-1] // 2))
    values, gates = (widened(Piece(half)(halves)) for half in (0, 1))
    return move_axis(astype(values * Sigmoid()(gates), x.dtype), x.ndim - 1, axis)
