"""Pooling and its gradients. A *choice* is the number of the tap that held a window's maximum."""

import math

from pentad import lang as pl
from pentad.ir.builder import as_value
from pentad.ir.types import accumulator, int32
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library import scratchpads
from pentad.library.conv.windows import Sliding, Windows, channels_last, covers
from pentad.library.fused.maps import tile_corner, tile_grid
from pentad.library.operands import Fused, Ramp, Work, as_argument
from pentad.library.sizes import dividing, pixel_box
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Positions, View, dense_strides


def _last(view: View) -> View:
    return view.permute(channels_last(view.ndim))


def _tiling(epilogue: Fused) -> tuple[int, tuple[int, ...], Work]:
    epilogue = epilogue.map(_last)
    shape = epilogue.outputs[0].shape
    channels = dividing(shape[-1], 64)
    tile = (*pixel_box(shape[:-1], 1024 // channels), channels)
    return math.prod(tile_grid(shape, tile)), tile, epilogue.argument()


def max_pool(target: Target, x: View, windows: Windows, choose: bool, epilogue: Fused) -> list[Launch]:
    """Each window's maximum or, with `choose`, its choice: the first maximum or the last NaN, as in PyTorch."""
    if not choose and (launches := scratchpads.slide(target, _last(x), None, windows, "max", epilogue.map(_last))):
        return launches
    programs, tile, work = _tiling(epilogue)
    return [window_maximum.bind(target, programs, _last(x), windows.argument(), work, tile, choose)]


def _numbering(windows: Windows) -> View:
    return View(Positions(), int32, windows.taps, dense_strides(windows.taps))


def sum_pool(target: Target, x: View, choices: View | None, windows: Windows, epilogue: Fused) -> list[Launch]:
    """Each window's sum or, given `choices`, only its chosen element."""
    if not choices and (launches := scratchpads.slide(target, _last(x), None, windows, "add", epilogue.map(_last))):
        return launches
    programs, tile, work = _tiling(epilogue)
    arguments = (_last(x), choices and _last(choices), windows.argument(), as_argument(_numbering(windows)))
    return [window_sum.bind(target, programs, *arguments, work, tile, False)]


def spread_pool(target: Target, y: View, choices: View | None, windows: Windows, epilogue: Fused) -> list[Launch]:
    """The transpose of `sum_pool`: each element gets the sum of the windows that counted it."""
    launches = []
    for phase in windows.phases(epilogue.outputs[0].shape[2:]):
        programs, tile, work = _tiling(epilogue.map(phase.of_inputs))
        numbering = as_argument(phase.of_taps(_numbering(windows)))
        arguments = (_last(y), choices and _last(choices), phase.windows.argument(), numbering)
        launches.append(window_sum.bind(target, programs, *arguments, work, tile, True))
    return launches


@tile_template
def window_maximum(x: pl.Array, sliding: Sliding, epilogue: Work, TILE: pl.const, CHOOSE: bool) -> None:
    at = tile_corner(pl.program_id(0), epilogue.outputs[0].shape, TILE)
    lowest = x.dtype.limits[0]
    best = pl.full(TILE, lowest, x.dtype)
    choice = pl.full(TILE, -1, int32) if CHOOSE else None
    for number in range(math.prod(sliding.taps)):
        seen, corner = sliding.under(x, unravel(number, sliding.taps), at)
        tile = pl.load(seen, corner, TILE, fill=lowest)
        if choice is not None:
            first = (choice < 0) & covers(seen.shape[:-1], corner[:-1], TILE[:-1])  # Padding is never chosen.
            choice = pl.where(first | (tile > best) | (tile != tile), as_value(number, int32), choice)
        best = pl.maximum(best, tile)
    epilogue.finish(best if choice is None else choice, at)


@tile_template
def window_sum(
    x: pl.Array,
    choices: pl.Array | None,
    sliding: Sliding,
    numbering: Ramp,
    epilogue: Work,
    TILE: pl.const,
    BACKWARD: bool,
) -> None:
    at = tile_corner(pl.program_id(0), epilogue.outputs[0].shape, TILE)
    total = pl.zeros(TILE, accumulator(x.dtype))
    for number in range(math.prod(sliding.taps)):
        tap = unravel(number, sliding.taps)
        tile = pl.load(*sliding.under(x, tap, at), TILE)
        if choices is not None:
            seen, corner = sliding.under(choices, tap, at) if BACKWARD else (choices, at)
            chosen = pl.load(seen, corner, TILE)
            tile = pl.where(chosen == numbering.at(tap), tile, 0)
        total += tile
    epilogue.finish(total, at)
