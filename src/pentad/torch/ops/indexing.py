"""Reading and writing at tensors of indices. Everything comes down to the rows of one matrix."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pentad.graph.elementwise import astype, equal, where
from pentad.graph.indexing import Scatter, take, take_along_axis
from pentad.graph.node import Node
from pentad.graph.promotion import broadcast_shapes
from pentad.graph.views import broadcast_to, expand_dims, full, move_axis, permute_dims, reshape
from pentad.ir.types import Shape, int64, uint8
from pentad.torch.ops.pointwise import working
from pentad.torch.ops.table import Unsupported, lowers
from pentad.torch.ops.views import at_least_1d, axis_of, slice_scatter, sliced


def from_start(indices: Node, size: int) -> Node:
    """For ops in which a negative index is out of range, and does not count from the end."""
    return where(indices < 0, size, astype(indices, int64))


def _written(table: Node, indices: Node, rows: Node, add: bool) -> Node:
    """The table is (batches, rows, columns)."""
    dtype = working(table.dtype) if add else table.dtype
    indices = reshape(indices, (table.shape[0], indices.size // max(table.shape[0], 1)))
    return Scatter(add)(astype(table, dtype), indices, astype(reshape(rows, (*indices.shape, table.shape[2])), dtype))


@lowers("index_select")
def index_select(x: Node, dim: int, indices: Node) -> Node:
    return take(x, from_start(at_least_1d(indices), x.shape[dim]), dim) if x.ndim else x


lowers("embedding")(lambda weight, indices, *_: take(weight, from_start(indices, weight.shape[0]), 0))


@lowers("embedding_dense_backward")
def embedding_gradient(gradient: Node, indices: Node, count: int, padding: int, by_frequency: bool) -> Node:
    dtype = working(gradient.dtype)
    if by_frequency:
        uses = _written(full((1, count, 1), 0, dtype), indices, full(indices.shape, 1, dtype), add=True)
        gradient = gradient / take(reshape(uses, (count, 1)), indices, 0)
    if padding >= 0:
        gradient = where(expand_dims(equal(indices, padding), -1), 0, gradient)
    shape = count, gradient.shape[-1]
    return reshape(_written(full((1, *shape), 0, dtype), indices, gradient, add=True), shape)


def _cropped(x: Node, shape: Shape, but: int | None = None) -> Node:
    return sliced(x, {axis: slice(size) for axis, size in enumerate(shape) if axis != but})


@lowers("gather")
def gather(x: Node, dim: int, indices: Node, *, sparse_grad: bool) -> Node:
    x, places, axis = at_least_1d(x), at_least_1d(indices), axis_of(x, dim)
    picked = take_along_axis(_cropped(x, places.shape, axis), from_start(places, x.shape[axis]), axis)
    return reshape(picked, indices.shape)


def _scattered(x: Node, dim: int, indices: Node, source: Any, add: bool) -> Node:
    whole, places, axis = at_least_1d(x), at_least_1d(indices), axis_of(x, dim)
    if not places.size:
        return x
    source = _cropped(at_least_1d(source), places.shape) if isinstance(source, Node) else astype(source, x.dtype)
    operands = _cropped(whole, places.shape, axis), from_start(places, whole.shape[axis]), source
    part, places, source = (
        move_axis(y if y.ndim else broadcast_to(y, places.shape), axis, whole.ndim - 1) for y in operands
    )
    table = _written(reshape(part, (math.prod(part.shape[:-1]), part.shape[-1], 1)), places, source, add)
    result = move_axis(reshape(astype(table, x.dtype), part.shape), whole.ndim - 1, axis)
    for each in range(whole.ndim):  # The indices may cover only a corner.
        around = _cropped(whole, (*whole.shape[: each + 1], *result.shape[each + 1 :]))
        result = slice_scatter(around, result, each, 0, result.shape[each], 1)
    return reshape(result, x.shape)


lowers("scatter.src scatter.value")(lambda x, dim, indices, source: _scattered(x, dim, indices, source, add=False))
lowers("scatter_add")(lambda x, dim, indices, source: _scattered(x, dim, indices, source, add=True))


@lowers("scatter_reduce.two")
def scatter_reduce(x: Node, dim: int, indices: Node, source: Node, reduce: str, *, include_self: bool) -> Node:
    if reduce not in ("sum", "mean"):
        raise Unsupported
    sums = _scattered(x if include_self else _scattered(x, dim, indices, 0, False), dim, indices, source, True)
    if reduce == "sum":
        return sums
    counts = _scattered(full(x.shape, int(include_self), int64), dim, indices, 1, True)
    counts = astype(where(equal(counts, 0), 1, counts), working(x.dtype))
    return sums / counts if x.dtype.is_float else sums // counts


def _is_mask(index: Node | None) -> bool:
    return index is not None and (index.dtype.kind == "bool" or index.dtype is uint8)


def _as_rows(x: Node, indices: Sequence[Node | None]) -> tuple[Node, Node, int, Callable[[Node], Node]]:
    """`x` with its indexed axes as one, in front; the indices along it; where their axes belong; and the way back."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(map(_is_mask, indices)):
        raise Unsupported
    order = (*given, *(axis for axis in range(x.ndim) if axis not in given))
    moved, count = permute_dims(x, order), math.prod(x.shape[axis] for axis in given)
    rows = broadcast_to(next(iter(given.values())), broadcast_shapes("index", [y.shape for y in given.values()]))
    if len(given) > 1:
        rows, is_valid = full((), 0, int64), full((), 1, int64) > 0
        for axis, index in given.items():
            size = x.shape[axis]
            is_valid = is_valid & (index >= -size) & (index < size)
            rows = rows * size + where(index < 0, index + size, index)
        rows = where(is_valid, rows, count)

    def restored(table: Node) -> Node:
        return permute_dims(reshape(table, moved.shape), tuple(map(order.index, range(x.ndim))))

    are_neighbours = max(given) - min(given) < len(given)
    return reshape(moved, (count, *moved.shape[len(given) :])), rows, min(given) * are_neighbours, restored


def _exchanged(x: Node, start: int, stop: int) -> Node:
    """With the axes from `start` to `stop` in front of those before them."""
    return permute_dims(x, (*range(start, stop), *range(start), *range(stop, x.ndim)))


@lowers("index.Tensor _unsafe_index.Tensor")
def index(x: Node, indices: Sequence[Node | None]) -> Node:
    table, rows, place, _ = _as_rows(x, indices)
    return _exchanged(take(table, rows, 0), rows.ndim, rows.ndim + place)


@lowers("index_put _unsafe_index_put")
def index_put(x: Node, indices: Sequence[Any], values: Node, accumulate: bool) -> Node:
    if len(indices) == 1 and _is_mask(indices[0]) and values.size == 1:
        mask, value = reshape(indices[0], (*indices[0].shape, *[1] * (x.ndim - indices[0].ndim))), reshape(values, ())
        return where(mask, x + value if accumulate else value, x)
    table, rows, place, restored = _as_rows(x, indices)
    shape = (*table.shape[1 : 1 + place], *rows.shape, *table.shape[1 + place :])
    values = broadcast_to(reshape(values, values.shape[max(values.ndim - len(shape), 0) :]), shape)
    matrix = reshape(table, (1, table.shape[0], math.prod(table.shape[1:])))
    return restored(_written(matrix, rows, _exchanged(values, place, place + rows.ndim), accumulate))
