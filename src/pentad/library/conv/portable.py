"""Convolution as an implicit product, on every device: one `dot` for each tap and slice of the channels."""

import math

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library.conv.windows import Sliding, Windows, covers, pixel_box
from pentad.library.fused import reduce
from pentad.library.fused.maps import tile_corner, tile_grid
from pentad.library.gemm.problem import Guard
from pentad.library.operands import Fused, Work, unchanged
from pentad.library.sizes import dividing
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_PIXELS = 64  # The outputs in one tile.
_MOST_STEPS = 64  # Of one program of the weights' gradient, so that no sum has too many terms.


def as_images(view: View, groups: int) -> View:
    """(batch, channels, *positions) as (group, batch, *positions, channels)."""
    batch, channels, *positions = view.shape
    return view.reshape((batch, groups, channels // groups, *positions)).permute([1, 0, *range(3, view.ndim + 1), 2])


def as_filters(view: View, groups: int) -> View:
    """(outputs, inputs, *taps) as (group, *taps, inputs, outputs)."""
    outputs, *rest = view.shape
    return view.reshape((groups, outputs // groups, *rest)).permute([0, *range(3, view.ndim + 1), 2, 1])


def correlate(
    target: Target, x: View, filters: View, windows: Windows, epilogue: Fused, guard: Guard | None = None
) -> list[Launch]:
    """Takes images and filters."""
    inputs, outputs = filters.shape[-2:]
    shape = epilogue.outputs[0].shape
    tile = (*pixel_box(shape[1:-1], _PIXELS), dividing(outputs, target.dot_tile[1]))
    depth = dividing(inputs, target.dot_tile[2])
    arguments = (x, filters, windows.argument(), epilogue.argument(), guard, tile, depth)
    return [correlate_tiles.bind(target, math.prod(tile_grid(shape, tile)), *arguments)]


@tile_template
def correlate_tiles(
    x: pl.Array,
    filters: pl.Array,
    sliding: Sliding,
    epilogue: Work,
    guard: Guard | None,
    TILE: pl.const,
    DEPTH: pl.const,
) -> None:
    if guard is not None and not guard.passes():
        return
    *box, columns = TILE
    at = tile_corner(pl.program_id(0), epilogue.outputs[0].shape, TILE)
    total = pl.zeros((math.prod(box), columns), accumulator(x.dtype))
    for number in range(math.prod(sliding.taps)):
        tap = unravel(number, sliding.taps)
        seen, corner = sliding.under(x, tap, at)
        for c in range(0, x.shape[-1], DEPTH):
            pixels = pl.load(seen, (*corner[:-1], c), (*box, DEPTH)).reshape((math.prod(box), DEPTH))
            total = pl.dot(pixels, pl.load(filters, (at[0], *tap, c, at[-1]), (DEPTH, columns)), total)
    epilogue.finish(total.reshape(TILE), at)


def weight_gradient(target: Target, x: View, gradient: View, windows: Windows, groups: int, out: View) -> list[Launch]:
    """Few weights meet many pixels, so the pixels are cut into parts, and a reduction adds up those."""
    if out.size == 0:
        return []
    x, gradient, out = as_images(x, groups), as_images(gradient, groups), as_filters(out, groups)
    box = pixel_box(gradient.shape[1:-1], _PIXELS)
    tile = (dividing(out.shape[-2], 64), dividing(out.shape[-1], 64))
    tiles, steps = math.prod(tile_grid(out.shape, tile)), math.prod(tile_grid(gradient.shape[1:-1], box))
    parts = max(1, pl.cdiv(steps, _MOST_STEPS), min(steps, 2 * target.units // tiles))
    whole = out.broadcast_to((1, *out.shape))
    partial = whole if parts == 1 else View.empty((parts, *out.shape), accumulator(out.dtype))
    arguments = (x, gradient, windows.argument(), partial, pl.cdiv(steps, parts), box, tile)
    launch = sum_over_pixels.bind(target, parts * tiles, *arguments)
    return [launch] if parts == 1 else [launch, *reduce(target, Fused(unchanged, (partial,), (whole,)), [0], "add")]


@tile_template
def sum_over_pixels(
    x: pl.Array,
    gradient: pl.Array,
    sliding: Sliding,
    out: pl.Array,
    share: int,
    BOX: pl.const,
    TILE: pl.const,
) -> None:
    (rows, columns), pixels, sizes = TILE, math.prod(BOX), gradient.shape[1:-1]
    at = tile_corner(pl.program_id(0), out.shape, TILE)
    part, group, *tap, i, j = at
    total = pl.zeros(TILE, accumulator(x.dtype))
    for step in range(part * share, pl.minimum((part + 1) * share, math.prod(tile_grid(sizes, BOX)))):
        place = tile_corner(step, sizes, BOX)
        seen, corner = sliding.under(x, tap, (group, *place, i))
        # Beyond the last output the window may still cover inputs, and an infinity there must not meet a zero.
        inputs = pl.where(covers(sizes, place, BOX), pl.load(seen, corner, (*BOX, rows)), 0)
        outputs = pl.load(gradient, (group, *place, j), (*BOX, columns))
        total = pl.dot(inputs.reshape((pixels, rows)).T, outputs.reshape((pixels, columns)), total)
    pl.store(out, at, total)
