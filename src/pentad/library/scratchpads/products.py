"""Matrix products and convolutions on the matrix unit. A product is a convolution without taps.

Each core runs one program, which walks its share of the tiles. While the matrix unit multiplies one step's tiles, DMA
fetches the next step's into a second pair of buffers, and the vector unit runs the epilogue on the last finished sums.
A convolution fetches a patch of the image once, and the matrix unit reads its overlapping windows in place.

The tiles' sizes are arguments, so one compiled kernel serves every layer with the same epilogue.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import elementwise
from pentad.ir.types import accumulator
from pentad.lang import accelerator
from pentad.lang.accelerator import carve
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library.operands import Fused, Work
from pentad.library.scratchpads import tiling
from pentad.library.scratchpads.tiling import COLUMNS, DEPTH, ROWS
from pentad.library.sizes import power_box
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

if TYPE_CHECKING:  # Both folders call this one.
    from pentad.library.conv.problem import Correlation
    from pentad.library.gemm.problem import Product

_EPILOGUE_TILES = 8  # NRAM keeps room for so many of the epilogue's tiles.
_WIDEST = 128  # Of those tiles.


class _Walk(NamedTuple):
    """A core's way through the tiles: `tiling.Tiles` as a kernel's argument."""

    box: tuple[Any, ...]
    columns: Any
    depth: Any
    clusters: tuple[Any, ...]
    within: Any
    counts: tuple[Any, ...]
    periods: tuple[Any, ...]
    patch_room: Any  # The elements of one buffer of each kind.
    weights_room: Any
    sums_room: Any


class _Geometry(NamedTuple):
    """For each axis of the rows. Only the last ones have taps."""

    stride: tuple[Any, ...]
    padding: tuple[Any, ...]
    span: tuple[Any, ...]
    dilation: tuple[Any, ...]


def product(target: Target, task: Product, int4: bool = False) -> list[Launch]:
    """No launch if the matrix unit cannot do it."""
    # The caller's second factor is the weights. A multiplier table and a user's tiles tell the two apart.
    task = task.transposed() if task.is_transposed else task
    return _schedule(target, task.a, task.b, _Geometry((1,), (0,), (1,), ()), task.epilogue, 0, int4)


def correlation(target: Target, task: Correlation, fill: int = 0, int4: bool = False) -> list[Launch]:
    """The same. The padding holds `fill`."""
    x, filters, windows, epilogue = task.with_taps_running(1)
    # Where a single tap strides, DMA can leave out the pixels between.
    steps = [
        s if k == 1 and not p else 1 for k, s, p in zip(windows.taps, windows.stride, windows.padding, strict=True)
    ]
    x = x.slice([0] * x.ndim, [*x.shape[:2], *map(pl.cdiv, x.shape[2:], steps), x.shape[-1]], [1, 1, *steps, 1])
    stride = [s // step for s, step in zip(windows.stride, steps, strict=True)]
    spans = [(k - 1) * d + 1 for k, d in zip(windows.taps, windows.dilation, strict=True)]
    geometry = _Geometry((1, *stride), (0, *windows.padding), (1, *spans), windows.dilation)
    return _schedule(target, x, filters, geometry, epilogue, fill, int4)


def _schedule(
    target: Target, x: View, filters: View, geometry: _Geometry, epilogue: Fused, fill: int, int4: bool
) -> list[Launch]:
    """After their batch axes, `x` is (*rows, channels), `filters` (*taps, channels, n) and the rest (*rows, n)."""
    if not (target.accelerator and x.size and filters.size and epilogue.outputs[0].size and x.dtype is filters.dtype):
        return []
    shape = epilogue.outputs[0].shape
    batch_axes = x.ndim - len(geometry.stride) - 1
    sums = accumulator(x.dtype)
    taps = math.prod(filters.shape[batch_axes:-2])
    budget = target.tile_elements * 4 // sums.itemsize
    room = target.near_bytes - _EPILOGUE_TILES * budget * sums.itemsize
    problem = tiling.Problem(
        batches=math.prod(shape[:batch_axes]),
        rows=shape[batch_axes:-1],
        columns=shape[-1],
        channels=x.shape[-1],
        taps=taps,
        reach=tuple(zip(geometry.stride, geometry.span, strict=True)),
        itemsize=x.dtype.itemsize,
        bits=4 if int4 else x.dtype.bits,
        sum_bytes=sums.itemsize,
        nram_bytes=room - 2 * sums.itemsize,
    )
    if not (tiles := tiling.choose(target, problem)):
        return []
    box, columns, depth = tiles[:3]
    rooms = problem.patch(box) * depth, problem.taps * depth * columns, math.prod(box) * columns
    walk = _Walk(box, columns, depth, tiles.clusters, tiles.within, tiles.counts, tiles.periods, *rooms)
    chunk = power_box((*box, min(columns, _WIDEST)), budget)
    spills = tiles.counts[DEPTH] > 1 and tiles.periods[DEPTH] > 1  # Then other tiles come between a sum's steps.
    partial = View.empty(shape, sums) if spills else None
    arguments = (x, filters, fill, partial, epilogue.argument(), geometry, walk, chunk, (room, target.far_bytes), int4)
    return [multiply_tiles.bind(target, target.units, *arguments)]


class _Tile(NamedTuple):
    """Where a step works. It has no rows or no columns if the core has run out of tiles."""

    batch: list[pl.Value]
    corner: list[pl.Value]
    box: list[pl.Value]
    column: pl.Value
    columns: pl.Value
    channel: pl.Value
    depth: pl.Value

    @property
    def at(self) -> tuple[pl.Value, ...]:
        return *self.batch, *self.corner, self.column

    @property
    def shape(self) -> tuple[pl.Value, ...]:
        return *self.box, self.columns

    def patch(self, geometry: _Geometry) -> list[pl.Value]:
        axes = zip(self.box, geometry.stride, geometry.span, strict=True)
        return [*(pl.where(count > 0, (count - 1) * stride + span, 0) for count, stride, span in axes), self.depth]


def _covering(size: Any, tile: Any) -> pl.Value:
    """`pl.cdiv` for positive numbers, in fewer instructions."""
    return elementwise("quot", size + (tile - 1), tile)


def _indices(walk: _Walk, step: Any) -> list[pl.Value]:
    turns = (elementwise("quot", step, period) for period in walk.periods)
    return [elementwise("rem", turn, count) for turn, count in zip(turns, walk.counts, strict=True)]


def _tile(walk: _Walk, firsts: list[Any], step: Any, shape: tuple[Any, ...], channels: Any) -> _Tile:
    number, i, j, k = (first + index for first, index in zip(firsts, _indices(walk, step), strict=True))
    batches, sizes = shape[: -1 - len(walk.box)], shape[-1 - len(walk.box) : -1]
    exists = number < math.prod(batches)
    corner = [n * side for n, side in zip(unravel(i, list(map(_covering, sizes, walk.box))), walk.box, strict=True)]

    def count(size: Any, start: Any, side: Any) -> pl.Value:
        return pl.maximum(pl.minimum(size - start, side), 0) * exists

    column, channel = j * walk.columns, k * walk.depth
    box = list(map(count, sizes, corner, walk.box))
    columns = count(shape[-1], column, walk.columns)
    return _Tile(unravel(number, batches), corner, box, column, columns, channel, count(channels, channel, walk.depth))


def _firsts(walk: _Walk) -> list[Any]:
    """The core's first tile along each axis."""
    places = enumerate(unravel(accelerator.cluster_id(), walk.clusters))
    cores, core = accelerator.num_cores(), accelerator.core_id()
    return [*(pl.where(walk.within == axis, n * cores + core, n) * walk.counts[axis] for axis, n in places), 0]


