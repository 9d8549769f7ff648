"""The kernel. All threads copy factors into a ring of stages, and each warp multiplies its part of the block's tile.

    step s:   wait for stage s   barrier   start to copy stage s - 1 anew   multiply stage s

The one barrier says both that everybody's copies have landed, and that everybody is done with the stage before.
Copies fill what lies outside an array with zeros, so ragged edges need no code.
"""

from dataclasses import dataclass

from pentad import lang as pl
from pentad.ir.builder import Number
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import float32
from pentad.lang.scalars import unravel
from pentad.lang.specialize import thread_template
from pentad.library.gemm import sums
from pentad.library.gemm.ampere.config import RUN, SLICE, Config
from pentad.library.gemm.tiles import Corner, Tiles
from pentad.library.operands import Work, has_stride


@dataclass(frozen=True)
class Factor:
    """A block's rows of `a`, or of the transpose of `b`, on their way through shared memory."""

    source: pl.Array  # Its second axis is k.
    top: pl.Value
    rows: int
    ring: pl.Array  # Each stage lies as the source does, so that runs stay runs.
    config: Config

    @staticmethod
    def allocate(source: pl.Array, top: pl.Value, rows: int, config: Config) -> "Factor":
        lines, length = (rows, config.depth) if has_stride(source, -1, 1) else (config.depth, rows)
        return Factor(source, top, rows, pl.shared((config.stages, lines, length + RUN), source.dtype), config)

    @property
    def k_major(self) -> bool:
        return has_stride(self.source, -1, 1)

    def stage(self, number: Number) -> pl.Array:
        return self.ring[number] if self.k_major else self.ring[number].mT

    @pl.function
    def fetch(self, step: Number, stage: Number) -> None:
        """Starts to copy. Neighbouring threads take neighbouring runs."""
        k = step * self.config.depth
        lines = self.ring.shape[1]
        runs = self.ring.shape[2] // RUN - 1
        source, top, left = (self.source, self.top, k) if self.k_major else (self.source.mT, k, self.top)
        for first in pl.static_range(0, lines * runs, self.config.threads):
            line, run = unravel(first + pl.thread_idx.x, (None, runs))
            if first + self.config.threads <= lines * runs or line < lines:
                pl.memcpy_async(self.ring, (stage, line, run * RUN), source, (top + line, left + run * RUN), RUN)


@thread_template
def ampere_gemm(a: pl.Array, b: pl.Array, work: Work, tiles: Tiles, CONFIG: pl.const) -> None:
    (height, width), ahead = CONFIG.part, CONFIG.stages - 1
    batch, top, left = tiles.corner(pl.block_idx.x, CONFIG)
    of_a = Factor.allocate(a[tuple(batch)], top, CONFIG.rows, CONFIG)
    of_b = Factor.allocate(b[tuple(batch)], left, CONFIG.columns, CONFIG)
    down, across = unravel(pl.thread_idx.x // WARP, CONFIG.warps)
    row, column = down * height, across * width

    for step in range(ahead):
        _fetch(of_a, of_b, step, step, tiles)
    total = pl.fragment("accumulator", (height, width), float32).fill(0)
    stage: Number = 0
    free: Number = ahead
    for step in range(tiles.steps):
        if not ahead:  # A single stage is filled and read in turns.
            pl.sync_threads()
            _fetch(of_a, of_b, step, 0, tiles)
        pl.pipeline_wait_prior(max(ahead - 1, 0))
        pl.sync_threads()
        if ahead:
            _fetch(of_a, of_b, step + ahead, free, tiles)
        for k in pl.static_range(0, CONFIG.depth, SLICE):
            x = pl.fragment("a", (height, SLICE), a.dtype).load(of_a.stage(stage), (row, k))
            y = pl.fragment("b", (SLICE, width), a.dtype).load(of_b.stage(stage).mT, (k, column))
            total = pl.mma_sync(x, y, total)
        stage, free = pl.where(stage == ahead, 0, stage + 1), stage
    sums.finish(total, work, Corner(batch, top + row, left + column))


@pl.function
def _fetch(of_a: Factor, of_b: Factor, step: Number, stage: Number, tiles: Tiles) -> None:
    if step < tiles.steps:
        of_a.fetch(step, stage)
        of_b.fetch(step, stage)
    pl.pipeline_commit()  # Even an empty group, so that a wait can count back to its own.
