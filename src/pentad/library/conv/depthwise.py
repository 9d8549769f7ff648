"""Convolutions whose groups have too few channels for a `dot`. The groups take the lanes instead.

Here images are (channel, batch, *positions, group), and filters (output, input, *taps, group).
"""

import functools
import math
import operator

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import load_window
from pentad.library.conv.portable import in_parts
from pentad.library.conv.problem import Correlation
from pentad.library.conv.windows import Sliding, Windows, covers
from pentad.library.fused.maps import tile_corner, tile_grid
from pentad.library.gemm.problem import Guard
from pentad.library.operands import Work
from pentad.library.sizes import dividing, pixel_box
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


def slowness(target: Target, filters: View) -> float:
    """Each multiplication loads its own operand, and with several channels a group those lie apart."""
    groups, *_, inputs, outputs = filters.shape
    return 10 * max(1, target.lanes / groups) * (1 if inputs == outputs == 1 else 2)


def _images(view: View) -> View:
    return view.permute([view.ndim - 1, *range(1, view.ndim - 1), 0])


def _filters(view: View) -> View:
    return view.permute([view.ndim - 1, view.ndim - 2, *range(1, view.ndim - 2), 0])


def _tile(target: Target, shape: tuple[int, ...]) -> tuple[int, ...]:
    """On a CPU the sums stay in registers."""
    budget, widest = (target.tile_elements, 64) if target.has("threads") else (8 * target.lanes, 2 * target.lanes)
    width = dividing(shape[-1], widest, 4)
    return (*pixel_box(shape[1:-1], budget // width), width)


def schedule(target: Target, task: Correlation, guard: Guard | None = None) -> list[Launch]:
    epilogue = task.epilogue.map(_images)
    shape = epilogue.outputs[0].shape
    tile = _tile(target, shape)
    arguments = (_images(task.x), _filters(task.filters), task.windows.argument(), epilogue.argument(), guard, tile)
    return [correlate_groups.bind(target, math.prod(tile_grid(shape, tile)), *arguments)]


def _holds(x: pl.Array, corner: list[pl.Value], tile: tuple[int, ...]) -> pl.Value:
    sides = zip(corner[1:], tile, x.shape[1:], strict=True)
    return functools.reduce(operator.and_, ((start >= 0) & (start + side <= size) for start, side, size in sides))


@tile_template
def correlate_groups(
    x: pl.Array, filters: pl.Array, sliding: Sliding, epilogue: Work, guard: Guard | None, TILE: pl.const
) -> None:
    if guard is not None and not guard.passes():
        return
    at = tile_corner(pl.program_id(0), epilogue.outputs[0].shape, TILE)
    total = pl.zeros(TILE, accumulator(x.dtype))
    for c in range(x.shape[0]):
        for number in range(math.prod(sliding.taps[:-1])):
            row = unravel(number, sliding.taps[:-1])
            for last in range(sliding.taps[-1]):
                seen, corner = sliding.under(x, (*row, last), (c, *at[1:]))
                weights = pl.load(filters, (at[0], c, *row, last, at[-1]), TILE[-1:]).to(total.dtype)
                if _holds(seen, corner, TILE):  # One check for the tile, and not one for each of its vectors.
                    total = pl.fma(load_window(seen, corner, TILE, ragged=False).to(total.dtype), weights, total)
                else:
                    total = pl.fma(pl.load(seen, corner, TILE).to(total.dtype), weights, total)
    epilogue.finish(total, at)


def weight_gradient(target: Target, x: View, gradient: View, windows: Windows, out: View) -> list[Launch]:
    x, gradient, out = _images(x), _images(gradient), _filters(out)
    tile = _tile(target, gradient.shape)
    tiles = math.prod(tile_grid(out.shape, tile[-1:]))
    steps = math.prod(tile_grid(gradient.shape[1:-1], tile[:-1]))
    partial, share, after = in_parts(target, out, tiles, steps)
    arguments = (x, gradient, windows.argument(), partial, share, tile)
    return [sum_groups_over_pixels.bind(target, partial.shape[0] * tiles, *arguments), *after]


@tile_template
def sum_groups_over_pixels(
    x: pl.Array, gradient: pl.Array, sliding: Sliding, out: pl.Array, share: int, TILE: pl.const
) -> None:
    box, sizes = TILE[:-1], gradient.shape[1:-1]
    at = tile_corner(pl.program_id(0), out.shape, TILE[-1:])
    part, output, c, *tap, group = at
    total = pl.zeros(TILE, accumulator(x.dtype))
    for step in range(part * share, pl.minimum((part + 1) * share, math.prod(tile_grid(sizes, box)))):
        place = tile_corner(step, sizes, box)
        inputs = pl.where(covers(sizes, place, box), pl.load(*sliding.under(x, tap, (c, *place, group)), TILE), 0)
        outputs = pl.load(gradient, (output, *place, group), TILE)
        total = pl.fma(inputs.to(total.dtype), outputs.to(total.dtype), total)
    pl.store(out, at, pl.sum(total.reshape((math.prod(box), TILE[-1])), axis=0))
