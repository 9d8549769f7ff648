"""A reduction over any axes, of any length, of an elementwise function of its inputs.

A program keeps a whole tile of partial results, so that no sum has many terms. A long reduction is cut into
parts that a second launch combines, which fills the device and fixes the order of the additions.
"""

import math
from collections.abc import Sequence

from pentad import lang as pl
from pentad.ir.builder import as_value, broadcast_to, elementwise
from pentad.ir.instructions.common import neutral
from pentad.ir.types import accumulator
from pentad.lang.reductions import reduce_with
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library.operands import Fused, Work, positions, unchanged
from pentad.library.sizes import covering, dividing
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View, merge_axes

_MOST_STEPS = 32  # Of one program.


def reduce(target: Target, work: Fused, axes: Sequence[int], combine: str) -> list[Launch]:
    """`work` has at least one input, and one output, whose `axes` have size 1."""
    (out,) = work.outputs
    if out.size == 0:
        return []
    *inputs, out = _kept_then_reduced(work, axes)
    kept = out.ndim
    shape, main = inputs[0].shape, main_input(inputs)
    # The tile has one kept axis and one reduced axis. Its last is the one that lies along memory.
    along_rows = shape[kept - 1] == 1 or 0 < abs(main.strides[-1]) < (abs(main.strides[kept - 1]) or math.inf)
    if along_rows:
        length = covering(shape[-1], target.tile_elements, 8)
        tile = (1 if shape[kept - 1] == 1 else target.tile_elements // length, length)
    else:
        budget = target.tile_elements * (2 if target.has("threads") else 1)
        length = covering(shape[-1], budget // dividing(shape[kept - 1], 128, 8))
        tile = (dividing(shape[kept - 1], budget // length, 8), length)
    tiles = math.prod(shape[: kept - 1]) * pl.cdiv(shape[kept - 1], tile[0])
    steps = math.prod(shape[kept:-1]) * pl.cdiv(shape[-1], tile[1])
    # A step waits for its loads, so a GPU needs many programs to keep its memory busy, each with few steps.
    waves = 8 if target.has("threads") and not along_rows else 2
    parts = max(1, pl.cdiv(steps, _MOST_STEPS), min(steps // 8, pl.cdiv(waves * target.units, tiles)))

    whole = out.broadcast_to((1, *out.shape))
    partial = whole if parts == 1 else View.empty((parts, *out.shape), accumulator(out.dtype))
    pair = [kept - 1, len(shape) - 1] if along_rows else [len(shape) - 1, kept - 1]
    order = [*range(kept - 1), *range(kept, len(shape) - 1), *pair]
    argument = Fused(work.function, tuple(view.permute(order) for view in inputs), (partial,)).argument()
    share = pl.cdiv(steps, parts)
    launch = reduce_part.bind(target, parts * tiles, argument, shape[kept:], share, tile, along_rows, combine)
    if parts == 1:
        return [launch]
    return [launch, *reduce(target, Fused(unchanged, (partial,), (whole,)), [0], combine)]


def main_input(inputs: Sequence[View]) -> View:
    """The input that costs the most to read."""
    return max(
        inputs,
        key=lambda view: view.in_memory * math.prod(n for n, s in zip(view.shape, view.strides, strict=True) if s),
    )


def _kept_then_reduced(work: Fused, axes: Sequence[int]) -> list[View]:
    """The inputs as (*kept, *reduced) and the output as (*kept), with at least one axis of each kind."""
    memory_order = main_input(work.inputs).order
    kept = [axis for axis in memory_order if axis not in axes]
    order = kept + [axis for axis in memory_order if axis in axes]
    *inputs, out = merge_axes([view.permute(order) for view in work.views], 0, len(kept))
    count = out.ndim - len(axes)
    inputs = merge_axes(inputs, count)
    shape = inputs[0].shape
    kept_shape = shape[:count] or (1,)
    return [*(view.reshape(kept_shape + (shape[count:] or (1,))) for view in inputs), out.reshape(kept_shape)]


@tile_template
def reduce_part(
    work: Work, reduced: tuple[int, ...], share: int, TILE: pl.const, ALONG_ROWS: bool, COMBINE: str
) -> None:
    (out,), (width, length) = work.outputs, TILE
    *outer, part, i = unravel(pl.program_id(0), (*out.shape[1:-1], out.shape[0], pl.cdiv(out.shape[-1], width)))
    shape, axis = ((width, length), 1) if ALONG_ROWS else ((length, width), 0)
    dtype = accumulator(out.dtype)
    grid = (*reduced[:-1], pl.cdiv(reduced[-1], length))
    start = as_value(neutral(COMBINE, out.dtype), dtype)
    totals = broadcast_to(start, shape)
    for step in range(part * share, min((part + 1) * share, math.prod(grid))):
        *inner, j = unravel(step, grid)
        pair = (i * width, j * length) if ALONG_ROWS else (j * length, i * width)
        (tile,) = work.function(*work.read((*outer, *inner, *pair), shape))
        exists = positions(shape, axis, j * length) < reduced[-1]
        totals = elementwise(COMBINE, totals, pl.where(exists, tile.to(dtype), start))
    pl.store(out, (part, *outer, i * width), reduce_with(COMBINE, totals, axis))
