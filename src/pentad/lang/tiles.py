"""Operations of the tile level. Names follow Triton, but a window is given by indices, never by pointers."""

import math
from collections.abc import Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.ir.builder import Number, Value, as_value, broadcast_to, common_dtype, emit, emit_all, where
from pentad.ir.types import DType, Shape, accumulator, as_dtype, bool_, float32, int32
from pentad.lang.array import Array, allocate, as_array, as_index, read, static_shape, subarray, write
from pentad.lang.context import context

MAX_TILE_ELEMENTS = 1 << 20
Ragged = bool | Sequence[bool]  # Whether a window may hang over its array's edge: for all its axes, or for each.


def tile_shape(name: str, shape: Any) -> Shape:
    context(name, "tile")
    sizes = static_shape(shape)
    if math.prod(sizes) > MAX_TILE_ELEMENTS:
        raise KernelError(f"A tile of shape {sizes} has over {MAX_TILE_ELEMENTS:,} elements. Loop over smaller ones.")
    return sizes


def _grid(op: str, axis: int) -> Value:
    index = context(f"pl.{op}", "tile").index
    if not isinstance(axis, int) or axis not in (0, 1, 2):
        raise KernelError(f"A grid has the axes 0, 1 and 2, not {axis}.")
    return emit(op, axis=axis).to(index)


def program_id(axis: int) -> Value:
    """This program's place along an axis of the grid."""
    return _grid("program_id", axis)


def num_programs(axis: int) -> Value:
    """The grid's size along an axis."""
    return _grid("num_programs", axis)


def arange(start: int, end: int) -> Value:
    """A tile of the int32 numbers from `start` up to `end`, both known at compile time."""
    return emit("iota", shape=tile_shape("pl.arange", end - start), axis=0, dtype=int32) + start


def full(shape: Sequence[int], value: Number, dtype: DType) -> Value:
    """A tile with `value` in every element."""
    return broadcast_to(as_value(value, as_dtype(dtype)), tile_shape("pl.full", shape))


def zeros(shape: Sequence[int], dtype: DType = float32) -> Value:
    """A tile of zeros. No tile has more than 2²⁰ elements."""
    return full(shape, 0, dtype)


def _array(name: str, x: Any) -> Array:
    context(name, "tile")
    return as_array(name, x)


def as_tile(name: str, x: Any, hint: str = "") -> Value:
    context(name, "tile")
    if not isinstance(x, Value) or not x.shape:
        raise KernelError(f"{name} takes a tile, not {x!r}.{hint}")
    return x


def axis_of(x: Value, axis: Any) -> int:
    if not (isinstance(axis, int) and -len(x.shape) <= axis < len(x.shape)):
        raise KernelError(f"A tile of shape {x.shape} has no axis {axis}.")
    return axis % len(x.shape)


def _window(x: Array, at: Any, shape: Shape, ragged: Sequence[bool]) -> tuple[Value, list[Value], tuple[bool, ...]]:
    """The pointer, the geometry and the ragged axes of a window, as `load_tile` takes them."""
    starts = [as_index(start) for start in (at if isinstance(at, tuple | list) else [at])]
    if len(starts) != x.ndim or len(shape) > x.ndim:
        raise KernelError(
            f"An array with {x.ndim} axes needs {x.ndim} indices and a tile of at most {x.ndim} axes, "
            f"but got {len(starts)} indices and the shape {shape}."
        )
    if any(start.shape for start in starts):
        raise KernelError("A window starts at scalar indices. With tiles of indices, use pl.gather or pl.scatter.")
    if leading := x.ndim - len(shape):
        x, starts = subarray(x, starts[:leading], check=any(ragged)), starts[leading:]
    extents, flags = [as_index(size) for size in x.shape], list(ragged)
    for axis, (start, extent, size) in enumerate(zip(starts, extents, shape, strict=True)):
        if start.constant is not None and 0 <= start.constant <= (extent.constant or 0) - size:
            flags[axis] = False
    if any(ragged) and not as_value(x._exists).constant:
        extents[0], flags[0] = where(x._exists, extents[0], 0), True
    geometry = [*starts, *extents, *map(as_index, x.strides)]
    dtype = common_dtype(*geometry)
    return x._pointer, [number.to(dtype) for number in geometry], tuple(flags)


