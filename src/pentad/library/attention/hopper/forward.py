"""The result. One thread has the copy engine bring queries, keys and values.

Two warpgroups each take 64 of a tile's queries. A warpgroup starts a step's q kᵀ together with the last step's p v, and
computes its exponentials while that one runs.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import Number, as_value, emit
from pentad.ir.instructions.thread import ALL_LANES
from pentad.lang import hopper
from pentad.lang.specialize import thread_template
from pentad.library.attention.hopper import products
from pentad.library.attention.hopper.channel import Channel
from pentad.library.attention.hopper.jobs import OWN, WARPS, Jobs
from pentad.library.attention.hopper.products import Masks, Values, row_of
from pentad.library.gemm.hopper.config import GROUP_WARPS, SLAB_ROWS, Config
from pentad.library.gemm.hopper.epilogue import Epilogue
from pentad.library.gemm.hopper.kernel import CONSUMER_REGISTERS, PRODUCER_REGISTERS
from pentad.library.gemm.tiles import Corner
from pentad.library.operands import Work


@thread_template
def hopper_attention(
    maps: Any, work: Work, output_maps: Any, logs: pl.Array, jobs: Jobs, scale: pl.Value, masks: Masks, SIZES: pl.const
) -> None:
    (config, depth, step), warp = SIZES, hopper.warp_id()
    epilogue = Epilogue.allocate(work, output_maps, warp, config)
    shapes = (1, OWN, depth), (config.stages, step, depth), (config.stages, step, config.columns)
    q, k, v = (Channel.allocate(pieces, *shape) for pieces, shape in zip(maps, shapes, strict=True))
    if pl.thread_idx.x == 0:
        for channel in (q, k, v):
            channel.initialize()
        hopper.fence_async()
    pl.sync_threads()
    if warp >= WARPS:
        hopper.release_registers(PRODUCER_REGISTERS)
        if warp == WARPS and hopper.elect():
            _produce(q, k, v, jobs, step)
    else:
        hopper.claim_registers(CONSUMER_REGISTERS)
        _Consumer(q, k, v, jobs, step, scale, masks, warp, config).run(epilogue, logs)


@pl.function
def _produce(q: Channel, k: Channel, v: Channel, jobs: Jobs, step: int) -> None:
    """Keys come from the last to the first, so that only the first steps need a mask."""
    tiles = steps = 0
    for job in range(*jobs.share()):
        batch, own = jobs.tiles_of(job)
        for tile in range(*own):
            last = jobs.key_steps(tile, step)[1] - 1
            k.fill(steps, batch, last * step)
            q.fill(tiles, batch, tile * OWN)
            for j in range(last, 0, -1):
                k.fill(steps + 1, batch, (j - 1) * step)
                v.fill(steps, batch, j * step)
                steps += 1
            v.fill(steps, batch, 0)
            tiles, steps = tiles + 1, steps + 1


class Rows(NamedTuple):
    """The softmax so far, of a lane's two rows."""

    largest: Values  # Before scaling.
    totals: Values  # Of this lane's own weights.


def _of_row(values: Values, row: int) -> list[pl.Value]:
    return [x for s, x in enumerate(values) if row_of(s) == row]


def _across_row(combine: Callable[[pl.Value, pl.Value], pl.Value], x: pl.Value) -> pl.Value:
    for distance in (1, 2):
        x = combine(x, pl.shfl_xor_sync(ALL_LANES, x, distance))
    return x


def _tree(combine: Callable[[pl.Value, pl.Value], pl.Value], values: Values) -> pl.Value:
    """In four chains, whose steps can overlap."""
    return functools.reduce(combine, [functools.reduce(combine, values[i::4]) for i in range(4)])


