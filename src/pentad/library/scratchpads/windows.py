"""Pooling and depthwise convolutions. A tile's patch of the image crosses the chip's edge once, and not once a tap."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pentad import lang as pl
from pentad.ir.builder import elementwise
from pentad.ir.types import accumulator
from pentad.lang import accelerator
from pentad.lang.accelerator import carve
from pentad.lang.array import restride
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import load_window
from pentad.library.fused.maps import tile_corner, tile_grid
from pentad.library.operands import Fused, Work
from pentad.library.sizes import power_box
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

if TYPE_CHECKING:
    from pentad.library.conv.windows import Windows

_LONGEST_SIDE, _WIDEST = 8, 64


def slide(
    target: Target, x: View, weights: View | None, windows: Windows, combine: str, epilogue: Fused
) -> list[Launch]:
    """The "max" or the "add" of each window, times `weights` of shape (*taps, channels). Images have channels last.

    No launch if the target has no scratchpads, or one window does not fit.
    """
    if not (target.accelerator and x.size and epilogue.outputs[0].size and min(windows.taps + windows.dilation) > 0):
        return []
    shape, taps = epilogue.outputs[0].shape, math.prod(windows.taps)
    room = target.near_bytes // 4 // x.dtype.itemsize  # A program then fits into half of NRAM, beside the next.
    budget = target.tile_elements
    while budget:
        # Square patches overlap their neighbours the least.
        sides = [min(size, _LONGEST_SIDE) for size in shape[2:-1]]
        tile = power_box((1, shape[1], *sides, min(shape[-1], _WIDEST)), budget)
        axes = zip(tile[1:-1], windows.stride, windows.taps, windows.dilation, strict=True)
        patch = (1, *((count - 1) * s + (k - 1) * d + 1 for count, s, k, d in axes), tile[-1])
        if math.prod(patch) + taps * tile[-1] <= room:
            arguments = (x, weights, windows.taps, windows.stride, windows.padding, windows.dilation, patch)
            programs = math.prod(tile_grid(shape, tile))
            return [combine_windows.bind(target, programs, *arguments, epilogue.argument(), tile, room, combine)]
        budget //= 2
    return []


@tile_template
def combine_windows(
    x: pl.Array,
    weights: pl.Array | None,
    taps: tuple[Any, ...],
    stride: tuple[Any, ...],
    padding: tuple[Any, ...],
    dilation: tuple[Any, ...],
    sides: tuple[Any, ...],
    epilogue: Work,
    TILE: pl.const,
    ROOM: pl.const,
    COMBINE: str,
) -> None:
    at = tile_corner(pl.program_id(0), epilogue.outputs[0].shape, TILE)
    memory = accelerator.nram((ROOM,), x.dtype)
    patch = carve(memory, 0, sides)
    factors = carve(memory, math.prod(sides), (*taps, TILE[-1]))
    start, dtype = (x.dtype.limits[0], x.dtype) if COMBINE == "max" else (0, accumulator(x.dtype))
    corner = [i * s - p for i, s, p in zip(at[1:-1], stride, padding, strict=True)]
    accelerator.copy_in(patch, x, (at[0], *corner, at[-1]), start)
    if weights is not None:
        accelerator.copy_in(factors, weights, (*[0] * len(taps), at[-1]))
    total = pl.full(TILE, start, dtype)
    for number in range(math.prod(taps)):
        tap = unravel(number, taps)
        seen = restride(patch, (0, *(k * d for k, d in zip(tap, dilation, strict=True)), 0), TILE, (1, *stride, 1))
        term = load_window(seen, [0] * len(TILE), TILE, ragged=False).to(dtype)
        if weights is not None:
            term = term * load_window(factors, (*tap, 0), TILE[-1:], ragged=False).to(dtype)
        total = elementwise(COMBINE, total, term)
    epilogue.finish(total, at)
