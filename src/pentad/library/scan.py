"""Running sums and products along the rows of a matrix.

A program walks along its rows a tile at a time, and carries their totals. Rows that are too few to fill the device
are cut into parts. A first launch then finds each part's total, from which the later parts start.
"""

from pentad import lang as pl
from pentad.ir.builder import elementwise
from pentad.ir.instructions.common import neutral
from pentad.ir.types import accumulator
from pentad.lang.reductions import reduce_with
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library.operands import Fused, Work, positions
from pentad.library.sizes import covering
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_MOST_PARTS, _FEWEST_STEPS, _ACROSS = 512, 8, 32


def scan(target: Target, x: View, combine: str, epilogue: Fused) -> list[Launch]:
    """`combine` is "add" or "mul"."""
    if x.size == 0:
        return []
    (rows, length), budget = x.shape, target.tile_elements
    width = covering(length, budget // _ACROSS if x.strides[0] == 1 else budget, 8)
    tile = covering(rows, budget // width), width
    programs, steps = pl.cdiv(rows, tile[0]), pl.cdiv(length, width)
    share = pl.cdiv(steps, max(1, min(4 * target.units // programs, steps // _FEWEST_STEPS, _MOST_PARTS)))
    parts, launches, starts = pl.cdiv(steps, share), [], None
    if parts > 1:
        totals, starts = (View.empty((rows, parts), accumulator(x.dtype)) for _ in range(2))
        launches = [total_parts.bind(target, programs * parts, x, totals, share * width, tile, combine)]
        launches += scan(target, totals, combine, Fused.store(starts))
    arguments = x, starts, epilogue.argument(), share * width, tile, combine
    return [*launches, scan_parts.bind(target, programs * parts, *arguments)]


def _place(x: pl.Array, share: int, rows: int) -> tuple[pl.Value, pl.Value, pl.Value]:
    """A program's first row, its part, and where that ends."""
    i, part = unravel(pl.program_id(0), (None, pl.cdiv(x.shape[1], share)))
    return i * rows, part, pl.minimum((part + 1) * share, x.shape[1])


@tile_template
def total_parts(x: pl.Array, totals: pl.Array, share: int, TILE: pl.const, COMBINE: str) -> None:
    i, part, end = _place(x, share, TILE[0])
    fill = neutral(COMBINE, x.dtype)
    running = pl.full((TILE[0], 1), fill, totals.dtype)
    for j in range(part * share, end, TILE[1]):
        tile = pl.load(x, (i, j), TILE, fill).to(totals.dtype)
        running = elementwise(COMBINE, running, reduce_with(COMBINE, tile, 1, keepdims=True))
    pl.store(totals, (i, part), running)


@tile_template
def scan_parts(x: pl.Array, starts: pl.Array | None, epilogue: Work, share: int, TILE: pl.const, COMBINE: str) -> None:
    i, part, end = _place(x, share, TILE[0])
    fill = neutral(COMBINE, x.dtype)
    dtype = accumulator(x.dtype)
    column = (TILE[0], 1)
    running = pl.full(column, fill, dtype) if starts is None else pl.load(starts, (i, part - 1), column, fill)
    for j in range(part * share, end, TILE[1]):
        tile = (pl.cumsum if COMBINE == "add" else pl.cumprod)(pl.load(x, (i, j), TILE, fill).to(dtype), 1)
        tile = elementwise(COMBINE, running, tile)
        epilogue.finish(tile, (i, j))
        last = pl.where(positions(TILE, 1, 0) == TILE[1] - 1, tile, fill)
        running = reduce_with(COMBINE, last, 1, keepdims=True)
