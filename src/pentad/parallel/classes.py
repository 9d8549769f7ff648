"""An embedding and a cross-entropy that are split by class, for a vocabulary too large for one device."""

from typing import Any

from pentad import nn
from pentad.errors import ArgumentError, ShapeError
from pentad.graph import neural
from pentad.graph.arranging import concat
from pentad.graph.elementwise import astype, equal, exp, log, maximum, not_equal, where
from pentad.graph.indexing import take
from pentad.graph.markers import After
from pentad.graph.node import Composite, Gradients, Node, op
from pentad.graph.promotion import require_float
from pentad.graph.reductions import max_, sum_, widened
from pentad.graph.sources import Iota
from pentad.graph.views import along, expand_dims, reshape, stop_gradient
from pentad.ir.types import DType, int64
from pentad.nn import defaults, functional
from pentad.nn.losses import checked_reduction
from pentad.nn.shards import drawn
from pentad.nn.tally import count_labels
from pentad.parallel.group import Group
from pentad.parallel.layers import added_up, share, split, stacked
from pentad.parallel.mesh import Mesh, checked_mesh
from pentad.tensor.arguments import integer, number, tensors
from pentad.tensor.functions import moveaxis
from pentad.tensor.handle import Tensor, apply, rebind
from pentad.tensor.mixed import autocast_dtype


def _checked(name: str, numbers: Node, count: int) -> Node:
    """Each is looked up among all the classes, which raises if it is none of them. Else no rank would claim it."""
    return take(Iota((count,), int64)(), neural.as_indices(name, numbers, count), 0)


def _own_rows(numbers: Node, weight: Node, start: int, count: int, padding: int | None) -> Node:
    """Zeros for the numbers whose rows other ranks have."""
    places = _checked("embedding", numbers, count) - start
    is_own = (places >= 0) & (places < weight.shape[0])
    rows = neural.embedding(where(is_own, places, 0), weight, None if padding is None else padding - start)
    return where(expand_dims(is_own, -1), rows, 0)


def look_up(table: nn.Embedding, input: Tensor, group: Group) -> Tensor:
    options = share(table.num_embeddings, group).start, table.num_embeddings, table.padding_idx
    return added_up(apply(_own_rows, tensors("embedding", input, table.weight), *options), group)


class VocabParallelEmbedding(nn.Embedding):
    """An `Embedding` of which each rank has some rows. A `ColumnParallelLinear` can share its weight."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        mesh: Mesh,
        padding_idx: int | None = None,
        *,
        dtype: DType | None = None,
    ) -> None:
        self._group = checked_mesh(type(self).__name__, mesh).tensor
        with defaults.skipped():
            super().__init__(num_embeddings, embedding_dim, device=mesh.device, dtype=dtype)
        split(self.weight, mesh, 0)
        rebind(self.weight, drawn("normal", self.weight, self.weight.dtype))
        self.padding_idx, own = functional.padding_row(padding_idx, num_embeddings), share(num_embeddings, self._group)
        if self.padding_idx is not None and self.padding_idx in own:
            self.weight[self.padding_idx - own.start] = 0

    def forward(self, input: Tensor) -> Tensor:
        return look_up(self, input, self._group)


@op
class _SumOfExp(Composite):
    """Of each row less its `top`. The gradient computes the exponentials again, so they are never stored."""

    def define(self, logits: Node, top: Node) -> Node:
        return sum_(exp(widened(logits) - top), -1, True)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        logits, top = node.inputs
        shares = exp(widened(After()(logits, gradient)) - top) * gradient
        return [astype(shares, logits.dtype), -node * gradient]


def _summary(logits: Node, target: Node, start: int, count: int, ignore_index: int, smooths: bool) -> Node:
    """For each row, all that the loss needs of this rank's classes."""
    name = "vocab_parallel_cross_entropy"
    wide = widened(require_float(name, logits))
    is_ignored = equal(astype(target, int64), ignore_index)
    labels = _checked(name, where(is_ignored, 0, neural.as_indices(name, target, count)), count)
    is_label = equal(expand_dims(labels - start, -1), Iota(logits.shape[-1:], int64)())
    top = stop_gradient(maximum(max_(wide, -1, True), -3e38))  # All of one rank's logits may be -inf.
    columns = [top, _SumOfExp()(logits, top), sum_(where(is_label, wide, 0), -1, True)]
    return concat([*columns, *[sum_(wide, -1, True)] * smooths], -1)


def _loss(
    summaries: Node, target: Node, count: int, ignore_index: int, reduction: str, smoothing: float, dtype: DType | None
) -> Node:
    def column(i: int) -> Node:
        return reshape(along(summaries, summaries.ndim - 1, slice(i, i + 1)), summaries.shape[:-1])

    top = max_(tops := stop_gradient(column(0)), 0)
    aimed = sum_(column(2), 0) - top
    if smoothing:
        aimed = (1 - smoothing) * aimed + smoothing * (sum_(column(3), 0) / count - top)
    counted = not_equal(astype(target, int64), ignore_index)
    losses = where(counted, log(sum_(column(1) * exp(tops - top), 0)) - aimed, 0)
    if reduction != "none":
        losses = sum_(losses) if reduction == "sum" else sum_(losses) / sum_(astype(counted, losses.dtype))
    return astype(losses, dtype or losses.dtype)


def vocab_parallel_cross_entropy(
    input: Tensor,
    target: Tensor,
    num_classes: int,
    mesh: Mesh,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy` of logits whose last axis holds this rank's classes. Only a few numbers a row travel."""
    name = "vocab_parallel_cross_entropy"
    group, count = checked_mesh(name, mesh).tensor, integer(name, "num_classes", num_classes)
    (logits, labels), own = tensors(name, group._operand(name, input), target), share(count, group)
    if logits.shape != (*labels.shape, len(own)):
        raise ShapeError(
            f"{name} takes labels of (...) and logits of (..., {len(own)}), which are this rank's of {count} classes, "
            f"not {labels.shape} and {logits.shape}."
        )
    if not 0 <= (smoothing := number(name, "label_smoothing", label_smoothing)) <= 1:
        raise ArgumentError(f"{name}: label_smoothing lies in [0, 1], not {smoothing}.")
    ignored, reduction = integer(name, "ignore_index", ignore_index), checked_reduction(name, reduction)
    if group.size == 1 and logits.ndim > 1:
        options: Any = {"ignore_index": ignored, "reduction": reduction, "label_smoothing": smoothing}
        return functional.cross_entropy(moveaxis(logits, -1, 1), labels, **options)
    summaries = stacked(apply(_summary, (logits, labels), own.start, count, ignored, smoothing > 0), group)
    if reduction == "mean":
        count_labels(labels, None, ignored)
    dtype = None if autocast_dtype.get() else logits.dtype
    return apply(_loss, (summaries, labels), count, ignored, reduction, smoothing, dtype)
