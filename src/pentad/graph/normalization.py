"""Layer norm, batch norm and the other layers that rescale by a statistic. 16-bit inputs are computed in float32.

The compiler fuses a definition over rows into one kernel.
"""

import math

from pentad.errors import ShapeError
from pentad.graph.elementwise import astype, equal, maximum, sqrt, where
from pentad.graph.node import Composite, Gradients, Node, op
from pentad.graph.promotion import (
    Axes,
    broadcast_shapes,
    promote,
    require_float,
    resolve_axes,
    resolve_axis,
)
from pentad.graph.reductions import centred_and_variance, max_, mean, sum_, var, widened
from pentad.graph.sources import Operand
from pentad.graph.views import (
    broadcast_to,
    checked_shape,
    reshape,
    stop_gradient,
)
from pentad.ir.types import Shape, float64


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
    """x × weight + bias. Both must have the shape `given`, and broadcast as `shape`."""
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


def layer_norm(x: Node, weight: Node | None, bias: Node | None, shape: int | Shape, eps: float) -> Node:
    rows = _as_rows("layer_norm", x, shape := checked_shape("layer_norm", shape))
    standard = Standardize((rows.ndim - 1,), eps)(rows)
    result = scale_and_shift("layer_norm", standard, weight, bias, shape, rows.shape[-1:])
    return reshape(astype(result, x.dtype), x.shape)


def rms_norm(x: Node, weight: Node | None, shape: int | Shape, eps: float | None) -> Node:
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


def plain_norm(x: Node, order: float, axis: Axes, keepdims: bool = False) -> Node:
    """Of a widened `x`, in one pass as in PyTorch. Unlike in `norms`, its powers may overflow. At 0 its slope is 0."""
    if order == math.inf:
        return max_(abs(x), axis, keepdims)
    total = sum_(x**2 if order == 2 else abs(x) ** order, axis, keepdims)
    safe = where(equal(total, 0), 1, total)
    return where(equal(total, 0), 0, sqrt(safe) if order == 2 else safe ** (1 / order))


def normalize(x: Node, order: float, axis: Axes, eps: float) -> Node:
    wide = widened(require_float("normalize", x))
    norm = plain_norm(wide, order, resolve_axes("normalize", axis, x.shape), True)
    return astype(wide / maximum(norm, eps), x.dtype)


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
