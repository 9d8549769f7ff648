"""Instructions of the tile level, where a program holds whole small arrays.

A program sees its own earlier stores. Nothing orders two programs of one launch.
"""

import math

from pentad.ir.instructions.common import atomic
from pentad.ir.instructions.table import define, element_of, integers, require, same
from pentad.ir.types import DType, Shape, Tile, Type, accumulator, bool_, int32


def _tile(dtype: DType, shape: Shape) -> Tile:
    require(all(isinstance(size, int) and size > 0 for size in shape), "a shape of positive integers")
    return Tile(dtype, shape)


@define("iota", level="tile")
def iota(*, shape: Shape, axis: int, dtype: DType) -> Tile:
    """Each element's index along `axis`."""
    require(0 <= axis < len(shape) and dtype.is_integer, "an axis of the shape and an integer dtype")
    return _tile(dtype, shape)


@define("broadcast", level="tile")
def broadcast(a: Type, *, shape: Shape) -> Tile:
    """Repeats a scalar, or the axes of size 1 of a tile that already has the result's rank."""
    source = same(a)
    if source.shape:
        require(len(source.shape) == len(shape), "a scalar, or a tile of the result's rank")
        require(all(old in (1, new) for old, new in zip(source.shape, shape, strict=True)), "sizes to match")
    return _tile(source.dtype, shape)


@define("reshape", level="tile")
def reshape(a: Type, *, shape: Shape) -> Tile:
    """The same elements in row-major order."""
    require(math.prod(same(a).shape) == math.prod(shape), "as many elements as before")
    return _tile(same(a).dtype, shape)


@define("permute", level="tile")
def permute(a: Type, *, order: tuple[int, ...]) -> Tile:
    """Axis i of the result is axis order[i] of `a`."""
    source = same(a)
    require(sorted(order) == list(range(len(source.shape))), "each axis once")
    return Tile(source.dtype, tuple(source.shape[axis] for axis in order))


@define("reduce", level="tile")
def reduce(a: Type, *, axis: int, combine: str) -> Tile:
    """Combines along `axis`, which stays with size 1, in an order that is fixed for each target."""
    source = same(a)
    require(0 <= axis < len(source.shape), "an axis of the tile")
    require(combine in ("add", "mul", "min", "max"), "add, mul, min or max")
    require(source.dtype.itemsize >= 4, "elements of at least 32 bits")
    return Tile(source.dtype, (*source.shape[:axis], 1, *source.shape[axis + 1 :]))


@define("scan", level="tile")
def scan(a: Type, *, axis: int, combine: str) -> Tile:
    """Each element combined with those before it along `axis`, in an order that is fixed for each target."""
    reduce(a, axis=axis, combine=combine)
    require(combine in ("add", "mul"), "add or mul")
    return same(a)


@define("take", level="tile")
def take(a: Type, indices: Type, *, axis: int) -> Tile:
    """Each element is the one of `a` at the same index, except that `indices` gives it along `axis`, in range."""
    source, picks = same(a), same(indices)
    require(picks.dtype is int32 and 0 <= axis < len(picks.shape), "int32 indices, and one of their axes")
    others = [[size for i, size in enumerate(tile.shape) if i != axis] for tile in (source, picks)]
    require(len(source.shape) == len(picks.shape) and others[0] == others[1], "the other axes to match")
    return Tile(source.dtype, picks.shape)


@define("dot", level="tile")
def dot(a: Type, b: Type, total: Type) -> Tile:
    """total + a @ b, with products and sums in the type of `total`."""
    left, right, result = same(a), same(b), same(total)
    require(len(left.shape) == len(right.shape) == 2 and left.shape[1] == right.shape[0], "(m, k) by (k, n)")
    require(left.dtype is right.dtype, "factors of one dtype")
    require(result == Tile(accumulator(left.dtype), (left.shape[0], right.shape[1])), "a total that fits")
    return result


@define("dot_words", level="tile", feature="vectors")
def dot_words(a: Type, b: Type, total: Type, *, count: int, unsigned: bool = False) -> Tile:
    """`dot`, where each int32 of the factors holds `count` neighbours along the depth, if the target has that form.

    For a total of float32 they are two bfloat16, and a subnormal number counts as 0. For one of int32 they are two
    int16, or four bytes, of which those of `a` may be `unsigned`.
    """
    require(same(total).dtype.itemsize == 4 and same(a).dtype.name == "int32", "words of int32, and sums of 32 bits")
    dot(a, b, Tile(same(a).dtype, same(total).shape))
    return same(total)


def _window(shape: Shape, geometry: tuple[Type, ...], ragged: tuple[bool, ...]) -> None:
    require(shape and len(ragged) == len(shape), "one ragged flag an axis")
    require(len(geometry) == 3 * len(shape), "a start, an extent and a stride for each axis")
    integers(same(*geometry))


@define("load_tile", level="tile", effect="reads")
def load_tile(pointer: Type, fill: Type, *geometry: Type, shape: Shape, ragged: tuple[bool, ...]) -> Tile:
    """A window of an array. `geometry` is every axis's start, then every extent, then every stride.

    Element i lies at pointer + Σ (start + i) × stride. Along a `ragged` axis, elements whose start + i is
    not in [0, extent) are `fill`; along the others the window is promised to lie inside.
    """
    _window(shape, geometry, ragged)
    return _tile(same(element_of(pointer), fill).dtype, shape)


@define("store_tile", level="tile", effect="acts", writes=(0,))
def store_tile(pointer: Type, value: Type, *geometry: Type, ragged: tuple[bool, ...]) -> None:
    """Writes the window that `load_tile` reads. Elements outside the array are dropped."""
    _window(same(value).shape, geometry, ragged)
    same(element_of(pointer), Tile(same(value).dtype))


@define("gather", level="tile", effect="reads")
def gather(pointer: Type, offsets: Type, mask: Type, fill: Type) -> Tile:
    """The element at each offset where `mask` is true, and `fill` elsewhere."""
    shape = same(offsets, kinds="int").shape
    require(mask == Tile(bool_, shape), "a mask of the offsets' shape")
    return Tile(same(element_of(pointer), fill).dtype, shape)


@define("scatter", level="tile", effect="acts", writes=(0,))
def scatter(pointer: Type, offsets: Type, mask: Type, value: Type) -> None:
    """Writes each element at its offset where `mask` is true. Of two at one offset, either may stay."""
    require(value == gather(pointer, offsets, mask, element_of(pointer)), "a value like the offsets")


@define("scatter_atomic", level="tile", effect="acts", writes=(0,))
def scatter_atomic(pointer: Type, offsets: Type, mask: Type, *values: Type, combine: str) -> Tile:
    """An `atomic` for each element, in any order, and without fences."""
    atomic(pointer, Tile(bool_), *(Tile(value.dtype) for value in values), combine=combine)
    return same(gather(pointer, offsets, mask, element_of(pointer)), *values)
