"""Reads an epilogue's inputs to match the sums of a Tensor Core. A lane holds pairs of neighbours in two rows:

columns     0 1   2 3   4 5   6 7   8 9 ...
row 0       lane 0  1     2     3     0
row 1       lane 4  5     6     7     4        and rows 8 to 15 as rows 0 to 7
"""

import functools
from collections.abc import Sequence
from typing import Any

from pentad import lang as pl
from pentad.ir.instructions.matrix import MMA_ROWS
from pentad.ir.instructions.thread import WARP
from pentad.lang.array import row_from
from pentad.lang.fragments import Fragment
from pentad.lang.runs import has_runs
from pentad.lang.threads import load_aligned
from pentad.library.gemm.tiles import Corner
from pentad.library.operands import Ramp, Work, repeats

Pairs = list[tuple[int, int]]  # The row and column of some of a lane's pairs, counted from its first.


def pairs_in(start: int, stop: int) -> Pairs:
    """Those of `wgmma` in these columns, in the order of its sums."""
    return [(row, column) for column in range(start, stop, 8) for row in (0, 8)]


def apply(work: Work, sums: Sequence[pl.Value], corner: Corner, pairs: Pairs) -> list[Sequence[pl.Value]]:
    """Each output's values for the sums of these pairs, in a warp whose sums start at `corner`."""
    elements = zip(sums, *(read(x, corner, pairs) for x in work.inputs), strict=True)
    return list(zip(*(work.function(*element) for element in elements), strict=True))


def finish(total: Fragment, work: Work, corner: Corner) -> None:
    """Runs the epilogue on 16 rows at a time, to spare registers, and stores straight from them."""
    height, width = total.declared.shape
    strip = pl.fragment("accumulator", (MMA_ROWS, width), total.declared.dtype)
    count = MMA_ROWS * width // WARP
    pairs = [(row, column) for row in (0, 8) for column in range(0, width, 8)]
    for i in range(height // MMA_ROWS):
        batch, row, column = here = corner._replace(row=corner.row + i * MMA_ROWS)
        results = apply(work, total.values[i * count : (i + 1) * count], here, pairs)
        for output, values in zip(work.outputs, results, strict=True):
            Fragment(strip, tuple(values)).store(output, (*batch, row, column))


def read(x: Any, corner: Corner, pairs: Pairs) -> list[pl.Value]:
    """An input's elements for each of the pairs. Those outside an array are 0."""
    lane = pl.lane_id()
    batch, top, left = first = Corner(corner.batch, corner.row + lane // 4, corner.column + lane % 4 * 2)
    if isinstance(x, Ramp):
        return [x.at((*batch, top + row, left + column + i)) for row, column in pairs for i in (0, 1)]
    if not isinstance(x, pl.Array):
        return [x] * (2 * len(pairs))
    # An input that repeats along an axis, as a bias does, is read once for it.
    by_row, by_column = (not repeats(x, axis) for axis in (-2, -1))
    places = [(row * by_row, column * by_column) for row, column in pairs]
    row_at = functools.cache(lambda row: _row(x, first, row))
    loaded = {(row, column): _read_pair(x, *row_at(row), column) for row, column in dict.fromkeys(places)}
    return [value for place in places for value in loaded[place]]


def _row(x: pl.Array, first: Corner, row: int) -> tuple[pl.Array, pl.Value]:
    """From a lane's first column on, and how many elements lie there."""
    batch, top, left = first
    # With the lane's own part of the address in the pointer, the column is a constant in the instruction.
    line = row_from(x, (*batch, top + row, left))
    return line, pl.where(top + row < x.shape[-2], x.shape[-1] - left, 0)


def _read_pair(x: pl.Array, line: pl.Array, remaining: pl.Value, column: int) -> list[pl.Value]:
    if repeats(x, -1):
        return load_aligned(line, [0], 1, remaining > 0) * 2
    if has_runs(x, 2):
        return load_aligned(line, [column], 2, column < remaining)
    return [load_aligned(line, [i], 1, i < remaining)[0] for i in (column, column + 1)]
