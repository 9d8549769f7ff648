"""Rearranges the elements of a tile."""

from collections.abc import Sequence

from pentad.errors import KernelError
from pentad.ir import builder
from pentad.ir.builder import Number, Value, as_value, emit
from pentad.ir.types import int32
from pentad.lang.scalars import maximum, minimum
from pentad.lang.tiles import as_tile, axis_of, tile_shape


def permute(x: Value, dims: Sequence[int]) -> Value:
    """Axis i of the result is axis dims[i] of `x`."""
    order = tuple(axis_of(as_tile("pl.permute", x), axis) for axis in dims)
    if sorted(order) != list(range(len(x.shape))):
        raise KernelError(f"pl.permute needs each axis of a tile of shape {x.shape} once, not {tuple(dims)}.")
    return emit("permute", x, order=order)


def trans(x: Value) -> Value:
    """The last two axes exchanged."""
    rank = len(as_tile("pl.trans", x).shape)
    return permute(x, [*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else x


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """The same elements, in row-major order, under another shape."""
    return as_value(x).reshape(tile_shape("pl.reshape", shape))


def broadcast_to(x: Number, shape: Sequence[int]) -> Value:
    """`x`, repeated along new axes and those of size 1."""
    return builder.broadcast_to(as_value(x), tile_shape("pl.broadcast_to", shape))


def index_along(x: Value, axis: int) -> Value:
    """Internal: each element's index along an axis, in a tile of the shape of `x`."""
    return emit("iota", shape=x.shape, axis=axis, dtype=int32)


def take_along_axis(x: Value, indices: Value, axis: int = -1) -> Value:
    """Picks elements of a tile along one axis, as NumPy's does. An index outside it takes the nearest element."""
    axis = axis_of(as_tile("pl.take_along_axis", x), axis)
    if not isinstance(indices, Value) or len(indices.shape) != len(x.shape) or not indices.dtype.is_integer:
        raise KernelError(f"pl.take_along_axis needs a tile of integers with {len(x.shape)} axes, not {indices!r}.")
    inside = minimum(maximum(indices, 0), x.shape[axis] - 1).to(int32)
    shape = (*x.shape[:axis], indices.shape[axis], *x.shape[axis + 1 :])
    return emit("take", x, builder.broadcast_to(inside, shape), axis=axis)


def flip(x: Value, axis: int = -1) -> Value:
    """The elements in reverse order along an axis."""
    axis = axis_of(as_tile("pl.flip", x), axis)
    return emit("take", x, x.shape[axis] - 1 - index_along(x, axis), axis=axis)
