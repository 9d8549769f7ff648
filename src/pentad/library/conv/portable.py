"""Convolution as an implicit product, on every device: one `dot` for each tap and slice of the channels."""

import math

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library.conv.problem import Correlation
from pentad.library.conv.windows import Sliding, Windows, covers
from pentad.library.fused import reduce
from pentad.library.fused.maps import tile_corner, tile_grid
from pentad.library.gemm.problem import Guard
from pentad.library.operands import Fused, Work, unchanged
from pentad.library.sizes import dividing, pixel_box
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_PIXELS = 64  # The outputs in one tile.
_MOST_STEPS = 64  # Of one program of the weights' gradient, so that no sum has too many terms.


def slowness(target: Target, filters: View) -> float:
    """The cost of a multiplication. Few channels leave lanes idle, and little work for each load."""
    inputs, outputs = (max(size, 1) for size in filters.shape[-2:])
    return 1.5 * max(1, (16 if target.has("threads") else target.lanes) / outputs) * (1 + 4 / inputs)


def schedule(target: Target, task: Correlation, guard: Guard | None = None) -> list[Launch]:
    x, filters, windows, epilogue = task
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


def in_parts(target: Target, out: View, tiles: int, steps: int) -> tuple[View, int, list[Launch]]:
    """Few weights meet many pixels, so the pixels are cut into parts.

    Gives the place for each part's sums, the steps of a part, and the launches that add the parts up into `out`.
    """
    parts = max(1, pl.cdiv(steps, _MOST_STEPS), min(steps, 2 * target.units // tiles))
    whole = out.broadcast_to((1, *out.shape))
    if parts == 1:
        return whole, steps, []
    partial = View.empty((parts, *out.shape), accumulator(out.dtype))
    return partial, pl.cdiv(steps, parts), reduce(target, Fused(unchanged, (partial,), (whole,)), [0], "add")


def weight_gradient(target: Target, x: View, gradient: View, windows: Windows, out: View) -> list[Launch]:
    """Takes images, and gives filters."""
    tile = (dividing(out.shape[-2], 64), dividing(out.shape[-1], 64))
    pixels = _PIXELS
    # Both factors of a step lie in shared memory, with some padding. OpenCL promises only 32 KiB of that.
    while target.has("threads") and pixels * (sum(tile) + 8) * accumulator(x.dtype).itemsize > target.near_bytes:
        pixels //= 2
    box = pixel_box(gradient.shape[1:-1], pixels)
    tiles = math.prod(tile_grid(out.shape, tile))
    steps = math.prod(tile_grid(gradient.shape[1:-1], box))
    partial, share, after = in_parts(target, out, tiles, steps)
    arguments = (x, gradient, windows.argument(), partial, share, box, tile)
    return [sum_over_pixels.bind(target, partial.shape[0] * tiles, *arguments), *after]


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
    rows, columns = TILE
    pixels = math.prod(BOX)
    sizes = gradient.shape[1:-1]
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
