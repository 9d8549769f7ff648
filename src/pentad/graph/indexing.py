"""Indexing: by slices, which is a view, and by an array of indices, which gathers or scatters."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad.errors import DTypeError, IndexingError, ShapeError
from pentad.graph.complex import by_parts
from pentad.graph.elementwise import astype, equal, where
from pentad.graph.node import Gradients, LibraryOp, Node, Result, Update, op
from pentad.graph.promotion import broadcast_shapes, resolve_axis
from pentad.graph.sources import Iota, Operand, scalar
from pentad.graph.views import SetSlice, Slice, broadcast_to, full, move_axis, permute_dims, reshape, zeros_like
from pentad.ir.types import DType, Shape, accumulator, bool_, int64
from pentad.library import indexing
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


@op
class Gather(LibraryOp):
    """From a table of (batches, rows, columns), the rows that indices of (batches, count) pick."""

    distinct: bool = False  # Whether no index occurs twice in a batch, so that the gradient needs no sums.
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
        if self.distinct:
            return [Scatter(add=False, distinct=True)(zeros_like(table), indices, gradient), None]
        wide = accumulator(table.dtype)
        sums = Scatter(add=True)(full(table.shape, 0, wide), indices, astype(gradient, wide))
        return [astype(sums, table.dtype), None]


@op
class Scatter(Update):
    """Adds to, or overwrites, the rows that `Gather` would read. Of two writes to a row, the later stays."""

    add: bool
    distinct: bool = False  # As for `Gather`.
    of_complex = by_parts

    def launches(self, target: Target, inputs: Sequence[View]) -> list[Launch]:
        if self.distinct and not self.add:
            return indexing.scatter_distinct(target, inputs[0], inputs[1], inputs[2])
        return indexing.scatter(target, inputs[0], inputs[1], inputs[2], operator.add if self.add else None)

    def flops(self, node: Node) -> int:
        return node.inputs[2].size * (self.add and node.dtype.is_float)

    def nbytes(self, node: Node) -> int:
        return _bytes_of(node.inputs[1]) + (2 + self.add) * _bytes_of(node.inputs[2])

    def backward(self, node: Node, gradient: Node) -> Gradients:
        table, indices, rows = node.inputs
        picked = Gather(self.distinct)(gradient, indices)
        if self.add or self.distinct:
            return [gradient if self.add else self(gradient, indices, zeros_like(rows)), None, picked]
        turns = broadcast_to(Iota((1, indices.shape[1], 1), int64)(), (*indices.shape, 1))
        stayed = equal(Gather()(self(full((*table.shape[:2], 1), 0, int64), indices, turns), indices), turns)
        return [self(gradient, indices, zeros_like(rows)), None, where(stayed, picked, 0)]


def _bytes_of(x: Node) -> int:
    return x.size * x.dtype.itemsize


def _require_integers(name: str, indices: Node) -> None:
    if not indices.dtype.is_integer:
        hint = " To select by a mask, write x[mask]." if indices.dtype.kind == "bool" else ""
        raise DTypeError(f"{name} needs indices that are integers, not {indices.dtype}.{hint}")


def _as_table(x: Node, indices: Node, axis: int) -> tuple[Node, Node]:
    batches = math.prod(x.shape[:axis])
    table = reshape(x, (batches, x.shape[axis], math.prod(x.shape[axis + 1 :])))
    return table, broadcast_to(reshape(indices, (1, indices.size)), (batches, indices.size))


def take(x: Node, indices: Node, axis: int | None, distinct: bool = False) -> Node:
    _require_integers("take", indices)
    if axis is None and x.ndim != 1:
        raise ShapeError(f"take needs an axis for a tensor of shape {x.shape}.")
    axis = resolve_axis("take", axis or 0, x.shape)
    rows = Gather(distinct)(*_as_table(x, indices, axis))
    return reshape(rows, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def take_along_axis(x: Node, indices: Node, axis: int, distinct: bool = False) -> Node:
    axis, last = resolve_axis("take_along_axis", axis, x.shape), x.ndim - 1
    if indices.ndim != x.ndim:
        raise ShapeError(f"take_along_axis needs indices with as many axes as {x.shape}, not {indices.shape}.")
    _require_integers("take_along_axis", indices)
    x, indices = move_axis(x, axis, last), move_axis(indices, axis, last)
    batch = broadcast_shapes("take_along_axis", [x.shape[:-1], indices.shape[:-1]])
    x, indices = (broadcast_to(y, (*batch, y.shape[-1])) for y in (x, indices))
    rows = Gather(distinct)(
        reshape(x, (math.prod(batch), x.shape[-1], 1)),
        reshape(indices, (math.prod(batch), indices.shape[-1])),
    )
    return move_axis(reshape(rows, indices.shape), last, axis)


@dataclass(frozen=True)
class Picks:
    """Marks the place of an array in a key. The other items are integers, None, ..., and (start, stop, step)."""

    mask: Shape | None = None  # Its shape, if it is a mask, which indexes as many axes as it has.


class Selection(NamedTuple):
    """What a key does to a shape. After its slice, the axes that its arrays index are joined into one."""

    basic: Slice
    shape: Shape  # After the slice: without the axes of integers, and with those of None.
    groups: tuple[Shape, ...]  # For each array, the axes of that shape that it indexes.
    axis: int  # The place of the joined axis.
    distinct: bool  # Whether no element can be picked twice.

    @property
    def order(self) -> Shape:
        picked = sum(self.groups, ())
        others = tuple(i for i in range(len(self.shape)) if i not in picked)
        return (*others[: self.axis], *picked, *others[self.axis :])

    @property
    def joined(self) -> Shape:
        sizes, end = [self.shape[i] for i in self.order], self.axis + sum(map(len, self.groups))
        return (*sizes[: self.axis], math.prod(sizes[self.axis : end]), *sizes[end:]) if self.groups else self.shape

    def _is_whole(self, x: Node) -> bool:
        return self.basic.shape == x.shape and -1 not in self.basic.steps

    def read(self, x: Node) -> Node:
        part = reshape(x if self._is_whole(x) else self.basic(x), self.shape)
        return reshape(permute_dims(part, self.order), self.joined)

    def write(self, x: Node, part: Node) -> Node:
        """`x` with `part` in place of what `read` gives."""
        order = self.order
        part = permute_dims(reshape(part, tuple(self.shape[i] for i in order)), tuple(map(order.index, sorted(order))))
        part = reshape(part, self.basic.shape)
        return part if self._is_whole(x) else SetSlice(self.basic)(x, part)


def _axes_used(item: Any) -> int:
    if isinstance(item, Picks) and item.mask is not None:
        return len(item.mask)
    return item is not None and item is not Ellipsis


@functools.lru_cache(maxsize=1024)
def select(whole: Shape, key: tuple[Any, ...]) -> Selection:
    if key.count(Ellipsis) > 1:
        raise IndexingError("An index takes ... only once.")
    if (spare := len(whole) - sum(map(_axes_used, key))) < 0:
        raise IndexingError(f"Too many indices for a tensor of shape {whole}.")
    at = key.index(Ellipsis) if Ellipsis in key else len(key)
    ranges, shape, groups = list[range](), list[int](), list[Shape]()
    for item in (*key[:at], *[(None, None, None)] * spare, *key[at + 1 :]):
        sizes = whole[len(ranges) : len(ranges) + _axes_used(item)]
        if item is None:
            shape.append(1)
        elif isinstance(item, int):
            if not -sizes[0] <= item < sizes[0]:
                raise IndexingError(f"Index {item} is out of range for axis {len(ranges)} of {whole}.")
            ranges.append(range(item % sizes[0], item % sizes[0] + 1))
        elif isinstance(item, Picks):
            if item.mask and any(own not in (size, 0) for own, size in zip(item.mask, sizes, strict=True)):
                raise IndexingError(f"A mask of shape {item.mask} does not fit the axes {sizes} of {whole}.")
            groups.append(tuple(range(len(shape), len(shape) + (len(sizes) or 1))))  # A mask without axes adds one.
            ranges += map(range, sizes)
            shape += sizes or [1]
        else:
            ranges.append(range(sizes[0])[slice(*item)])
            shape.append(len(ranges[-1]))
    # NumPy's rule: the arrays' axes come first if anything but an integer stands between them, or them and an integer.
    fancy = [i for i, item in enumerate(key) if isinstance(item, Picks | int)]
    axis = groups[0][0] if groups and fancy[-1] - fancy[0] < len(fancy) else 0
    distinct = all(item.mask is not None for item in key if isinstance(item, Picks))
    return Selection(Slice.of(ranges), tuple(shape), tuple(groups), axis, distinct)


def joint_positions(*arrays_whole_and_key: Any) -> Node:
    """Several index arrays as one for the joined axis. Where any is out of range, so is the result."""
    *arrays, whole, key = arrays_whole_and_key
    selection = select(whole, key)
    try:
        broadcast_shapes("Indexing", [indices.shape for indices in arrays])
    except ShapeError as error:
        raise IndexingError(str(error)) from None
    position, valid = scalar(0, int64), scalar(True, bool_)
    for indices, group in zip(arrays, selection.groups, strict=True):
        size, wide = math.prod(selection.shape[i] for i in group), astype(indices, int64)
        wide = where(wide < 0, wide + size, wide) if indices.dtype.kind == "int" else wide
        position, valid = position * size + wide, valid & (wide >= 0) & (wide < size)
    return where(valid, position, selection.joined[selection.axis])


def get_item(x: Node, positions: Node | None, key: tuple[Any, ...]) -> Node:
    """`positions` stands for all the arrays of the key."""
    selection = select(x.shape, key)
    part = selection.read(x)
    return part if positions is None else take(part, positions, selection.axis, selection.distinct)


def _fitted(value: Operand, dtype: DType, shape: Shape) -> Node:
    new = astype(value, dtype)
    while new.ndim > len(shape) and new.shape[0] == 1:
        new = reshape(new, new.shape[1:])
    try:
        return broadcast_to(new, shape)
    except ShapeError:
        raise ShapeError(f"A tensor of shape {new.shape} cannot be assigned to a part of shape {shape}.") from None


def set_item(x: Node, positions: Node | None, value: Operand, key: tuple[Any, ...]) -> Node:
    """`x` with `value`, converted to its dtype, in the places that `key` selects."""
    selection, new = select(x.shape, key), _fitted(value, x.dtype, get_item(x, positions, key).shape)
    if positions is not None:
        table, flat = _as_table(selection.read(x), positions, selection.axis)
        new = Scatter(add=False, distinct=selection.distinct)(table, flat, reshape(new, (*flat.shape, table.shape[2])))
    return selection.write(x, new)


def fills_mask(whole: Shape, value: Shape, key: tuple[Any, ...]) -> bool:
    """Whether the key's one array is a mask, and a value of that shape is the same for all that the mask picks."""
    selection = select(whole, key)
    place = selection.axis - len(selection.joined)
    mask = next(item.mask for item in key if isinstance(item, Picks))
    return mask is not None and (len(value) < -place or value[place] == 1)


def fill_mask(x: Node, mask: Node, value: Operand, key: tuple[Any, ...]) -> Node:
    """`set_item` where `fills_mask` holds. It needs no count, so it works under `jit`."""
    selection = select(x.shape, key)
    part = selection.read(x)
    mask = reshape(mask, (mask.size, *[1] * (part.ndim - selection.axis - 1)))
    new = _fitted(value, x.dtype, part.shape)
    return selection.write(x, where(mask, new, part)) if mask.size else x  # An empty mask fits any axis, as in NumPy.
