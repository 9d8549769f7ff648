"""Joining, repeating, mirroring and padding, all in terms of views and gathers."""

import math
from collections.abc import Sequence

from pentad.errors import ArgumentError, ShapeError
from pentad.graph.elementwise import astype, equal, where
from pentad.graph.indexing import take
from pentad.graph.node import Node
from pentad.graph.promotion import Axes, resolve_axes, resolve_axis, result_dtype
from pentad.graph.sources import Operand
from pentad.graph.views import (
    SetSlice,
    Slice,
    along,
    broadcast_to,
    concatenate,
    counting,
    expand_dims,
    flatten,
    permute_dims,
    reshape,
    resized,
)
from pentad.ir.types import DType, Shape


def concat(pieces: Sequence[Node], axis: int | None) -> Node:
    dtype = result_dtype(*pieces)
    return concatenate([astype(x if axis is not None else flatten(x), dtype) for x in pieces], axis or 0)


def stack(pieces: Sequence[Node], axis: int) -> Node:
    if len(shapes := dict.fromkeys(x.shape for x in pieces)) > 1:
        raise ShapeError(f"stack takes tensors of one shape, not {' and '.join(map(str, shapes))}.")
    axis = resolve_axis("stack", axis, pieces[0].shape, extra=1)
    return concat([expand_dims(x, axis) for x in pieces], axis)


def moveaxis(x: Node, source: Axes, destination: Axes) -> Node:
    sources, destinations = (resolve_axes("moveaxis", axes, x.shape) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ShapeError(f"moveaxis needs one destination for each source, not {destination} for {source}.")
    placed, others = dict(zip(destinations, sources, strict=True)), (i for i in range(x.ndim) if i not in sources)
    return permute_dims(x, tuple(placed[i] if i in placed else next(others) for i in range(x.ndim)))


def flip(x: Node, axis: Axes) -> Node:
    for each in resolve_axes("flip", axis, x.shape):
        x = along(x, each, slice(None, None, -1))
    return x


def roll(x: Node, shift: int | Shape, axis: int | Shape | None) -> Node:
    if axis is None:
        return reshape(roll(flatten(x), shift, 0), x.shape)
    shifts, axes = ((each,) if isinstance(each, int) else each for each in (shift, axis))
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise ShapeError(f"roll needs one shift for each axis, not {shift} for {axis}.")
    for places, each in zip(shifts, axes, strict=True):
        each = resolve_axis("roll", each, x.shape)
        if cut := -places % max(x.shape[each], 1):
            x = concatenate([along(x, each, slice(cut, None)), along(x, each, slice(cut))], each)
    return x


def tile(x: Node, repetitions: Shape) -> Node:
    if min(repetitions, default=0) < 0:
        raise ArgumentError(f"tile cannot repeat a negative number of times, as in {repetitions}.")
    rank = max(x.ndim, len(repetitions))
    pairs = list(zip(*((1,) * (rank - len(sizes)) + sizes for sizes in (repetitions, x.shape)), strict=True))
    spread = broadcast_to(reshape(x, tuple(n for _, size in pairs for n in (1, size))), sum(pairs, ()))
    return reshape(spread, tuple(map(math.prod, pairs)))


def repeat_each(x: Node, times: int, axis: int) -> Node:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, size, times, *after))
    return reshape(spread, (*before, size * times, *after))


def _diagonals(rows: int, columns: int, k: int) -> tuple[Node, int]:
    """The number of each element's diagonal, and `k`, brought to where it fits in their dtype."""
    return counting((rows, columns), 1) - counting((rows, columns), 0), max(-rows, min(k, columns))


def triangle(x: Node, name: str, k: int) -> Node:
    """`tril` or `triu`."""
    if x.ndim < 2:
        raise ShapeError(f"{name} needs at least two axes, but the shape is {x.shape}.")
    diagonals, k = _diagonals(x.shape[-2], x.shape[-1], k)
    return where(diagonals <= k if name == "tril" else diagonals >= k, x, astype(0, x.dtype))


def eye(rows: int, columns: int, k: int, dtype: DType) -> Node:
    return astype(equal(*_diagonals(rows, columns, k)), dtype)


def _mirrored(place: Node, period: int, end: int) -> Node:
    place = place % max(period, 1)
    return where(2 * place <= end, place, end - place)


# Where each mode of `pad` finds the element for a place outside an axis of size n.
PAD_SOURCES = {
    "edge": lambda place, n: where(place < 0, 0, where(place < n, place, n - 1)),
    "wrap": lambda place, n: place % n,
    "reflect": lambda place, n: _mirrored(place, 2 * n - 2, 2 * n - 2),
    "symmetric": lambda place, n: _mirrored(place, 2 * n, 2 * n - 1),
}


def pad(x: Node, value: Operand, widths: tuple[tuple[int, int], ...], mode: str) -> Node:
    """`widths` has the numbers of new elements before and after each axis."""
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, widths, strict=True))
    if mode == "constant":
        if (fill := astype(value, x.dtype)).ndim:
            raise ShapeError(f"pad fills with one number, not with a tensor of shape {fill.shape}.")
        inside = Slice(tuple(before for before, _ in widths), x.shape, (1,) * x.ndim)
        return x if shape == x.shape else SetSlice(inside)(broadcast_to(fill, shape), x)
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if (before or after) and not size:
            raise ShapeError(f"pad cannot extend the empty axis {axis} of {x.shape} in mode {mode!r}.")
        if before or after:  # Only the margins are gathered, so only their gradient is scattered.
            first = take(x, PAD_SOURCES[mode](counting((before,), 0) - before, size), axis)
            last = take(x, PAD_SOURCES[mode](counting((after,), 0) + size, size), axis)
            x = concatenate([first, x, last], axis)
    return x


def difference(x: Node, prepend: Node | None, append: Node | None, axis: int, n: int) -> Node:
    axis = resolve_axis("diff", axis, x.shape)
    edge = resized(x.shape, axis, 1)
    pieces = [y if y.ndim else broadcast_to(y, edge) for y in (prepend, x, append) if y is not None]
    x = concat(pieces, axis)
    for _ in range(min(n, x.shape[axis])):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = later ^ earlier if x.dtype.kind == "bool" else later - earlier
    return x
