"""Losses. `functional` offers them. A `reduction` is "mean", "sum" or "none"."""

import math
from typing import Any

from pentad.errors import ArgumentError
from pentad.graph import losses
from pentad.nn.tally import count_labels
from pentad.tensor.arguments import integer, number, tensors
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.mixed import autocast_dtype, widening


def checked_reduction(name: str, reduction: str) -> str:
    allowed = ("mean", *["batchmean"] * (name == "kl_div"), "sum", "none")
    if reduction not in allowed:
        raise ArgumentError(f"{name}: reduction is one of {', '.join(map(repr, allowed))}, not {reduction!r}.")
    return reduction


def _of_classes(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None, ignore: int, reduction: str, smoothing: float
) -> Tensor:
    if not 0 <= (smoothing := number(name, "label_smoothing", smoothing)) <= 1:
        raise ArgumentError(f"{name}: label_smoothing lies in [0, 1], not {smoothing}.")
    options = name, integer(name, "ignore_index", ignore), checked_reduction(name, reduction), smoothing
    stays_wide = autocast_dtype.get() is not None  # Unlike `widening`, it stores no float32 copy of the scores.
    operands = tensors(name, input, target, optional=[weight])
    loss = apply(losses.of_classes, operands, *options, stays_wide)
    if reduction == "mean":
        count_labels(operands[1], operands[2], ignore)
    return loss


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits of (batch, classes, ...), for class numbers of (batch, ...) or probabilities of its shape."""
    return _of_classes("cross_entropy", input, target, weight, ignore_index, reduction, label_smoothing)


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The loss of logarithms of probabilities, of (batch, classes, ...), for class numbers of (batch, ...)."""
    return _of_classes("nll_loss", input, target, weight, ignore_index, reduction, 0.0)


def _pairwise(
    name: str,
    input: Tensor,
    target: Tensor,
    reduction: str,
    *settings: Any,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
) -> Tensor:
    operands = tensors(name, input, target, optional=[weight, pos_weight])
    return apply(widening(losses.pairwise), operands, name, checked_reduction(name, reduction), *settings)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The loss of probabilities. One that lies outside [0, 1] gives NaN."""
    return _pairwise("binary_cross_entropy", input, target, reduction, weight=weight)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), without its rounding. `pos_weight` scales the targets of 1."""
    return _pairwise("binary_cross_entropy_with_logits", input, target, reduction, weight=weight, pos_weight=pos_weight)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences of two tensors of one shape."""
    return _pairwise("mse_loss", input, target, reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute differences of two tensors of one shape."""
    return _pairwise("l1_loss", input, target, reduction)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line from there."""
    if not 0 < (delta := number("huber_loss", "delta", delta)) < math.inf:
        raise ArgumentError(f"huber_loss: delta is a positive number, not {delta}.")
    return _pairwise("huber_loss", input, target, reduction, delta)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`huber_loss` with a delta of `beta`, over `beta`."""
    if not 0 <= (beta := number("smooth_l1_loss", "beta", beta)) < math.inf:
        raise ArgumentError(f"smooth_l1_loss: beta is a number that is not negative, not {beta}.")
    return _pairwise("smooth_l1_loss", input, target, reduction, beta)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """target × (log(target) - input). The reduction "batchmean" divides the sum by the first axis alone."""
    return _pairwise("kl_div", input, target, reduction, bool(log_target))
