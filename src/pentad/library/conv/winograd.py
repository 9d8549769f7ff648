"""Filters of 3×3 by Winograd's F(2×2, 3×3), after Lavin and Gray (2016): 16 multiplications where there were 36.

A patch of 4×4 inputs gives 2×2 outputs. Patches and filters are each transformed into 16 numbers, which meet one to
one, so the sums over the channels are 16 matrix products. Larger patches would save more, but lose digits.

For int8 it is exact: the transforms fit in int16, once the filters' is doubled each way to be rid of its halves.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pentad import lang as pl
from pentad.ir.builder import as_value
from pentad.ir.types import accumulator, int8, int16
from pentad.lang.specialize import tile_template
from pentad.library import fused
from pentad.library.conv import problem
from pentad.library.conv.problem import Correlation
from pentad.library.conv.windows import Sliding, Windows
from pentad.library.fused.maps import raise_alarm, tile_corner, tile_grid
from pentad.library.gemm import gemm
from pentad.library.operands import Fused, Work, kept
from pentad.library.sizes import dividing, pixel_box
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Scalar, View

Line = Sequence[Any]
_MOST_INT8_CHANNELS = 2**31 // (4 * 9 * 128**2)  # Four times a sum must fit in int32.


def _of_inputs(d: Line) -> Line:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


def _of_taps(g: Line) -> Line:
    return g[0], (g[0] + g[2] + g[1]) * 0.5, (g[0] + g[2] - g[1]) * 0.5, g[2]


def _of_integer_taps(g: Line) -> Line:
    return g[0] * 2, g[0] + g[2] + g[1], g[0] + g[2] - g[1], g[2] * 2


def _of_products(m: Line) -> Line:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]


def _both_ways(transform: Callable[[Line], Line], square: Line) -> Line:
    """Transforms the rows of a square in row-major order, and then its columns."""
    side = math.isqrt(len(square))
    rows = [transform(square[i : i + side]) for i in range(0, len(square), side)]
    columns = [transform(column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def _of_filters(*taps: pl.Value) -> Line:
    if taps[0].dtype is int8:
        return _both_ways(_of_integer_taps, [tap.to(int16) for tap in taps])
    return _both_ways(_of_taps, taps)


def _patches(task: Correlation) -> tuple[int, ...]:
    groups, batch, height, width, _ = task.shape
    return groups, batch, pl.cdiv(height, 2), pl.cdiv(width, 2)


def cost(target: Target, task: Correlation) -> float:
    windows = task.windows
    groups, *_, inputs, outputs = task.filters.shape
    if windows.taps != (3, 3) or {*windows.stride, *map(abs, windows.dilation)} != {1} or 1 in task.shape[2:4]:
        return math.inf
    if task.x.dtype is int8 and inputs > _MOST_INT8_CHANNELS:
        return math.inf
    patches = math.prod(_patches(task))
    inputs, outputs = (max(n, target.lanes) for n in (inputs, outputs))
    passes = 16 if task.filters.is_constant else 9 + 4 * 16  # Over the weights, which are transformed unless kept.
    moved = (4 + 2 * 16) * patches * (inputs + outputs) + passes * groups * inputs * outputs
    return problem.cost(target, 16 * patches * inputs * max(outputs, 2 * target.lanes), moved, 6)


def _tiling(target: Target, shape: tuple[int, ...]) -> tuple[int, tuple[int, ...], int]:
    """A program holds sixteen tiles, so they are small. A core loops over a span of channels, at the same pixels."""
    budget = 256 if target.has("threads") else target.lanes
    width = dividing(shape[-1], min(budget, 64), 4)
    box = pixel_box(shape[-4:-1], budget // width)
    span = width if target.has("threads") else dividing(shape[-1], 64, width)
    return math.prod(tile_grid(shape, (*box, span))), (*box, width), span


def schedule(target: Target, task: Correlation, alarm: View | None, fill: int = 0) -> list[Launch]:
    """It raises `alarm` if a float result is not finite: an infinity may have met itself in a difference."""
    x, filters, windows, epilogue = task.with_taps_running(1)
    groups, *_, inputs, outputs = filters.shape
    patches = _patches(task)
    dtype = int16 if x.dtype is int8 else x.dtype
    spread = View.empty((16, *patches, inputs), dtype)
    products = View.empty((16, *patches, outputs), accumulator(dtype))
    weights = View.empty((16, groups, inputs, outputs), dtype, (0, 1, 3, 2) if filters.order[-1] != 4 else None)
    taps = tuple(tap for row in filters.permute((1, 2, 0, 3, 4)).unstack() for tap in row.unstack())
    sliding = Windows((4, 4), (2, 2), windows.padding, (1, 1)).argument()
    a, c = (view.reshape((16, groups, math.prod(patches[1:]), view.shape[-1])) for view in (spread, products))

    def phase(i: int, j: int) -> Work:
        """The outputs at one place in their patches."""
        groups, batch, height, width, _ = task.shape
        shape = (groups, batch, pl.cdiv(height - i, 2), pl.cdiv(width - j, 2), outputs)
        return epilogue.map(lambda view: view.slice((0, 0, i, j, 0), shape, (1, 1, 2, 2, 1))).argument()

    phases = tuple(phase(i, j) for i in range(2) for j in range(2))
    spreaders, *spreading_sizes = _tiling(target, spread.shape[1:])
    gatherers, *gathering_sizes = _tiling(target, products.shape[1:])
    transforming = kept(filters, weights, fused.elementwise(target, Fused(_of_filters, taps, weights.unstack())))
    return [
        *transforming,
        spread_patches.bind(target, spreaders, x, Scalar(x.dtype, fill), sliding, spread, *spreading_sizes),
        *gemm(target, a, weights, Fused.store(c)),
        gather_patches.bind(target, gatherers, products, phases, alarm, *gathering_sizes),
    ]


@tile_template
def spread_patches(x: pl.Array, fill: Any, sliding: Sliding, out: pl.Array, TILE: pl.const, SPAN: pl.const) -> None:
    *place, first = tile_corner(pl.program_id(0), out.shape[1:], (*TILE[:-1], SPAN))
    for channel in range(0, SPAN, TILE[-1]):
        at = (*place, first + channel)
        windows = [sliding.under(x, (as_value(i), as_value(j)), at) for i in range(4) for j in range(4)]
        patch = [pl.load(*window, TILE, fill).to(out.dtype) for window in windows]
        for i, tile in tuple(enumerate(_both_ways(_of_inputs, patch))):
            pl.store(out, (i, *at), tile)


@tile_template
def gather_patches(
    products: pl.Array, phases: tuple[Work, ...], alarm: pl.Array | None, TILE: pl.const, SPAN: pl.const
) -> None:
    *place, first = tile_corner(pl.program_id(0), products.shape[1:], (*TILE[:-1], SPAN))
    for channel in range(0, SPAN, TILE[-1]):
        at = (*place, first + channel)
        results = _both_ways(_of_products, [pl.load(products, (i, *at), TILE) for i in range(16)])
        if alarm is not None:
            raise_alarm(alarm, ~(pl.abs(sum(results[1:], results[0])) < math.inf))
        for phase, tile in tuple(zip(phases, results, strict=True)):
            phase.finish(tile if tile.dtype.is_float else tile >> 2, at)
