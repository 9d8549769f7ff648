"""A block keeps a tile of queries, or of keys, and steps through the others.

The grid is persistent. Under a causal mask, a block's job is a late tile and an early one, so all jobs are equal.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import Number
from pentad.ir.instructions.hopper import WGMMA_ROWS
from pentad.lang.scalars import unravel
from pentad.library.attention.scores import Operands
from pentad.library.gemm.hopper.config import GROUP_WARPS
from pentad.library.gemm.problem import Guard
from pentad.runtime.target import Target
from pentad.runtime.view import View

OWN, WARPS = 2 * WGMMA_ROWS, 2 * GROUP_WARPS  # The rows of a tile, and the warps that share them.


class Jobs(NamedTuple):
    batch: tuple[Any, ...]
    tiles: Any  # In a head.
    each: Any  # The jobs of a head.
    others: Any  # The keys that a tile of queries steps through, or the other way round.
    causal: bool
    guard: Guard | None

    @staticmethod
    def of(target: Target, x: Operands, own: int, others: int, alarm: View | None) -> Jobs:
        tiles = pl.cdiv(own, OWN)
        each = pl.cdiv(tiles, 2) if x.causal and math.prod(x.batch) * tiles > target.units else tiles
        return Jobs(x.batch, tiles, each, others, x.causal, Guard(alarm, False) if alarm else None)

    def blocks(self, target: Target) -> int:
        return min(math.prod(self.batch) * self.each, target.units)

    def share(self) -> tuple[Any, Any, Any]:
        count = math.prod(self.batch) * self.each
        return pl.block_idx.x, pl.where(self.guard.passes(), count, 0) if self.guard else count, pl.grid_dim.x

    def tiles_of(self, job: Number) -> tuple[list[pl.Value], tuple[Any, Any, Any]]:
        """Its head, and the range of its one or two tiles, from the later."""
        *batch, early = unravel(job, (*self.batch, self.each))
        late = self.tiles - 1 - early
        has_two = (self.each < self.tiles) & (early < late)
        return batch, (late, pl.where(has_two, early, late) - 1, pl.where(has_two, early - late, -1))

    def key_steps(self, tile: Number, step: int) -> tuple[Any, Any]:
        """How many steps of keys all of a tile's queries see, and how many any does."""
        ends = (pl.minimum(self.others, tile * OWN + n) if self.causal else self.others for n in (1, OWN))
        return next(ends) // step, pl.cdiv(next(ends), step)

    def query_steps(self, tile: Number, step: int) -> tuple[Any, Any, Any]:
        """The first step of queries that sees any of a tile's keys, the first that sees all, and the end."""
        end = pl.cdiv(self.others, step)
        first, whole = (pl.minimum((tile + n) * (OWN // step), end) if self.causal else 0 for n in (0, 1))
        return first, whole, end
