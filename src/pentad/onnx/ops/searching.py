"""Ops that select by value. Most of their shapes depend on the data, so they run between `jit` functions."""

import math
from typing import Any

import pentad as pt
from pentad.errors import ShapeError
from pentad.graph.promotion import resolve_axis
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.arithmetic import cast
from pentad.onnx.registry import choice, op
from pentad.tensor.handle import Tensor


@op("TopK", host=(1,), were_attributes={"k": 1})
def top_k(node: Node, x: Tensor, k: HostArray) -> tuple[Tensor, ...]:
    return tuple(pt.top_k(x, k.item(), axis=node["axis"], mode="largest" if node.get("largest", 1) else "smallest"))


@op("NonZero", eager=True)
def nonzero(node: Node, x: Tensor) -> Tensor:
    return pt.stack(pt.nonzero(x)) if x.ndim else pt.zeros((0, int(x != 0)), dtype=pt.int64)


@op("Compress", eager=True)
def compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    if condition.ndim != 1:
        raise ShapeError(f"Its condition must be a vector, not of shape {condition.shape}.")
    slices = x if "axis" in node.attributes else pt.reshape(x, (x.size,))
    return pt.take(slices, pt.nonzero(condition)[0], axis=node.get("axis", 0))


def _keys(rows: Tensor) -> Tensor:
    """A number for each row, in the rows' lexicographic order. Each round merges pairs of columns by their ranks."""
    while rows.shape[1] > 1:
        ranks = pt.pad(pt.unique_inverse(rows).inverse_indices, [(0, 0), (0, rows.shape[1] % 2)])
        rows = ranks[:, ::2] * rows.size + ranks[:, 1::2]
    return rows[:, 0] if rows.shape[1] else pt.zeros(rows.shape[0])


@op("Unique", eager=True)
def unique(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    x = x if "axis" in node.attributes else pt.reshape(x, (x.size,))
    slices = pt.moveaxis(x, axis := resolve_axis(node.op, node.get("axis", 0), x.shape), 0)
    _, first, inverse, counts = pt.unique_all(_keys(pt.reshape(slices, (x.shape[axis], math.prod(slices.shape[1:])))))
    if not node["sorted"]:
        order = pt.argsort(first)
        first, inverse, counts = first[order], pt.argsort(order)[inverse], counts[order]
    return pt.take(x, first, axis=axis), first, inverse, counts


@pt.jit
def _greedy_picks(low: Tensor, high: Tensor, scores: Tensor, alive: Tensor, limit: Tensor, most: int) -> Tensor:
    """For every class at once, takes the best box that is left and drops those that overlap it. -1 fills the rest."""
    areas, batch = pt.prod(high - low, axis=-1), pt.arange(scores.shape[0])[:, None]
    scores = pt.maximum(scores, pt.finfo(scores.dtype).min)  # Below them all, -inf marks those that are gone.

    def pick(state: Any) -> Any:
        turn, alive, picks = state
        best = pt.argmax(pt.where(alive, scores, -math.inf), axis=-1)
        sides = [
            pt.minimum(high[batch, best, i][..., None], high[:, None, :, i])
            - pt.maximum(low[batch, best, i][..., None], low[:, None, :, i])
            for i in range(2)
        ]
        shared = pt.maximum(sides[0], 0) * pt.maximum(sides[1], 0)
        overlaps = shared / (areas[batch, best][..., None] + areas[:, None] - shared) > limit
        picks = pt.where((pt.arange(most) == turn) & pt.any(alive, axis=-1, keepdims=True), best[..., None], picks)
        return turn + 1, alive & ~overlaps & (pt.arange(scores.shape[-1]) != best[..., None]), picks

    start = pt.full((), 0), alive, pt.full((*scores.shape[:2], most), -1)
    return pt.while_loop(lambda state: (state[0] < most) & pt.any(state[1]), pick, start)[2]


@op("NonMaxSuppression", host=(2,), eager=True)
def suppress(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    most: HostArray | None = None,
    overlap: Tensor | None = None,
    lowest: Tensor | None = None,
) -> Tensor:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ShapeError(
            f"It takes boxes of (B, N, 4) and scores of (B, classes, N), not {boxes.shape} and {scores.shape}."
        )
    overlap, lowest = (None if x is None or not x.size else x for x in (overlap, lowest))
    if most is None or not most.size or most.item() < 1 or not scores.size:
        return pt.zeros((0, 3), dtype=pt.int64)
    a, b = boxes[..., :2], boxes[..., 2:]
    low, high = (a - b / 2, a + b / 2) if node["center_point_box"] else (pt.minimum(a, b), pt.maximum(a, b))
    alive = ~pt.isnan(scores) if lowest is None else scores > pt.reshape(lowest, ())
    limit = pt.zeros(()) if overlap is None else pt.reshape(overlap, ())
    picks = _greedy_picks(low, high, scores, alive, limit, min(most.item(), scores.shape[2]))
    batch, kind, turn = pt.nonzero(picks >= 0)
    return pt.stack((batch, kind, picks[batch, kind, turn]), axis=1)


@op("TfIdfVectorizer")
def count_ngrams(node: Node, x: Tensor) -> Tensor:
    """The pool lists the n-grams of one item, then those of two, and so on."""
    rows, pool, places = cast(x if x.ndim == 2 else x[None], pt.int64), node["pool_int64s"], node["ngram_indexes"]
    found = []
    for n, start in enumerate(starts := node["ngram_counts"], 1):
        grams = pt.reshape(pt.asarray(pool[start : [*starts, len(pool)][n]], dtype=pt.int64), (-1, n))
        counts = pt.zeros((rows.shape[0], grams.shape[0]))
        for gap in range(1, node["max_skip_count"] + 2 if n > 1 else 2):
            if node["min_gram_length"] <= n <= node["max_gram_length"] and (room := rows.shape[1] - (n - 1) * gap) > 0:
                items = pt.stack([rows[:, i * gap : i * gap + room] for i in range(n)], axis=-1)
                counts += cast(pt.count_nonzero(pt.all(items[:, :, None] == grams, axis=-1), axis=1), pt.float32)
        found.append(counts)
    result = pt.zeros((rows.shape[0], max(places) + 1))
    result[:, pt.asarray(places)] = pt.concat(found, axis=1)
    result = pt.minimum(result, 1) if choice(node, "mode", {"TF": False, "IDF": True, "TFIDF": False}) else result
    if node["mode"] != "TF" and node.get("weights"):
        result *= pt.asarray(node["weights"])
    return result if x.ndim == 2 else result[0]