@tile_template
def multiply_tiles(
    x: pl.Array,
    filters: pl.Array,
    fill: int,
    partial: pl.Array | None,
    epilogue: Work,
    geometry: _Geometry,
    walk: _Walk,
    CHUNK: pl.const,
    BYTES: pl.const,
    INT4: bool,
) -> None:
    shape = epilogue.outputs[0].shape
    taps = filters.shape[x.ndim - len(CHUNK) : -2]
    all_sums = accelerator.nram((BYTES[0] // accumulator(x.dtype).itemsize,), accumulator(x.dtype))
    all_patches = accelerator.reinterpret(carve(all_sums, 2 * walk.sums_room, (1,)), x.dtype)
    all_weights = accelerator.wram((BYTES[1] // x.dtype.itemsize,), x.dtype)
    firsts = _firsts(walk)
    steps = math.prod(walk.counts)
    shares = accelerator.num_cores() > 1
    # An operand stays in its buffer while only the loop that it does not depend on moves.
    patch_steps, weights_steps = (pl.where(walk.periods[axis] == 1, walk.counts[axis], 1) for axis in (COLUMNS, ROWS))
    sums_steps = walk.counts[DEPTH] if partial is None else 1

    def tile_of(step: Any) -> _Tile:
        return _tile(walk, firsts, step, shape, x.shape[-1])

    def buffer(memory: pl.Array, step: Any, stays: Any, room: Any, sizes: Any) -> pl.Array:
        return carve(memory, (elementwise("quot", step, stays) & 1) * room, sizes)

    def patch_of(tile: _Tile, step: Any) -> pl.Array:
        return buffer(all_patches, step, patch_steps, walk.patch_room, tile.patch(geometry))

    def weights_of(tile: _Tile, step: Any) -> pl.Array:
        return buffer(all_weights, step, weights_steps, walk.weights_room, (*taps, tile.depth, tile.columns))

    def sums_of(tile: _Tile, step: Any) -> pl.Array:
        return buffer(all_sums, step, sums_steps, walk.sums_room, tile.shape)

    for step in range(-1, steps + 1):
        if 0 <= step < steps:
            tile = tile_of(step)
            sums = sums_of(tile, step)
            if partial is not None and tile.channel > 0:
                accelerator.copy_in(sums, partial, tile.at)
            windows = _windows(patch_of(tile, step), tile, taps, geometry)
            accelerator.matmul(sums, windows, weights_of(tile, step), tile.channel > 0, INT4)
            if partial is not None and tile.channel + walk.depth < x.shape[-1]:
                accelerator.copy_out(partial, tile.at, sums)
        if step + 1 < steps:
            ahead = tile_of(step + 1)
            if elementwise("rem", step + 1, patch_steps) == 0:
                corner = [i * s - p for i, s, p in zip(ahead.corner, geometry.stride, geometry.padding, strict=True)]
                at = (*ahead.batch, *corner, ahead.channel)
                shared = shares & (walk.within == COLUMNS)
                accelerator.copy_in(patch_of(ahead, step + 1), x, at, fill, shared)
            if elementwise("rem", step + 1, weights_steps) == 0:
                at = (*ahead.batch, *[0] * len(taps), ahead.channel, ahead.column)
                shared = shares & (walk.within == ROWS)
                accelerator.copy_in(weights_of(ahead, step + 1), filters, at, 0, shared)
        # The epilogue comes a step late and last. The core issues in order, so the other units must have their work.
        if step > 0 and _indices(walk, step - 1)[DEPTH] == walk.counts[DEPTH] - 1:
            done = tile_of(step - 1)
            _finish(sums_of(done, step - 1), done, epilogue, CHUNK)


def _windows(patch: pl.Array, tile: _Tile, taps: tuple[Any, ...], geometry: _Geometry) -> pl.Array:
    """The patch as (*rows, *taps, channels)."""
    rows = (stride * step for stride, step in zip(patch.strides, geometry.stride, strict=False))
    within = (stride * step for stride, step in zip(patch.strides[1:], geometry.dilation, strict=False))
    return replace(patch, shape=(*tile.box, *taps, tile.depth), strides=(*rows, *within, 1))


@pl.function
def _finish(sums: pl.Array, tile: _Tile, epilogue: Work, chunk: tuple[int, ...]) -> None:
    """A chunk at a time. The arrays are cut off at the tile's end, beyond which a chunk holds no sums."""
    ends = [start + count for start, count in zip(tile.at[-len(chunk) :], tile.shape, strict=True)]

    def cut(x: Any) -> Any:
        return replace(x, shape=(*x.shape[: -len(chunk)], *ends)) if isinstance(x, pl.Array) else x

    work = Work(epilogue.function, tuple(map(cut, epilogue.inputs)), tuple(map(cut, epilogue.outputs)))
    counts = [_covering(count, side) for count, side in zip(tile.shape, chunk, strict=True)]
    for number in range(math.prod(counts)):
        inside = [i * side for i, side in zip(unravel(number, counts), chunk, strict=True)]
        at = [start + offset for start, offset in zip(tile.at[-len(chunk) :], inside, strict=True)]
        work.finish(pl.load(sums, inside, chunk), (*tile.batch, *at))
