"""Reductions and scans of a tile. Types under 32 bits are widened on the way."""

from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.ir.builder import Value, as_value, broadcast_to, emit, where
from pentad.ir.types import accumulator
from pentad.lang.shapes import flip, index_along, take_along_axis
from pentad.lang.tiles import as_tile, axis_of


def _without(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    return x if keepdims else x.reshape([n for i, n in enumerate(x.shape) if i not in axes])


def reduce_with(combine: str, x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """Internal: combines with add, mul, min or max."""
    as_tile("A reduction", x, " For two values, use pl.minimum or pl.maximum.")
    axes = range(len(x.shape)) if axis is None else [axis_of(x, axis)]
    result = x.to(accumulator(x.dtype))
    for each in axes:
        result = emit("reduce", result, axis=each, combine=combine) if x.shape[each] > 1 else result
    return _without(result.to(x.dtype) if x.dtype.is_float or combine in ("min", "max") else result, axes, keepdims)


def sum(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The sum along an axis, or of everything. It is added up in at least 32 bits."""
    return reduce_with("add", x, axis, keepdims)


def max(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The largest element along an axis, or of all; NaN if there is one."""
    return reduce_with("max", x, axis, keepdims)


def min(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The smallest element along an axis, or of all; NaN if there is one."""
    return reduce_with("min", x, axis, keepdims)


def _first_extreme(combine: str, x: Value, axis: int, keepdims: bool) -> Value:
    best, axis = reduce_with(combine, x, axis, keepdims=True), axis_of(x, axis)
    return min(where((x == best) | (x != x), index_along(x, axis), x.shape[axis]), axis, keepdims)


def argmax(x: Value, axis: int, keepdims: bool = False) -> Value:
    """The index of the first largest element along an axis, or of the first NaN."""
    return _first_extreme("max", x, axis, keepdims)


def argmin(x: Value, axis: int, keepdims: bool = False) -> Value:
    """The index of the first smallest element along an axis, or of the first NaN."""
    return _first_extreme("min", x, axis, keepdims)


def _scan(name: str, combine: str, x: Value, axis: int, reverse: bool) -> Value:
    axis = axis_of(as_tile(name, x), axis)
    if reverse:
        return flip(_scan(name, combine, flip(x, axis), axis, False), axis)
    result = x.to(accumulator(x.dtype))
    result = emit("scan", result, axis=axis, combine=combine) if x.shape[axis] > 1 else result
    return result.to(x.dtype) if x.dtype.is_float else result


def cumsum(x: Value, axis: int = 0, reverse: bool = False) -> Value:
    """Each element plus those before it along an axis or, with `reverse`, those after it."""
    return _scan("pl.cumsum", "add", x, axis, reverse)


def cumprod(x: Value, axis: int = 0, reverse: bool = False) -> Value:
    """Each element times those before it along an axis or, with `reverse`, those after it."""
    return _scan("pl.cumprod", "mul", x, axis, reverse)


def _as_tiles(name: str, x: Any) -> list[Value]:
    tiles = [as_tile(name, tile) for tile in (x if isinstance(x, tuple | list) and x else [x])]
    if len({tile.shape for tile in tiles}) > 1:
        raise KernelError(f"{name} takes tiles of one shape, not {' and '.join(str(t.shape) for t in tiles)}.")
    return tiles


def _combined(combine_fn: Callable[..., Any], earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
    results = combine_fn(*earlier, *later)
    results = results if isinstance(results, tuple | list) else [results]
    if len(results) != len(later):
        raise KernelError(f"The combining function must return {len(later)} values, not {len(results)}.")
    return [broadcast_to(as_value(new, old.dtype), old.shape) for new, old in zip(results, later, strict=True)]


def associative_scan(x: Any, axis: int, combine_fn: Callable[..., Any], reverse: bool = False) -> Any:
    """A scan of a tile, or of a tuple of them, by `combine_fn(*earlier, *later)`, which must be associative.

    Each round combines elements twice as far apart as the last (Hillis and Steele).
    """
    tiles = _as_tiles("pl.associative_scan", x)
    axis, distance = axis_of(tiles[0], axis), 1
    size, index = tiles[0].shape[axis], index_along(tiles[0], axis)
    while distance < size:
        source = index + distance if reverse else index - distance
        new = _combined(combine_fn, [take_along_axis(tile, source, axis) for tile in tiles], tiles)
        tiles = [where((source >= 0) & (source < size), a, b) for a, b in zip(new, tiles, strict=True)]
        distance *= 2
    return tuple(tiles) if isinstance(x, tuple | list) else tiles[0]


def reduce(x: Any, axis: int, combine_fn: Callable[..., Any], keepdims: bool = False) -> Any:
    """The last element of `associative_scan`. Each round combines neighbours in pairs."""
    tiles = _as_tiles("pl.reduce", x)
    axis = axis_of(tiles[0], axis)
    while (size := tiles[0].shape[axis]) > 1:
        halved = tuple((size + 1) // 2 if i == axis else n for i, n in enumerate(tiles[0].shape))
        even = 2 * index_along(broadcast_to(as_value(0), halved), axis)
        earlier, later = ([take_along_axis(tile, even + odd, axis) for tile in tiles] for odd in (0, 1))
        pairs = zip(_combined(combine_fn, earlier, later), earlier, strict=True)
        tiles = [where(even + 1 < size, both, alone) for both, alone in pairs]
    results = tuple(_without(tile, [axis], keepdims) for tile in tiles)
    return results if isinstance(x, tuple | list) else results[0]
