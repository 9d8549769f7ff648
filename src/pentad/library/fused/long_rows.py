"""The work of `short_rows` for rows that do not fit on the chip, or that do not lie along memory.

A program walks over its rows once for each reduction, and once more for the results. Only the first walk waits for
memory: the others find the rows in a cache.
"""

import math
import os
from typing import Any

from pentad import lang as pl
from pentad.ir.builder import as_value, broadcast_to, elementwise
from pentad.ir.types import Shape, accumulator
from pentad.lang.reductions import reduce_with
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import store_window
from pentad.library.fused.maps import tile_corner
from pentad.library.fused.reductions import neutral
from pentad.library.operands import Fused, Work, positions, repeats
from pentad.library.sizes import covering, dividing
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target


def along(target: Target, work: Fused, length: int) -> Launch:
    """One row to a program. Large blocks leave few rows under way at a time, which a GPU's caches can hold."""
    width = int(os.environ.get("LW", 8192)) if target.has("ptx") else target.tile_elements // 4
    threads = int(os.environ.get("LT", 1024)) if target.has("ptx") else 128
    programs = math.prod(work.outputs[0].shape[:-1])
    return walk_rows.bind(target, programs, work.argument(), length, (width,), threads=threads)


def across(target: Target, work: Fused, length: int) -> Launch:
    """The rows are the columns of a tile, so that its loads lie along memory."""
    *outer, count, _ = work.outputs[0].shape
    width = dividing(count, int(os.environ.get("AW", 64)), 16)
    while width > 16 and math.prod(outer) * pl.cdiv(count, width) < 2 * target.units:
        width //= 2
    budget = target.tile_elements * (int(os.environ.get("AB", 4)) if target.has("threads") else 1)
    tile, programs = (covering(length, budget // width, 4), width), math.prod(outer) * pl.cdiv(count, width)
    return walk_rows.bind(target, programs, work.map(lambda view: view.mT).argument(), length, tile, threads=256)


class _Walk:
    """The rows run along the first axis of `tile`. `known` has the results of the reductions done so far."""

    def __init__(self, work: Work, length: Any, tile: Shape) -> None:
        self.work, self.length, self.tile, self.axis = work, length, tile, -len(tile)
        shape = list(work.outputs[0].shape)
        shape[self.axis] = 1
        self.corner = tile_corner(pl.program_id(0), tuple(shape), tile)

    def at(self, start: Any) -> list[Any]:
        place = list(self.corner)
        place[self.axis] = as_value(start)
        return place

    def run(self, known: tuple[pl.Value, ...], start: Any, ragged: bool) -> tuple[Any, list[tuple[str, pl.Value]]]:
        """The function's results on one tile, and what it asked to reduce. What a walk does not use is dead code."""
        asked: list[tuple[str, pl.Value]] = []

        def reduce_row(combine: str, tile: pl.Value) -> pl.Value:
            asked.append((combine, tile))
            return known[len(asked) - 1] if len(asked) <= len(known) else pl.zeros((1, *self.tile[1:]), tile.dtype)

        inputs = self.work.read(self.at(start), self.tile, (ragged, True)[: len(self.tile)])
        return self.work.function(reduce_row, *inputs), asked

    def store(self, known: tuple[pl.Value, ...], start: Any, ragged: bool, per_row: bool) -> None:
        shape = (1, *self.tile[1:]) if per_row else self.tile
        for output, tile in zip(self.work.outputs, self.run(known, start, ragged)[0], strict=True):
            if repeats(output, self.axis) == per_row:
                store_window(output, self.at(start), broadcast_to(tile, shape), (ragged, True)[: len(shape)])


@pl.function
def _reduced(walk: _Walk, known: tuple[pl.Value, ...], whole: Any) -> pl.Value:
    """The next reduction. The rows' ragged end comes first, and the loop over whole tiles checks no bounds."""
    combine, last = walk.run(known, whole, True)[1][len(known)]
    dtype = accumulator(last.dtype)
    exists = positions(walk.tile, 0, whole) < walk.length
    totals = broadcast_to(pl.where(exists, last.to(dtype), as_value(neutral(combine, last.dtype), dtype)), walk.tile)
    for start in range(0, whole, walk.tile[0]):
        totals = elementwise(combine, totals, walk.run(known, start, False)[1][len(known)][1].to(dtype))
    return reduce_with(combine, totals, 0, keepdims=True).to(last.dtype)


@tile_template
def walk_rows(work: Work, length: int, TILE: pl.const) -> None:
    walk, whole = _Walk(work, length, TILE), length // TILE[0] * TILE[0]
    known: tuple[pl.Value, ...] = ()
    for _ in pl.static_range(len(walk.run((), 0, True)[1])):
        known = (*known, _reduced(walk, known, whole))
    walk.store(known, 0, True, per_row=True)
    walk.store(known, whole, True, per_row=False)
    for start in range(0, whole, TILE[0]):
        walk.store(known, start, False, per_row=False)
