"""Losses, by PyTorch's formulas. 16-bit inputs are computed in float32."""

from collections.abc import Callable
from typing import Any

from pentad import lang as pl
from pentad.errors import ShapeError
from pentad.graph.activations import Softplus
from pentad.graph.elementwise import apply, astype, equal, exp, log, maximum, not_equal, where
from pentad.graph.indexing import take, take_along_axis
from pentad.graph.markers import After
from pentad.graph.neural import LogSoftmax, as_indices
from pentad.graph.node import Composite, Elementwise, Gradients, Node, Partials, op
from pentad.graph.promotion import broadcast_shapes, promote, require_float
from pentad.graph.reductions import max_, sum_, widened
from pentad.graph.sources import Iota
from pentad.graph.views import broadcast_to, expand_dims, move_axis, reshape, stop_gradient
from pentad.ir.builder import Value
from pentad.ir.types import int32, int64

_LOWEST_LOG = -100  # PyTorch's, so that a certain and wrong answer has a finite loss.


def _reduced(losses: Node, reduction: str, count: Node | int) -> Node:
    if reduction == "none":
        return losses
    return sum_(losses) if reduction == "sum" else sum_(losses) / count


# Of two tensors of one shape


@op
class BinaryCrossEntropy(Elementwise):
    """Of a probability and its target."""

    def emit(self, p: Value, target: Value) -> Value:
        return (target - 1) * pl.maximum(pl.log1p(-p), _LOWEST_LOG) - target * pl.maximum(pl.log(p), _LOWEST_LOG)

    def derivative(self, p: Node, target: Node, result: Node) -> Partials:
        # Where a logarithm is held at its lowest, the true slope is 0, and a wrong answer would stay wrong.
        return (p - target) / maximum(p * (1 - p), 1e-12), apply("log1p", -p) - log(p)


def _huber(x: Node, target: Node, delta: float) -> Node:
    is_near = abs(x - target) < delta
    return where(is_near, 0.5 * where(is_near, x - target, 0) ** 2, delta * (abs(x - target) - 0.5 * delta))


def _kl_div(x: Node, target: Node, log_target: bool) -> Node:
    if log_target:
        return exp(target) * (target - x)
    impossible = equal(target, 0)
    return target * where(impossible, 0, log(where(impossible, 1, target)) - x)


def _with_logits(x: Node, target: Node, positive: Node | None = None) -> Node:
    return (1 - target) * Softplus()(x) + (target if positive is None else target * positive) * Softplus()(-x)


_PAIRWISE: dict[str, Callable[..., Node]] = {
    "binary_cross_entropy": BinaryCrossEntropy(),
    "binary_cross_entropy_with_logits": _with_logits,
    "huber_loss": _huber,
    "kl_div": _kl_div,
    "l1_loss": lambda x, target: abs(x - target),
    "mse_loss": lambda x, target: (x - target) ** 2,
    "smooth_l1_loss": lambda x, target, beta: _huber(x, target, beta) / beta if beta else abs(x - target),
}


def pairwise(
    x: Node, target: Node, weight: Node | None, positive: Node | None, name: str, reduction: str, *settings: Any
) -> Node:
    """`weight` multiplies each element's loss, and `positive` the part of it that a target of 1 has."""
    if x.shape != target.shape:
        raise ShapeError(f"{name} takes tensors of one shape, not {x.shape} and {target.shape}.")
    dtype = promote(require_float(name, x).dtype, target.dtype if target.dtype.part.is_float else x.dtype)
    wide = widened(astype(x, dtype))

    def fitted(factor: Node) -> Node:
        if broadcast_shapes(name, [x.shape, factor.shape]) != x.shape:
            raise ShapeError(f"{name} needs weights that broadcast to {x.shape}, not the shape {factor.shape}.")
        return broadcast_to(astype(factor, wide.dtype), x.shape)

    losses = _PAIRWISE[name](wide, fitted(target), *settings, *([] if positive is None else [fitted(positive)]))
    count = x.shape[0] if reduction == "batchmean" and x.ndim else x.size
    return astype(_reduced(losses if weight is None else losses * fitted(weight), reduction, count), dtype)


