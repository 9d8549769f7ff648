"""Reading and writing at tensors of indices."""

import math
from collections.abc import Sequence
from typing import Any

from pentad.graph.elementwise import astype, equal, where
from pentad.graph.indexing import Picks, Scatter, get_item, joint_positions, select, set_item, take, take_along_axis
from pentad.graph.neural import as_indices
from pentad.graph.node import Node
from pentad.graph.ordering import cumulative
from pentad.graph.promotion import broadcast_shapes
from pentad.graph.views import broadcast_to, expand_dims, flatten, full, move_axis, reshape
from pentad.ir.types import Shape, int64, uint8
from pentad.torch.ops.pointwise import working
from pentad.torch.ops.table import Unsupported, lowers
from pentad.torch.ops.views import at_least_1d, axis_of, slice_scatter, sliced


def _written(table: Node, indices: Node, rows: Node, add: bool) -> Node:
    """The table is (batches, rows, columns)."""
    dtype = working(table.dtype) if add else table.dtype
    indices = reshape(indices, (table.shape[0], indices.size // max(table.shape[0], 1)))
    return Scatter(add)(astype(table, dtype), indices, astype(reshape(rows, (*indices.shape, table.shape[2])), dtype))


@lowers("index_select")
def index_select(x: Node, dim: int, indices: Node) -> Node:
    return take(x, as_indices("An index", at_least_1d(indices), x.shape[dim]), dim) if x.ndim else x


lowers("embedding")(lambda weight, indices, *_: take(weight, as_indices("An index", indices, weight.shape[0]), 0))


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
    picked = take_along_axis(_cropped(x, places.shape, axis), as_indices("An index", places, x.shape[axis]), axis)
    return reshape(picked, indices.shape)


def scattered(x: Node, dim: int, indices: Node, source: Any, add: bool) -> Node:
    whole, places, axis = at_least_1d(x), at_least_1d(indices), axis_of(x, dim)
    if not places.size:
        return x
    source = _cropped(at_least_1d(source), places.shape) if isinstance(source, Node) else astype(source, x.dtype)
    operands = _cropped(whole, places.shape, axis), as_indices("An index", places, whole.shape[axis]), source
    part, places, source = (
        move_axis(y if y.ndim else broadcast_to(y, places.shape), axis, whole.ndim - 1) for y in operands
    )
    table = _written(reshape(part, (math.prod(part.shape[:-1]), part.shape[-1], 1)), places, source, add)
    result = move_axis(reshape(astype(table, x.dtype), part.shape), whole.ndim - 1, axis)
    for each in range(whole.ndim):  # The indices may cover only a corner.
        around = _cropped(whole, (*whole.shape[: each + 1], *result.shape[each + 1 :]))
        result = slice_scatter(around, result, each, 0, result.shape[each], 1)
    return reshape(result, x.shape)


lowers("scatter.src scatter.value")(lambda x, dim, indices, source: scattered(x, dim, indices, source, add=False))
lowers("scatter_add")(lambda x, dim, indices, source: scattered(x, dim, indices, source, add=True))


@lowers("scatter_reduce.two")
def scatter_reduce(x: Node, dim: int, indices: Node, source: Node, reduce: str, *, include_self: bool) -> Node:
    if reduce not in ("sum", "mean"):
        raise Unsupported
    sums = scattered(x if include_self else scattered(x, dim, indices, 0, False), dim, indices, source, True)
    if reduce == "sum":
        return sums
    counts = scattered(full(x.shape, int(include_self), int64), dim, indices, 1, True)
    counts = astype(where(equal(counts, 0), 1, counts), working(x.dtype))
    return sums / counts if x.dtype.is_float else sums // counts


def _turns(mask: Node, shape: Shape) -> tuple[Node, Node]:
    """The flattened mask, and for each true element how many come before it."""
    line = flatten(broadcast_to(mask, shape))
    return line, where(line, cumulative(line, "cumulative_sum", 0, int64, False) - 1, 0)


@lowers("masked_scatter")
def masked_scatter(x: Node, mask: Node, source: Node) -> Node:
    shape = broadcast_shapes("masked_scatter", [x.shape, mask.shape])
    line, turns = _turns(mask, shape)
    return where(reshape(line, shape), reshape(take(flatten(source), turns, 0), shape), x) if source.size else x


@lowers("masked_scatter_backward")
def masked_scatter_gradient(gradient: Node, mask: Node, shape: Sequence[int]) -> Node:
    line, turns = _turns(mask, gradient.shape)
    zeros = full((1, math.prod(shape), 1), 0, gradient.dtype)
    if not zeros.size:
        raise Unsupported
    return reshape(_written(zeros, turns, where(line, flatten(gradient), 0), add=True), tuple(shape))


def _is_mask(index: Node | None) -> bool:
    return index is not None and (index.dtype.kind == "bool" or index.dtype is uint8)


def _subscript(x: Node, indices: Sequence[Node | None]) -> tuple[Node, tuple[Any, ...]]:
    """All the index tensors as one, and the key that says where they stood."""
    if any(map(_is_mask, indices)):  # The result's size depends on the data.
        raise Unsupported
    arrays = [index for index in indices if index is not None]
    key = tuple((None, None, None) if index is None else Picks() for index in indices)
    return arrays[0] if len(arrays) == 1 else joint_positions(*arrays, x.shape, key), key


lowers("index.Tensor _unsafe_index.Tensor")(lambda x, indices: get_item(x, *_subscript(x, indices)))


@lowers("index_put _unsafe_index_put")
def index_put(x: Node, indices: Sequence[Any], values: Node, accumulate: bool) -> Node:
    if len(indices) == 1 and _is_mask(indices[0]) and values.size == 1:
        mask, value = reshape(indices[0], (*indices[0].shape, *[1] * (x.ndim - indices[0].ndim))), reshape(values, ())
        return where(mask, x + value if accumulate else value, x)
    positions, key = _subscript(x, indices)
    if not accumulate:
        return set_item(x, positions, values, key)
    selection, picked = select(x.shape, key), get_item(x, positions, key)
    rows = set_item(picked, None, values, ())  # Broadcast as in an assignment.
    shape, axis = selection.joined, selection.axis
    table = reshape(selection.read(x), (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))
    positions = broadcast_to(reshape(positions, (positions.size,)), (table.shape[0], positions.size))
    return selection.write(x, astype(_written(table, positions, rows, add=True), x.dtype))