@dataclass(frozen=True)
class _Consumer:
    q: Channel
    k: Channel
    v: Channel
    jobs: Jobs
    step: int
    scale: pl.Value
    masks: Masks
    warp: pl.Value
    config: Config

    @pl.function
    def run(self, epilogue: Epilogue, logs: pl.Array) -> None:
        tiles = steps = 0
        for job in range(*self.jobs.share()):
            batch, own = self.jobs.tiles_of(job)
            for tile in range(*own):
                queries, top = self.q.take(tiles), tile * OWN + self.warp * SLAB_ROWS
                whole, count = self.jobs.key_steps(tile, self.step)
                scores = hopper.wgmma_wait(0, self.start_scores(queries, steps))
                self.k.release(steps)
                blank = Rows([as_value(-math.inf, pl.float32)] * 2, [as_value(0, pl.float32)] * 2)
                weights, _, rows = self.softmax(scores, blank, Corner(batch, top, (count - 1) * self.step), True)
                zeros = [as_value(0, pl.float32)] * (self.config.columns // 2)
                state = products.narrowed(weights, self.v.boxes), zeros, rows
                for j in range(count - 2, whole - 1, -1):
                    state = self.advance(queries, steps, *state, Corner(batch, top, j * self.step), True)
                    steps += 1
                for j in range(pl.minimum(whole, count - 1) - 1, -1, -1):
                    state = self.advance(queries, steps, *state, Corner(batch, top, j * self.step), False)
                    steps += 1
                self.q.release(tiles)
                sums = self.finish_values(steps, self.start_values(steps, state[0], state[1]), state[1])
                self.finish(sums, state[2], epilogue, logs, Corner(batch, top, as_value(0)))
                tiles, steps = tiles + 1, steps + 1
        hopper.tma_wait(pending=0)

    def advance(
        self,
        queries: pl.Array,
        steps: Number,
        weights: Sequence[Values],
        sums: Values,
        rows: Rows,
        corner: Corner,
        at_edge: bool,
    ) -> Any:
        """Mixes the values by the last step's weights, and gives the next weights, the sums and the rows."""
        scores = self.start_scores(queries, steps + 1)
        started = self.start_values(steps, weights, sums)
        scores = hopper.wgmma_wait(1, scores)
        self.k.release(steps + 1)
        following, rescale, rows = self.softmax(scores, rows, corner, at_edge)
        sums = self.finish_values(steps, started, sums)
        return products.narrowed(following, self.v.boxes), [x * rescale[row_of(s)] for s, x in enumerate(sums)], rows

    def start_scores(self, queries: pl.Array, count: Number) -> Values:
        return products.start_scores(queries, self.warp // GROUP_WARPS, self.k.take(count), self.config.terms)

    def start_values(self, count: Number, weights: Sequence[Values], sums: Values) -> Values:
        return products.start_mixing(
            weights, self.v.take(count), () if self.config.promotes else sums, self.config.terms
        )

    def finish_values(self, count: Number, started: Values, old: Values) -> Values:
        """The Tensor Core truncates as it accumulates, so the steps of a product of pieces are added here."""
        sums = hopper.wgmma_wait(0, started)
        self.v.release(count)
        return [x + y for x, y in zip(old, sums, strict=True)] if self.config.promotes else sums

    @property
    def late_scale(self) -> Any:
        """Scaling after the largest score is taken off costs nothing. But a mask is added to scaled scores."""
        return 1.0 if self.masks.adds else self.scale

    def exp(self, excess: pl.Value) -> pl.Value:
        if self.config.promotes:
            return pl.exp(excess * self.late_scale)
        return emit("rough_exp2", excess * (self.late_scale * math.log2(math.e)))

    def softmax(self, scores: Values, old: Rows, corner: Corner, at_edge: bool) -> tuple[Values, Values, Rows]:
        """The weights, the factor by which each row's earlier sums shrink, and the rows after this step."""
        scores = self.masks.applied([x * self.scale for x in scores] if self.masks.adds else scores, corner)
        scores = products.of_keys_seen(scores, self.jobs, corner) if at_edge else scores
        largest = [
            pl.maximum(old.largest[r], _across_row(pl.maximum, _tree(pl.maximum, _of_row(scores, r)))) for r in (0, 1)
        ]
        shifts = [pl.where(x == -math.inf, 0, x) for x in largest]
        weights = [self.exp(x - shifts[row_of(s)]) for s, x in enumerate(scores)]
        rescale = [self.exp(old.largest[r] - shifts[r]) for r in (0, 1)]
        totals = [pl.fma(old.totals[r], rescale[r], _tree(operator.add, _of_row(weights, r))) for r in (0, 1)]
        return self.masks.dropping(len(weights), corner)(weights), rescale, Rows(largest, totals)

    @pl.function
    def finish(self, sums: Values, rows: Rows, epilogue: Epilogue, logs: pl.Array, corner: Corner) -> None:
        totals = [_across_row(operator.add, total) for total in rows.totals]
        lane = pl.lane_id()
        inverses = [pl.where(total == 0, 0, 1 / total) for total in totals]
        epilogue.finish([[x * inverses[row_of(s)] for s, x in enumerate(sums)]], [corner])
        # A row's four lanes share out the two numbers of their two rows.
        largest, total = (pl.where(lane & 2 == 0, *pair) for pair in (rows.largest, totals))
        row = corner.row + lane // 4 + (lane & 2) * 4
        if row < logs.shape[-2]:
            logs[*corner.batch, row, lane & 1] = pl.where(lane & 1 == 0, largest * self.late_scale, pl.log(total))
