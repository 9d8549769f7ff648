"""Gathers and scatters by tensors of indices. A negative index counts from the end, and one out of range raises."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import pentad as pt
from pentad import lang as pl
from pentad.errors import ShapeError
from pentad.graph import node as graph
from pentad.graph.indexing import Picks, Scatter, joint_positions
from pentad.graph.promotion import resolve_axis
from pentad.library import indexing
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, is_float, widened
from pentad.onnx.registry import choice, op
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View
from pentad.tensor.handle import Tensor, apply

_COMBINATIONS: dict[str, Callable[..., Any]] = {"mul": operator.mul, "max": pl.maximum, "min": pl.minimum}


@graph.op
class CombiningScatter(graph.Update):
    """`Scatter` for the reductions other than a sum."""

    reduction: str

    def launches(self, target: Target, inputs: Sequence[View]) -> list[Launch]:
        return indexing.scatter(target, inputs[0], inputs[1], inputs[2], _COMBINATIONS[self.reduction])


def scattered(table: Tensor, indices: Tensor, rows: Tensor, reduction: str) -> Tensor:
    """`table` is (batches, size, columns), `indices` (batches, count), and `rows` (batches, count, columns)."""
    if not rows.size:
        return table
    if reduction == "none":
        return apply(Scatter(add=False), (table, indices, rows))
    if reduction == "mean":
        counts = scattered(
            pt.ones_like(table[..., :1], dtype=pt.int64), indices, pt.ones_like(rows[..., :1], dtype=pt.int64), "add"
        )
        return cast(_mean(table, indices, rows, counts), table.dtype)
    wide = [cast(x, pt.int32) if x.dtype is pt.bool else widened(x) for x in (table, rows)]
    update = Scatter(add=True) if reduction == "add" else CombiningScatter(reduction)
    return cast(apply(update, (wide[0], indices, wide[1])), table.dtype)


def _mean(table: Tensor, indices: Tensor, rows: Tensor, counts: Tensor) -> Tensor:
    """Each term is divided first, because the sum may overflow where the mean does not. Integers round down."""
    wide = pt.float64 if is_float(table) else pt.uint64 if table.dtype is pt.uint64 else pt.int64
    table, rows, counts = (cast(x, wide) for x in (table, rows, counts))
    of_rows = pt.take_along_axis(counts, indices[..., None], axis=1)
    if is_float(table):
        return scattered(table / counts, indices, rows / of_rows, "add")
    rests = scattered(table % counts, indices, rows % of_rows, "add")
    return scattered(table // counts, indices, rows // of_rows, "add") + rests // counts


def _reduction(node: Node) -> str:
    names = ("none", "add", "mean", *_COMBINATIONS)
    return choice(node, "reduction", {name: name for name in names}) if "reduction" in node.attributes else "none"


def _reached(x: Tensor, indices: Tensor, axis: int) -> tuple[slice, ...]:
    """Beside `axis`, the indices may cover only the first part of `x`."""
    if indices.ndim != x.ndim or any(indices.shape[i] > x.shape[i] for i in range(x.ndim) if i != axis):
        raise ShapeError(f"Indices of shape {indices.shape} do not fit axis {axis} of {x.shape}.")
    return tuple(slice(None if i == axis else size) for i, size in enumerate(indices.shape))


@op("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = resolve_axis(node.op, node["axis"], x.shape)
    return pt.take_along_axis(x[_reached(x, indices, axis)], indices, axis=axis)


@op("ScatterElements", "Scatter")
def scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if updates.shape != indices.shape:
        raise ShapeError(f"Its updates {updates.shape} must have the shape of its indices {indices.shape}.")
    key = _reached(x, indices, axis := resolve_axis(node.op, node["axis"], x.shape))
    lines = [pt.moveaxis(each, axis, -1) for each in (x[key], indices, updates)]
    table, places, rows = (pt.reshape(each, (math.prod(each.shape[:-1]), each.shape[-1], 1)) for each in lines)
    result = pt.asarray(x, copy=True)
    part = pt.reshape(scattered(table, places[..., 0], rows, _reduction(node)), lines[0].shape)
    result[key] = pt.moveaxis(part, -1, axis)
    return result


@op("GatherND")
def gather_slices(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    batch = x.shape[: node.get("batch_dims", 0)]
    if indices.ndim <= len(batch) or indices.shape[: len(batch)] != batch or not indices.shape[-1]:
        raise ShapeError(f"Indices of shape {indices.shape} do not fit {x.shape} with the batch axes {batch}.")
    counters = [pt.reshape(pt.arange(n), (n, *[1] * (indices.ndim - 2 - i))) for i, n in enumerate(batch)]
    return x[*counters, *pt.unstack(indices, axis=-1)]


@op("ScatterND")
def scatter_slices(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    *places, depth = indices.shape
    if depth > x.ndim or updates.shape != (*places, *x.shape[depth:]):
        raise ShapeError(f"Updates of shape {updates.shape} do not fit indices of {indices.shape} into {x.shape}.")
    count, columns = math.prod(places), math.prod(x.shape[depth:])
    flat = pt.zeros(count, dtype=pt.int64)
    if depth:
        flat = apply(joint_positions, pt.unstack(indices, axis=-1), x.shape, (Picks(),) * depth)
    table, rows = pt.reshape(x, (1, math.prod(x.shape[:depth]), columns)), pt.reshape(updates, (1, count, columns))
    return pt.reshape(scattered(table, pt.reshape(flat, (1, count)), rows, _reduction(node)), x.shape)


@op("TensorScatter")
def update_cache(node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None) -> Tensor:
    axis = resolve_axis(node.op, node["axis"], cache.shape)
    before, capacity, after = cache.shape[:axis], cache.shape[axis], cache.shape[axis + 1 :]
    if not axis or update.shape != (*before, count := update.shape[axis], *after) or count > capacity:
        raise ShapeError(f"An update of shape {update.shape} does not fit axis {axis} of the cache {cache.shape}.")
    places = pt.arange(count) + (0 if starts is None else pt.reshape(starts, (before[0], *[1] * axis)))
    places = places % capacity if choice(node, "mode", {"linear": False, "circular": True}) else places
    table, rows = (pt.reshape(x, (math.prod(before), x.shape[axis], math.prod(after))) for x in (cache, update))
    places = pt.reshape(pt.broadcast_to(places, (*before, count)), rows.shape[:2])
    return pt.reshape(scattered(table, places, rows, "none"), cache.shape)


@op("ReverseSequence")
def reverse_sequences(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    if {node["time_axis"], node["batch_axis"]} != {0, 1} or lengths.shape != (x.shape[node["batch_axis"]],):
        raise ShapeError(
            f"It needs a length for each sequence on the first two axes of {x.shape}, not {lengths.shape}."
        )
    steps = pt.arange(x.shape[node["time_axis"]])[:, None]
    sources, batch = pt.where(steps < lengths, lengths - 1 - steps, steps), pt.arange(lengths.size)
    return x[batch[:, None], sources.T] if node["time_axis"] else x[sources, batch]
