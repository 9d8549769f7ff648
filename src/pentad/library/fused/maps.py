"""An elementwise function over views of any strides."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from pentad import lang as pl
from pentad.ir.builder import Number, broadcast_to
from pentad.ir.types import Shape, complex64, uint64
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library.operands import Fused, Work, positions, unchanged
from pentad.library.sizes import dividing
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Scalar, View, merge_axes

_SQUARE = 32  # The side of a tile that is read along one axis and written along the other.
_FEW = 4  # An axis this short gets a tile of its own shape.


def elementwise(target: Target, work: Fused, alarm: View | None = None) -> list[Launch]:
    """With an `alarm`, the function's last result is no output: if it is true anywhere, alarm[0] becomes 1."""
    if work.outputs[0].size == 0:
        return []
    work = work.with_views(merge_axes([view.permute(work.outputs[0].order) for view in work.views]))
    shape, budget = work.outputs[0].shape, target.tile_elements
    last = len(shape) - 1
    crossing = [v.strides.index(1) for v in work.views if v.in_memory and 1 in v.strides[:-1] and v.strides[-1]]
    tile: Shape
    if not shape:
        work, tile = work.map(lambda view: view.reshape((1,))), (1,)
    elif last == 0:
        tile = (budget,)
    elif crossing:
        order = [*(axis for axis in range(last) if axis != crossing[0]), crossing[0], last]
        work = work.map(lambda view: view.permute(order))
        tile = _crossed(target, shape[crossing[0]], shape[-1])
    else:
        columns = dividing(shape[-1], budget, 8)
        tile = (budget // columns, columns)
        if target.has("threads") and last > 1 and shape[-2] <= _FEW <= tile[0] // 4:  # As a head's two halves are.
            rows = 2 if shape[-2] == 2 else _FEW
            tile = (tile[0] // rows, rows, columns)
    programs = math.prod(tile_grid(work.outputs[0].shape, tile))
    return [apply.bind(target, programs, work.argument(), alarm, tile)]


def _crossed(target: Target, rows: int, columns: int) -> Shape:
    """An image's few channels would leave most of a square empty, and a CPU with a masked store for every pixel."""
    budget = target.tile_elements
    if target.has("threads") and min(rows, columns) <= _FEW:
        return (budget // _FEW, _FEW) if columns <= _FEW else (_FEW, budget // _FEW)
    return budget // _SQUARE, columns if target.has("vectors") and columns <= _FEW else _SQUARE


def copy(target: Target, source: View, destination: View) -> list[Launch]:
    if source.dtype is complex64:  # One wide element moves faster than two strided ones.
        source = replace(source, dtype=uint64)
        destination = replace(destination, dtype=uint64)
    return elementwise(target, Fused(unchanged, source.parts, destination.parts))


def clear(target: Target, view: View) -> list[Launch]:
    """Fills it with zeros."""
    return copy(target, View.repeat(Scalar(view.dtype, 0), view.shape), view)


def pad(target: Target, source: View, destination: View, starts: Sequence[int] | None = None) -> list[Launch]:
    """Copies into a view that may be larger, from `starts` on. The rest of it becomes zeros."""
    zeros = clear(target, destination) if destination.size > source.size else []
    return [*zeros, *copy(target, source, destination.slice(starts or [0] * source.ndim, source.shape))]


def tile_grid(shape: tuple[int, ...], tile: Shape) -> tuple[int, ...]:
    """How many tiles cover each axis. The tile's axes are the last ones."""
    leading = len(shape) - len(tile)
    return (
        *shape[:leading],
        *(pl.cdiv(size, step) for size, step in zip(shape[leading:], tile, strict=True)),
    )


def tile_corner(number: Number, shape: tuple[int, ...], tile: Shape) -> list[pl.Value]:
    """The index of the first element of a tile, counted in row-major order."""
    steps = (1,) * (len(shape) - len(tile)) + tile
    return [place * step for place, step in zip(unravel(number, tile_grid(shape, tile)), steps, strict=True)]


def _inside(shape: tuple[int, ...], at: list[pl.Value], tile: Shape) -> pl.Value:
    tests = (positions(tile, axis % len(tile), at[axis]) < shape[axis] for axis in range(-len(tile), 0))
    return broadcast_to(functools.reduce(operator.and_, tests), tile)


def raise_alarm(alarm: pl.Array, faults: pl.Value) -> None:
    """Sets alarm[0] if any element of the tile `faults` is true."""
    pl.scatter(alarm, (pl.zeros(faults.shape, pl.int32),), 1, faults)


@tile_template
def apply(work: Work, alarm: pl.Array | None, TILE: pl.const) -> None:
    at = tile_corner(pl.program_id(0), work.outputs[0].shape, TILE)
    results = list(work.function(*work.read(at, TILE)))
    if alarm is not None:
        raise_alarm(alarm, results[-1] & _inside(work.outputs[0].shape, at, TILE))
        results = results[:-1]
    for output, tile in zip(work.outputs, results, strict=True):
        pl.store(output, at, broadcast_to(tile, TILE))