# Of classes


def one_hot(name: str, labels: Node, classes: int) -> Node:
    """Bools, along a new last axis. Each label is looked up among the classes, which raises if it is none of them."""
    every = Iota((classes,), int32 if classes < 1 << 30 else int64)()
    return equal(expand_dims(take(every, as_indices(name, labels, classes), 0), -1), every)


def _picked(rows: Node, labels: Node) -> Node:
    return reshape(widened(take_along_axis(rows, expand_dims(labels, -1), -1)), labels.shape)


@op
class CrossEntropy(Composite):
    """For each row of logits, -log_softmax at its label. Each direction reads the logits in one kernel."""

    def _top_and_total(self, logits: Node) -> tuple[Node, Node]:
        top = stop_gradient(max_(widened(logits), -1, True))
        return top, sum_(exp(widened(logits) - top), -1, True)

    def define(self, logits: Node, labels: Node) -> Node:
        top, total = (reshape(x, labels.shape) for x in self._top_and_total(logits))
        return log(total) - (_picked(logits, labels) - top)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        logits, labels = node.inputs
        top, total = self._top_and_total(logits)
        # The exponentials are computed again. Stored, they would be a language model's largest tensor.
        softmax = exp(widened(After()(logits, gradient)) - top) * (1 / total)
        slopes = softmax - astype(one_hot("cross_entropy", labels, logits.shape[-1]), node.dtype)
        return [astype(slopes * expand_dims(gradient, -1), logits.dtype), None]


def of_classes(
    x: Node,
    target: Node,
    weight: Node | None,
    name: str,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    stays_wide: bool,
) -> Node:
    """`cross_entropy` of logits, or `nll_loss` of logarithms of probabilities."""
    axis, of_logits = int(x.ndim > 1), name == "cross_entropy"
    is_soft = of_logits and target.shape == x.shape and target.dtype.is_float
    if not x.ndim or not (is_soft or target.shape == x.shape[:axis] + x.shape[axis + 1 :]):
        raise ShapeError(
            f"{name} takes scores of (batch, classes, ...) and labels of (batch, ...), "
            f"not {x.shape} and {target.shape}."
        )
    classes, rows = x.shape[axis], move_axis(require_float(name, x), axis, x.ndim - 1)
    if not classes:
        raise ShapeError(f"{name} needs at least one class, but the scores have the shape {x.shape}.")
    if weight is not None and weight.shape != (classes,):
        raise ShapeError(f"{name} needs a weight for each of {classes} classes, not the shape {weight.shape}.")
    logs = LogSoftmax()(widened(rows)) if of_logits else widened(rows)
    weight = None if weight is None else astype(weight, logs.dtype)
    weighted = logs if weight is None else logs * weight
    dtype = logs.dtype if stays_wide else x.dtype

    if is_soft:
        shares = move_axis(astype(target, logs.dtype), axis, x.ndim - 1)
        losses = -sum_(weighted * (shares * (1 - smoothing) + smoothing / classes if smoothing else shares), -1)
        return astype(_reduced(losses, reduction, losses.size), dtype)

    labels, counted = as_indices(name, target, classes), not_equal(astype(target, int64), ignore_index)
    labels = where(counted, labels, 0)
    losses = CrossEntropy()(rows, labels) if of_logits else -_picked(rows, labels)
    counts = astype(counted, logs.dtype) if weight is None else where(counted, take(weight, labels, 0), 0)
    losses = losses if weight is None else losses * counts
    losses = (1 - smoothing) * losses - smoothing / classes * sum_(weighted, -1) if smoothing else losses
    return astype(_reduced(where(counted, losses, 0), reduction, sum_(counts)), dtype)
