"""One kernel for either kind of gradient. `attention/backward.py` has the formulas, in which the two mirror each other.

                       own rows          steps through       gives
    by queries         queries, g        keys, values        d × keys
    by keys            keys, values      queries, g          dᵀ × queries, and pᵀ × g

The first of each pair make the scores, and the second the weights' gradients. Two warpgroups each take 64 own rows, and
one runs its products while the other computes exponentials.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pentad import lang as pl
from pentad.ir.builder import Number, as_value
from pentad.ir.instructions.thread import WARP
from pentad.lang import hopper
from pentad.lang.specialize import thread_template
from pentad.lang.threads import load_aligned
from pentad.library.attention.hopper import products
from pentad.library.attention.hopper.channel import Channel, Pieces
from pentad.library.attention.hopper.jobs import OWN, WARPS, Jobs
from pentad.library.attention.hopper.products import Masks, Values
from pentad.library.attention.scores import weight
from pentad.library.gemm.hopper.config import BOX, GROUP_WARPS, SLAB_ROWS, Config
from pentad.library.gemm.hopper.epilogue import Epilogue, OutputMap
from pentad.library.gemm.hopper.kernel import CONSUMER_REGISTERS, PRODUCER_REGISTERS
from pentad.library.gemm.tiles import Corner
from pentad.library.operands import Work

_STEP = BOX


@thread_template
def hopper_attention_gradient(
    own: tuple[Pieces, ...],
    moving: tuple[Pieces, ...],
    stores: tuple[tuple[Work, tuple[OutputMap | None]], ...],
    logs: pl.Array,
    overlaps: pl.Array,
    jobs: Jobs,
    scale: pl.Value,
    masks: Masks,
    SIZES: pl.const,
) -> None:
    (config, heads, own_stages), warp = SIZES, hopper.warp_id()
    slabs = Epilogue.allocate(stores[0][0], stores[0][1], warp, config).slabs  # The gradients take turns in them.
    epilogues = [
        Epilogue(work, maps, slabs, replace(config, columns=head))
        for (work, maps), head in zip(stores, heads, strict=False)
    ]
    block = _Block(
        tuple(Channel.allocate(x, own_stages, OWN, head) for x, head in zip(own, heads, strict=True)),
        tuple(Channel.allocate(x, config.stages, _STEP, head) for x, head in zip(moving, heads, strict=True)),
        _Numbers.allocate(logs, overlaps, config.stages, config.promotes or masks.adds),
        jobs,
        scale,
        masks,
        warp,
        config,
        by_keys=len(stores) == 2,
    )
    if pl.thread_idx.x == 0:
        for channel in (*block.own, *block.moving):
            channel.initialize()
        block.numbers.full.initialize(arrivals=_STEP)
        hopper.fence_async()
    pl.sync_threads()
    if warp >= WARPS:
        hopper.release_registers(PRODUCER_REGISTERS)
        if warp == WARPS:
            if hopper.elect():
                block.produce()
        elif block.by_keys and warp <= WARPS + _STEP // WARP:
            block.produce_numbers(pl.thread_idx.x - (WARPS + 1) * WARP)
    else:
        hopper.claim_registers(CONSUMER_REGISTERS)
        block.consume(epilogues)


def _fill(channels: Sequence[Channel], count: Number, batch: Sequence[Number], row: Number) -> None:
    for channel in channels:
        channel.fill(count, batch, row)


@dataclass(frozen=True)
class _Numbers:
    """A query's overlap, and what is taken from its scores. By keys, each step's come through shared memory."""

    logs: pl.Array
    overlaps: pl.Array
    staged: pl.Array  # Indexed by stage, kind of number, and query.
    full: hopper.Barriers

    @staticmethod
    def allocate(logs: pl.Array, overlaps: pl.Array, stages: int, apart: bool) -> "_Numbers":
        """The largest score and the log stay `apart` for float32, and where the first may hold a mask of -1e9."""
        staged = pl.shared((stages, 3 if apart else 2, _STEP), pl.float32)
        return _Numbers(logs, overlaps, staged, hopper.Barriers.allocate(stages))

    def read(self, batch: Sequence[Number], query: pl.Value) -> Values:
        """A query past the end, or one whose scores were all -inf, gets weights of 0."""
        row = (*batch, pl.minimum(query, self.logs.shape[-2] - 1))
        counts = (query < self.logs.shape[-2]) & (self.logs[*row, 0] != -math.inf)
        largest = pl.where(counts, self.logs[*row, 0], math.inf)
        log = pl.where(counts, self.logs[*row, 1], 0)
        return [self.overlaps[*row, 0], *([largest + log] if self.staged.shape[1] == 2 else [largest, log])]

    def by_row(self, batch: Sequence[Number], top: pl.Value) -> list[Values]:
        """For each of a lane's scores."""
        rows = [self.read(batch, top + pl.lane_id() // 4 + row) for row in (0, 8)]
        return [rows[products.row_of(s)] for s in range(_STEP // 2)]

    def by_column(self, stage: Number, parity: Number) -> list[Values]:
        self.full.wait(stage, parity)
        first, kinds = pl.lane_id() % 4 * 2, range(self.staged.shape[1])
        pairs = [[load_aligned(self.staged, (stage, n, first + i), 2) for n in kinds] for i in range(0, _STEP, 8)]
        return [[pair[s % 2] for pair in pairs[s // 4]] for s in range(_STEP // 2)]


@dataclass(frozen=True)
class _Block:
    own: tuple[Channel, ...]
    moving: tuple[Channel, ...]
    numbers: _Numbers
    jobs: Jobs
    scale: pl.Value
    masks: Masks
    warp: pl.Value
    config: Config
    by_keys: bool

    def steps(self, tile: Number) -> tuple[Any, Any, Any]:
        """The first, the first of the other kind, and the end. By keys the early ones need a mask, or else the late."""
        return self.jobs.query_steps(tile, _STEP) if self.by_keys else (0, *self.jobs.key_steps(tile, _STEP))

    @pl.function
    def produce(self) -> None:
        tiles = count = 0
        for job in range(*self.jobs.share()):
            batch, own = self.jobs.tiles_of(job)
            for tile in range(*own):
                _fill(self.own, tiles, batch, tile * OWN)
                for j in range(*self.steps(tile)[::2]):
                    _fill(self.moving, count, batch, j * _STEP)
                    count += 1
                tiles += 1

    @pl.function
    def produce_numbers(self, query: pl.Value) -> None:
        count = 0
        for job in range(*self.jobs.share()):
            batch, own = self.jobs.tiles_of(job)
            for tile in range(*own):
                for j in range(*self.steps(tile)[::2]):
                    numbers = self.numbers.read(batch, j * _STEP + query)
                    stage = self.moving[0].wait_until_empty(count)
                    for kind, number in enumerate(numbers):
                        self.numbers.staged[stage, kind, query] = number
                    self.numbers.full.arrive(stage)
                    count += 1

    @pl.function
    def consume(self, epilogues: Sequence[Epilogue]) -> None:
        tiles = count = 0
        for job in range(*self.jobs.share()):
            batch, own = self.jobs.tiles_of(job)
            for tile in range(*own):
                top = tile * OWN + self.warp * SLAB_ROWS
                first, middle, end = self.steps(tile)
                numbers = None if self.by_keys else self.numbers.by_row(batch, top)
                kept = [channel.take(tiles) for channel in self.own]
                sums: Any = [[as_value(0, pl.float32)] * (each.config.columns // 2) for each in epilogues]
                for j in range(first, middle):
                    sums = self.advance(kept, numbers, count, sums, Corner(batch, top, j * _STEP), self.by_keys)
                    count += 1
                for j in range(middle, end):
                    sums = self.advance(kept, numbers, count, sums, Corner(batch, top, j * _STEP), not self.by_keys)
                    count += 1
                self.finish(tiles, sums, epilogues, Corner(batch, top, as_value(0)))
                tiles += 1
        hopper.tma_wait(pending=0)

    def finish(self, tiles: Number, sums: Sequence[Values], epilogues: Sequence[Epilogue], corner: Corner) -> None:
        for channel in self.own:
            channel.release(tiles)
        for epilogue, values in zip(epilogues, [[x * self.scale for x in sums[0]], *sums[1:]], strict=True):
            epilogue.finish([values], [corner])

    def advance(
        self, kept: Sequence[pl.Array], numbers: Any, count: Number, sums: Any, corner: Corner, at_edge: bool
    ) -> list[Values]:
        stages = [channel.take(count) for channel in self.moving]
        terms = self.config.terms
        # In the forward pass's order, so that transposed scores have its bits.
        mirrored = tuple(term[::-1] for term in terms) if self.by_keys else terms
        scores, slopes = (
            products.start_scores(x, self.warp // GROUP_WARPS, y, mirrored) for x, y in zip(kept, stages, strict=True)
        )
        numbers = numbers or self.numbers.by_column(*self.moving[0].place(count))
        scores = self.masks.applied([x * self.scale for x in hopper.wgmma_wait(1, scores)], corner)
        if at_edge and self.by_keys:
            scores = products.of_later_queries(scores, corner)
        elif at_edge:
            scores = products.of_keys_seen(scores, self.jobs, corner)
        dtype = pl.float32 if self.config.promotes else stages[0].dtype
        excesses = (functools.reduce(operator.sub, y[1:], x) for x, y in zip(scores, numbers, strict=True))
        weights = [weight(excess, dtype) for excess in excesses]
        dropped = self.masks.dropping(len(scores), corner, self.by_keys)
        slopes = dropped(hopper.wgmma_wait(0, slopes))
        slopes = [p * (x - y[0]) for p, x, y in zip(weights, slopes, numbers, strict=True)]
        sums = self.mixed(list(zip((slopes, dropped(weights)), stages, sums, strict=False)))
        pl.sync_warp()  # Every lane has read the numbers.
        for channel in self.moving:
            channel.release(count)
        return sums

    def mixed(self, work: Sequence[tuple[Values, pl.Array, Values]]) -> list[Values]:
        """Each of the sums, with its stage's rows added by its weights."""
        terms, results = self.config.terms, list[Values]()
        if not self.config.promotes:
            packed = [(products.narrowed(weights, rows), rows, sums) for weights, rows, sums in work]
            started = [products.start_mixing(*each, terms) for each in packed]
            return [list(hopper.wgmma_wait(0, sums)) for sums in started]
        for weights, rows, sums in work:  # The Tensor Core truncates as it accumulates, so steps are added here.
            step = hopper.wgmma_wait(0, products.start_mixing(products.narrowed(weights, rows), rows, (), terms))
            results.append([x + y for x, y in zip(sums, step, strict=True)])
        return results
