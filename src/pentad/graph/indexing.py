"""Indexing: by slices, which is a view, and by an array of indices, which gathers or scatters."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pentad.errors import DTypeError, IndexingError, ShapeError
from pentad.graph.complex import by_parts
from pentad.graph.elementwise import astype, equal, where
from pentad.graph.node import Gradients, LibraryOp, Node, Result, Update, op
from pentad.graph.promotion import broadcast_shapes, resolve_axis
from pentad.graph.sources import Iota, Operand
from pentad.graph.views import SetSlice, Slice, broadcast_to, full, move_axis, reshape, zeros_like
from pentad.ir.types import accumulator, int64
from pentad.library import indexing
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


@op
class Gather(LibraryOp):
    """From a table of (batches, rows, columns), the rows that indices of (batches, count) pick."""

    takes_epilogue = False
    of_complex = by_parts

    def infer(self, table: Node, indices: Node) -> Result:
        return (*indices.shape, table.shape[2]), table.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return indexing.gather(target, inputs[0], inputs[1], epilogue.outputs[0])

    def nbytes(self, node: Node) -> int:
        return _bytes_of(node.inputs[1]) + 2 * _bytes_of(node)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        table, indices = node.inputs
        wide = accumulator(table.dtype)
        return [
            astype(Scatter(add=True)(full(table.shape, 0, wide), indices, astype(gradient, wide)), table.dtype),
            None,
        ]


@op
class Scatter(Update):
    """Adds to, or overwrites, the rows that `Gather` would read. Of two writes to a row, the later stays."""

    add: bool
    of_complex = by_parts

    def launches(self, target: Target, inputs: Sequence[View]) -> list[Launch]:
        return indexing.scatter(target, inputs[0], inputs[1], inputs[2], self.add)

    def flops(self, node: Node) -> int:
        return node.inputs[2].size * (self.add and node.dtype.is_float)

    def nbytes(self, node: Node) -> int:
        return _bytes_of(node.inputs[1]) + (2 + self.add) * _bytes_of(node.inputs[2])

    def backward(self, node: Node, gradient: Node) -> Gradients:
        table, indices, rows = node.inputs
        picked = Gather()(gradient, indices)
        if self.add:
            return [gradient, None, picked]
        turns = broadcast_to(Iota((1, indices.shape[1], 1), int64)(), (*indices.shape, 1))
        stayed = equal(Gather()(self(full((*table.shape[:2], 1), 0, int64), indices, turns), indices), turns)
        return [self(gradient, indices, zeros_like(rows)), None, where(stayed, picked, 0)]


def _bytes_of(x: Node) -> int:
    return x.size * x.dtype.itemsize


def _require_integers(name: str, indices: Node) -> None:
    if not indices.dtype.is_integer:
        hint = " To select by a mask, use where." if indices.dtype.kind == "bool" else ""
        raise DTypeError(f"{name} needs indices that are integers, not {indices.dtype}.{hint}")


def _as_table(x: Node, indices: Node, axis: int) -> tuple[Node, Node]:
    batches = math.prod(x.shape[:axis])
    table = reshape(x, (batches, x.shape[axis], math.prod(x.shape[axis + 1 :])))
    return table, broadcast_to(reshape(indices, (1, indices.size)), (batches, indices.size))


def take(x: Node, indices: Node, axis: Any) -> Node:
    _require_integers("take", indices)
    if axis is None and x.ndim != 1:
        raise ShapeError(f"take needs an axis for a tensor of shape {x.shape}.")
    axis = resolve_axis("take", axis or 0, x.shape)
    return reshape(Gather()(*_as_table(x, indices, axis)), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def take_along_axis(x: Node, indices: Node, axis: int) -> Node:
    axis, last = resolve_axis("take_along_axis", axis, x.shape), x.ndim - 1
    if indices.ndim != x.ndim:
        raise ShapeError(f"take_along_axis needs indices with as many axes as {x.shape}, not {indices.shape}.")
    _require_integers("take_along_axis", indices)
    x, indices = move_axis(x, axis, last), move_axis(indices, axis, last)
    batch = broadcast_shapes("take_along_axis", [x.shape[:-1], indices.shape[:-1]])
    x, indices = (broadcast_to(y, (*batch, y.shape[-1])) for y in (x, indices))
    rows = Gather()(
        reshape(x, (math.prod(batch), x.shape[-1], 1)),
        reshape(indices, (math.prod(batch), indices.shape[-1])),
    )
    return move_axis(reshape(rows, indices.shape), last, axis)


ARRAY = "array"  # Marks the place of the index array in a key. A slice is the tuple (start, stop, step).


class _Selection(NamedTuple):
    basic: Slice
    shape: tuple[int, ...]  # After the slice: without the axes of integers, and with those of None.
    axis: int  # Of that shape, which the index array indexes.
    to_front: bool  # NumPy's rule: the array's axes come first if a slice parts it from an integer.


def _select(x: Node, key: tuple[Any, ...]) -> _Selection:
    used = sum(item is not None and item is not Ellipsis for item in key)
    if key.count(Ellipsis) > 1:
        raise IndexingError("An index takes ... only once.")
    if used > x.ndim:
        raise IndexingError(f"Too many indices for a tensor of shape {x.shape}.")
    fancy = [i for i, item in enumerate(key) if item == ARRAY or isinstance(item, int)]
    at = key.index(Ellipsis) if Ellipsis in key else len(key)
    ranges: list[range] = []
    shape: list[int] = []
    axis = 0
    for item in (*key[:at], *[(None, None, None)] * (x.ndim - used), *key[at + 1 :]):
        if item is None:
            shape.append(1)
            continue
        size = x.shape[len(ranges)]
        if isinstance(item, int):
            if not -size <= item < size:
                raise IndexingError(f"Index {item} is out of range for axis {len(ranges)} of {x.shape}.")
            ranges.append(range(item % size, item % size + 1))
            continue
        axis = len(shape) if item == ARRAY else axis
        ranges.append(range(size) if item == ARRAY else range(size)[slice(*item)])
        shape.append(len(ranges[-1]))
    starts, steps = (
        tuple(r.start if r else 0 for r in ranges),
        tuple(r.step if len(r) > 1 else 1 for r in ranges),
    )
    parted = bool(fancy) and fancy[-1] - fancy[0] >= len(fancy)
    return _Selection(Slice(starts, tuple(map(len, ranges)), steps), tuple(shape), axis, parted)


def _is_whole(selection: _Selection, x: Node) -> bool:
    return selection.basic.shape == x.shape and -1 not in selection.basic.steps


def get_item(x: Node, indices: Node | None, key: tuple[Any, ...]) -> Node:
    selection = _select(x, key)
    part = reshape(x if _is_whole(selection, x) else selection.basic(x), selection.shape)
    if indices is None:
        return part
    _require_integers("Indexing", indices)
    return (
        take(move_axis(part, selection.axis, 0), indices, 0)
        if selection.to_front
        else take(part, indices, selection.axis)
    )


def set_item(x: Node, indices: Node | None, value: Operand, key: tuple[Any, ...]) -> Node:
    """`x` with `value`, converted to its dtype, in the places that `key` selects."""
    selection = _select(x, key)
    new, shape = astype(value, x.dtype), get_item(x, indices, key).shape
    while new.ndim > len(shape) and new.shape[0] == 1:
        new = reshape(new, new.shape[1:])
    try:
        new = broadcast_to(new, shape)
    except ShapeError:
        raise ShapeError(f"A tensor of shape {new.shape} cannot be assigned to a part of shape {shape}.") from None
    if indices is not None:
        part, axis = get_item(x, None, key), 0 if selection.to_front else selection.axis
        part = move_axis(part, selection.axis, axis)
        table, flat = _as_table(part, indices, axis)
        written = Scatter(add=False)(table, flat, reshape(new, (*flat.shape, table.shape[2])))
        new = move_axis(reshape(written, part.shape), axis, selection.axis)
    new = reshape(new, selection.basic.shape)
    return new if _is_whole(selection, x) else SetSlice(selection.basic)(x, new)
