"""The work of `short_rows` for rows that do not fit on the chip, or that do not lie along memory.

A program walks over its rows for the reductions, again for those that need an earlier one, and once more for the
results. Only the first walk waits for memory: the others find the rows in a cache.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import as_value, broadcast_to, elementwise
from pentad.ir.instructions.common import neutral
from pentad.ir.types import Shape, accumulator
from pentad.lang.reductions import reduce_with
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import store_window
from pentad.library.fused.maps import tile_corner, tile_grid
from pentad.library.operands import Fused, Work, positions, repeats
from pentad.library.sizes import covering, dividing
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target

Known = tuple[tuple[int, pl.Value], ...]  # The number and the result of each reduction done so far.
_MOST_STEPS = 64


def along(target: Target, work: Fused, length: int) -> Launch:
    """One row at a time. Where two for each multiprocessor would overflow a GPU's cache, each gets one program."""
    rows = math.prod(work.outputs[0].shape[:-1])
    if not target.has("ptx"):
        return walk_rows.bind(target, rows, work.argument(), length, (target.tile_elements // 4,))
    itemsize = sum(view.dtype.itemsize for view in work.inputs if view.in_memory and all(view.strides[-2:]))
    if itemsize <= 2:  # Then arithmetic is the limit, and only many programs keep that busy.
        return walk_rows.bind(target, rows, work.argument(), length, (4096,), threads=512)
    is_large = 2 * itemsize * length * target.units > target.far_bytes // 2
    programs, threads = (min(rows, target.units), 1024) if is_large else (rows, 512)
    return walk_rows.bind(target, programs, work.argument(), length, (16 * threads,), threads=threads)


def across(target: Target, work: Fused, length: int) -> Launch:
    """The rows are the columns of a tile, so that its loads lie along memory."""
    *outer, count, _ = work.outputs[0].shape
    width = dividing(count, 128, 16)
    while width > 16 and math.prod(outer) * pl.cdiv(count, width) < 2 * target.units:
        width //= 2
    budget = target.tile_elements * (4 if target.has("threads") else 1)
    tile = (covering(length, budget // width, 4), width)
    programs = math.prod(outer) * pl.cdiv(count, width)
    return walk_rows.bind(target, programs, work.map(lambda view: view.mT).argument(), length, tile, threads=256)


class _Asked(NamedTuple):
    """A reduction that the function calls for."""

    number: int
    combine: str
    tile: pl.Value

    @property
    def neutral(self) -> pl.Value:
        return as_value(neutral(self.combine, self.tile.dtype), accumulator(self.tile.dtype))


class _Walk(NamedTuple):
    """The rows run along the first axis of `tile`."""

    work: Work
    length: Any
    tile: Shape
    corner: list[pl.Value]

    @property
    def axis(self) -> int:
        return -len(self.tile)

    def at(self, start: Any) -> list[Any]:
        place = list(self.corner)
        place[self.axis] = as_value(start)
        return place

    def run(self, known: Known, start: Any, ragged: bool) -> tuple[Any, list[_Asked]]:
        """The function's results on one tile, and the reductions that can be done next. The rest is dead code."""
        numbers, asked, unknown = itertools.count(), list[_Asked](), set[pl.Value]()

        def reduce_row(combine: str, tile: pl.Value) -> pl.Value:
            if (number := next(numbers)) in dict(known):
                return dict(known)[number]
            if not _depends(tile, unknown):
                asked.append(_Asked(number, combine, tile))
            unknown.add(stand_in := reduce_with(combine, broadcast_to(tile, self.tile), 0, keepdims=True))
            return stand_in

        inputs = self.work.read(self.at(start), self.tile, (ragged, True)[: len(self.tile)])
        return self.work.function(reduce_row, *inputs), asked

    def store(self, known: Known, start: Any, ragged: bool, per_row: bool) -> None:
        shape = (1, *self.tile[1:]) if per_row else self.tile
        for output, tile in zip(self.work.outputs, self.run(known, start, ragged)[0], strict=True):
            if repeats(output, self.axis) == per_row:
                store_window(output, self.at(start), broadcast_to(tile, shape), (ragged, True)[: len(shape)])


def _depends(value: pl.Value, sources: set[pl.Value]) -> bool:
    pending, seen = [value], {value}
    while pending:
        producer = pending.pop().producer
        new = [x for x in (producer.operands if producer else ()) if x not in seen]
        seen.update(new)
        pending += new
    return not seen.isdisjoint(sources)


def _combined(asked: list[_Asked], totals: Sequence[pl.Value], tiles: Sequence[pl.Value]) -> tuple[pl.Value, ...]:
    return tuple(elementwise(each.combine, x, y.to(x.dtype)) for each, x, y in zip(asked, totals, tiles, strict=True))


@pl.function
def _reduced(walk: _Walk, known: Known) -> Known:
    """One walk. It takes the rows in stretches, so that no running sum has many terms."""
    step, asked = walk.tile[0], walk.run(known, 0, True)[1]
    results = tuple(broadcast_to(each.neutral, (1, *walk.tile[1:])) for each in asked)
    for first in range(0, walk.length, _MOST_STEPS * step):
        # The last tile comes first, and the loop over the others checks no bounds.
        last = min(first + (_MOST_STEPS - 1) * step, (walk.length - 1) // step * step)
        exists = broadcast_to(positions(walk.tile, 0, last) < walk.length, walk.tile)
        totals = tuple(pl.where(exists, x.tile.to(x.neutral.dtype), x.neutral) for x in walk.run(known, last, True)[1])
        for start in range(first, last, step):
            totals = _combined(asked, totals, [each.tile for each in walk.run(known, start, False)[1]])
        sums = [reduce_with(each.combine, x, 0, keepdims=True) for each, x in zip(asked, totals, strict=True)]
        results = _combined(asked, results, sums)
    return tuple((each.number, x.to(each.tile.dtype)) for each, x in zip(asked, results, strict=True))


def _all_reduced(walk: _Walk) -> Known:
    known: Known = ()
    while walk.run(known, 0, True)[1]:
        known += _reduced(walk, known)
    return known


@tile_template
def walk_rows(work: Work, length: int, TILE: pl.const) -> None:
    shape, whole = work.outputs[0].shape, (length - 1) // TILE[0] * TILE[0]
    starts = (*shape[: -len(TILE)], 1, *shape[len(shape) - len(TILE) + 1 :])
    for number in range(pl.program_id(0), math.prod(tile_grid(starts, TILE)), pl.num_programs(0)):
        walk = _Walk(work, length, TILE, tile_corner(number, starts, TILE))
        known = _all_reduced(walk)
        walk.store(known, 0, True, per_row=True)
        walk.store(known, whole, True, per_row=False)
        for start in range(0, whole, TILE[0]):
            walk.store(known, start, False, per_row=False)