def load(x: Array, at: Any, shape: Sequence[int], fill: Number = 0, mask: Number = True) -> Value:
    """The window of `x` whose first element is at the indices `at`. Outside `x`, or without `mask`, it is `fill`.

    `shape` may have fewer axes than `x`; then it covers the last ones.
    """
    tile = load_window(x, at, shape, fill)
    return where(broadcast_to(as_value(mask, bool_), tile.shape), tile, as_value(fill, x.dtype))


def store(x: Array, at: Any, value: Value, mask: Number = True) -> None:
    """Writes a tile, converted to the dtype of `x`, from the indices `at` on, inside `x` and where `mask` holds."""
    if mask is True:
        return store_window(x, at, value)
    tile = as_value(value)
    starts = list(at if isinstance(at, tuple | list) else [at])
    if tile.shape:
        _window(_array("pl.store", x), starts, tile.shape, [True] * len(tile.shape))  # Checks the indices.
    for axis, _ in enumerate(tile.shape, start=-len(tile.shape)):
        starts[axis] = starts[axis] + emit("iota", shape=tile.shape, axis=axis % len(tile.shape), dtype=int32)
    return write(_array("pl.store", x), starts, tile, broadcast_to(as_value(mask, bool_), tile.shape))


def load_window(x: Array, at: Any, shape: Sequence[int], fill: Number = 0, ragged: Ragged = True) -> Value:
    """Internal: `load`, where the caller promises that axes whose `ragged` flag is false stay inside."""
    sizes = tile_shape("pl.load", shape)
    pointer, geometry, flags = _window(_array("pl.load", x), at, sizes, _flags(ragged, sizes))
    return emit("load_tile", pointer, as_value(fill, x.dtype), *geometry, shape=sizes, ragged=flags)


def store_window(x: Array, at: Any, value: Value, ragged: Ragged = True) -> None:
    """Internal: `store`, with the promise of `load_window`."""
    tile = as_value(value, _array("pl.store", x).dtype)
    if not tile.shape:
        return write(x, at, tile, True)
    pointer, geometry, flags = _window(x, at, tile.shape, _flags(ragged, tile.shape))
    emit_all("store_tile", pointer, tile, *geometry, ragged=flags)
    return None


def _flags(ragged: Ragged, shape: Shape) -> Sequence[bool]:
    return [ragged] * len(shape) if isinstance(ragged, bool) else ragged


def gather(x: Array, indices: Any, mask: Number = True, fill: Number = 0) -> Value:
    """The elements at `indices`, one tile or scalar an axis. Outside `x`, or where `mask` is false, `fill`."""
    return read(_array("pl.gather", x), indices, mask, fill)


def scatter(x: Array, indices: Any, value: Number, mask: Number = True) -> None:
    """Writes the elements that `gather` would read. Of two values for one element, either may stay."""
    write(_array("pl.scatter", x), indices, value, mask)


def dot(a: Value, b: Value, acc: Value | None = None) -> Value:
    """acc + a @ b for two-dimensional tiles. Types under 32 bits give float32 or int32."""
    context("pl.dot", "tile")
    shapes = [x.shape if isinstance(x, Value) else () for x in (a, b)]
    if any(len(shape) != 2 for shape in shapes) or a.shape[1] != b.shape[0]:
        raise KernelError(f"pl.dot multiplies tiles of shapes (m, k) and (k, n), not {shapes[0]} and {shapes[1]}.")
    dtype, shape = common_dtype(a, b), (a.shape[0], b.shape[1])
    acc = zeros(shape, accumulator(dtype)) if acc is None else as_value(acc)
    if acc.shape != shape or acc.dtype is not accumulator(dtype):
        raise KernelError(f"This pl.dot adds to a {accumulator(dtype)} tile of shape {shape}, not to {acc!r}.")
    return emit("dot", a.to(dtype), b.to(dtype), acc)


def scratch(shape: Sequence[int], dtype: DType) -> Array:
    """Internal: uninitialised memory that belongs to this program."""
    context("scratch", "tile")
    return allocate(shape, dtype, "local")


def prefetch(x: Array, at: Sequence[Number]) -> None:
    """Internal: hints that the element at `at`, which need not exist, will soon be read."""
    emit_all("prefetch", subarray(x, at)._pointer)
