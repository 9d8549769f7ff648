"""The forward pass on Hopper, after FlashAttention-3 (Shah et al., 2024). It takes 16-bit floats and no mask.

One thread has the copy engine bring queries, keys and values. Two warpgroups each take 64 of a tile's queries. A
warpgroup starts a step's q kᵀ together with the last step's p v, and computes its exponentials while that one runs.

The grid is persistent. Under a causal mask, a block's job is a late tile and an early one, so all jobs are equal.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import Number, as_value, emit
from pentad.ir.instructions.hopper import WGMMA_DEPTH, WGMMA_ROWS
from pentad.ir.instructions.thread import ALL_LANES, WARP
from pentad.lang import hopper
from pentad.lang.scalars import unravel
from pentad.lang.specialize import thread_template
from pentad.library.attention.scores import Operands
from pentad.library.gemm.hopper import factors
from pentad.library.gemm.hopper.config import BOX, BOX_BYTES, GROUP_WARPS, SLAB_ROWS, Config
from pentad.library.gemm.hopper.epilogue import Epilogue, output_map
from pentad.library.gemm.hopper.kernel import CONSUMER_REGISTERS, PRODUCER_REGISTERS
from pentad.library.gemm.tiles import Corner
from pentad.library.operands import Fused, Work
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

QUERIES, _STAGES, _WARPS = 2 * WGMMA_ROWS, 2, 2 * GROUP_WARPS
Values = Sequence[pl.Value]


def suits(target: Target, x: Operands) -> bool:
    by_rows = all(view.strides[-1] == 1 and view.strides[-2] != 1 for view in (x.q, x.k, x.v))
    is_plain = x.q.dtype.is_half and x.mask is None and x.kept is None and x.scale.value > 0 and len(x.batch) <= 3
    return target.has("wgmma") and by_rows and is_plain and x.queries > WGMMA_ROWS


def attend(target: Target, x: Operands, out: View, logs: View) -> list[Launch]:
    maps, copies = zip(*(factors.prepare(target, view) for view in (x.q, x.k, x.v)), strict=True)
    depth, width = (pl.cdiv(view.shape[-1], BOX) * BOX for view in (x.q, x.v))
    tiles = pl.cdiv(x.queries, QUERIES)
    folds = x.causal and math.prod(x.batch) * tiles > target.units
    jobs = Jobs(x.batch, tiles, pl.cdiv(tiles, 2) if folds else tiles, x.keys, x.causal)
    config = Config(QUERIES, width, 1, 1, _STAGES, slabs=2)
    sizes = config, depth, 128 if max(depth, width) <= 128 else 64
    arguments = maps, Fused.store(out).argument(), (output_map(out),), logs, jobs, x.scale, sizes
    blocks = min(math.prod(x.batch) * jobs.each, target.units)
    return [*itertools.chain(*copies), hopper_attention.bind(target, blocks, *arguments, threads=config.threads)]


class Jobs(NamedTuple):
    batch: tuple[Any, ...]
    tiles: Any  # Of queries, in a head.
    each: Any  # The jobs of a head.
    keys: Any
    causal: bool

    def share(self) -> tuple[Any, Any, Any]:
        return pl.block_idx.x, math.prod(self.batch) * self.each, pl.grid_dim.x

    def tiles_of(self, job: Number) -> tuple[list[pl.Value], tuple[Any, Any, Any]]:
        """Its head, and the range of its one or two tiles, from the later."""
        *batch, early = unravel(job, (*self.batch, self.each))
        late = self.tiles - 1 - early
        has_two = (self.each < self.tiles) & (early < late)
        return batch, (late, pl.where(has_two, early, late) - 1, pl.where(has_two, early - late, -1))

    def steps(self, tile: Number, step: int) -> tuple[Any, Any]:
        """How many steps of keys all of a tile's queries see, and how many any does."""
        ends = (pl.minimum(self.keys, tile * QUERIES + n) if self.causal else self.keys for n in (1, QUERIES))
        return next(ends) // step, pl.cdiv(next(ends), step)


@dataclass(frozen=True)
class Channel:
    """Stages that one factor passes through. Both sides count the tiles that have passed."""

    factor: factors.Factor
    boxes: pl.Array  # Indexed by stage, by panel of 64 columns, by box down the panel, and by the box's two axes.
    full: hopper.Barriers
    empty: hopper.Barriers

    @staticmethod
    def allocate(factor: factors.Factor, stages: int, rows: int, columns: int) -> "Channel":
        boxes = hopper.swizzled_shared((stages, columns // BOX, rows // BOX, BOX, BOX), factor.tensor.dtype)
        return Channel(factor, boxes, hopper.Barriers.allocate(stages), hopper.Barriers.allocate(stages))

    def _place(self, count: Any) -> tuple[Any, Any]:
        return count % self.boxes.shape[0], count // self.boxes.shape[0] % 2

    def fill(self, count: Number, batch: Sequence[Number], row: Number) -> None:
        (stage, parity), (_, panels, down, *_) = self._place(count), self.boxes.shape
        self.empty.wait(stage, parity ^ 1)
        self.full.arrive(stage, expect=panels * down * BOX_BYTES)
        for panel, i in itertools.product(range(panels), range(down)):
            corner = self.factor.corner(batch, row + i * BOX, panel * BOX)
            hopper.tma_load(self.factor.tensor, corner, self.boxes[stage, panel, i], self.full.address(stage))

    def take(self, count: Number) -> pl.Array:
        self.full.wait(*(place := self._place(count)))
        return self.boxes[place[0]]

    @pl.function
    def release(self, count: Number) -> None:
        if pl.lane_id() == 0:
            self.empty.arrive(self._place(count)[0])


@thread_template
def hopper_attention(
    maps: Any, work: Work, output_maps: Any, logs: pl.Array, jobs: Jobs, scale: pl.Value, SIZES: pl.const
) -> None:
    (config, depth, step), warp = SIZES, pl.shfl_sync(ALL_LANES, pl.thread_idx.x // WARP, 0)
    epilogue = Epilogue.allocate(work, output_maps, warp, config)
    shapes = (1, QUERIES, depth), (_STAGES, step, depth), (_STAGES, step, config.columns)
    q, k, v = (Channel.allocate(factor, *shape) for factor, shape in zip(maps, shapes, strict=True))
    if pl.thread_idx.x == 0:
        for channel in (q, k, v):
            channel.full.initialize(arrivals=1)
            channel.empty.initialize(arrivals=_WARPS)
        hopper.fence_async()
    pl.sync_threads()
    if warp >= _WARPS:
        hopper.release_registers(PRODUCER_REGISTERS)
        if warp == _WARPS and hopper.elect():
            _produce(q, k, v, jobs, step)
    else:
        hopper.claim_registers(CONSUMER_REGISTERS)
        _Consumer(q, k, v, jobs, step, scale, warp).run(epilogue, logs)


@pl.function
def _produce(q: Channel, k: Channel, v: Channel, jobs: Jobs, step: int) -> None:
    """Keys come from the last to the first, so that only the first steps need a mask."""
    tiles = steps = 0
    for job in range(*jobs.share()):
        batch, own = jobs.tiles_of(job)
        for tile in range(*own):
            last = jobs.steps(tile, step)[1] - 1
            k.fill(steps, batch, last * step)
            q.fill(tiles, batch, tile * QUERIES)
            for j in range(last, 0, -1):
                k.fill(steps + 1, batch, (j - 1) * step)
                v.fill(steps, batch, j * step)
                steps += 1
            v.fill(steps, batch, 0)
            tiles, steps = tiles + 1, steps + 1


class Rows(NamedTuple):
    """The softmax so far, of a lane's two rows. Sum number s lies in row s // 2 % 2."""

    largest: Any  # Before scaling.
    totals: Any  # Of this lane's own weights.


def _of_row(values: Values, row: int) -> list[pl.Value]:
    return [x for s, x in enumerate(values) if s // 2 % 2 == row]


def _across_row(combine: Any, x: pl.Value) -> pl.Value:
    for distance in (1, 2):
        x = combine(x, pl.shfl_xor_sync(ALL_LANES, x, distance))
    return x


def _tree(combine: Any, values: Values) -> pl.Value:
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
    warp: pl.Value

    @pl.function
    def run(self, epilogue: Epilogue, logs: pl.Array) -> None:
        tiles = steps = 0
        for job in range(*self.jobs.share()):
            batch, own = self.jobs.tiles_of(job)
            for tile in range(*own):
                queries, top = self.q.take(tiles), tile * QUERIES + self.warp * SLAB_ROWS
                whole, count = self.jobs.steps(tile, self.step)
                scores = hopper.wgmma_wait(0, self.start_scores(queries, steps))
                self.k.release(steps)
                blank = Rows([as_value(-math.inf, pl.float32)] * 2, [as_value(0, pl.float32)] * 2)
                weights, _, rows = self.softmax(self.masked(scores, top, count - 1), blank)
                state = self.narrowed(weights), [as_value(0, pl.float32)] * (epilogue.config.columns // 2), rows
                for j in range(count - 2, whole - 1, -1):
                    state, steps = self.advance(queries, steps, *state, (top, j)), steps + 1
                for _ in range(pl.minimum(whole, count - 1)):
                    state, steps = self.advance(queries, steps, *state, None), steps + 1
                self.q.release(tiles)
                sums = hopper.wgmma_wait(0, self.start_values(steps, state[0], state[1]))
                self.v.release(steps)
                self.finish(sums, state[2], epilogue, logs, Corner(batch, top, as_value(0)))
                tiles, steps = tiles + 1, steps + 1
        hopper.tma_wait(pending=0)

    def advance(self, queries: pl.Array, steps: Any, weights: Values, sums: Values, rows: Rows, edge: Any) -> Any:
        scores = self.start_scores(queries, steps + 1)
        sums = self.start_values(steps, weights, sums)
        scores = hopper.wgmma_wait(1, scores)
        self.k.release(steps + 1)
        weights, rescale, rows = self.softmax(self.masked(scores, *edge) if edge else scores, rows)
        sums = hopper.wgmma_wait(0, sums)
        self.v.release(steps)
        return self.narrowed(weights), [x * rescale[s // 2 % 2] for s, x in enumerate(sums)], rows

    def start_scores(self, queries: pl.Array, count: Number) -> Values:
        keys, sums = self.k.take(count), list[pl.Value]()
        hopper.wgmma_fence()
        for panel, i in itertools.product(range(keys.shape[0]), range(BOX // WGMMA_DEPTH)):
            left, right = (
                self.q.factor.slice(queries[panel, self.warp // GROUP_WARPS], i),
                self.k.factor.slice(keys[panel, 0], i),
            )
            sums = list(hopper.wgmma(left, right, sums, self.step, (True, True), panel=0))
        hopper.wgmma_commit()
        return sums

    def start_values(self, count: Number, weights: Values, sums: Values) -> Values:
        values = self.v.take(count)
        weights = [(x >> shift).to(pl.uint16).to(values.dtype, bitcast=True) for x in weights for shift in (0, 16)]
        hopper.wgmma_fence()
        for k in range(0, self.step, WGMMA_DEPTH):
            own, right = weights[k // 2 : (k + WGMMA_DEPTH) // 2], values[0, k // BOX, k % BOX]
            sums = hopper.wgmma_registers(own, right, sums, values.shape[0] * BOX, False, self.step * BOX)
        hopper.wgmma_commit()
        return sums

    def masked(self, scores: Values, top: pl.Value, j: Any) -> Values:
        """Column 8 (s // 4) + s % 2, counted from the lane's first, holds score number s."""
        lane, jobs = pl.lane_id(), self.jobs
        last = [pl.minimum(top + lane // 4 + row, jobs.keys - 1) if jobs.causal else jobs.keys - 1 for row in (0, 8)]
        room = [key - j * self.step - lane % 4 * 2 for key in last]
        return [pl.where(s // 4 * 8 + s % 2 <= room[s // 2 % 2], x, -math.inf) for s, x in enumerate(scores)]

    def softmax(self, scores: Values, old: Rows) -> tuple[Values, Values, Rows]:
        """The weights, the factor by which each row's earlier sums shrink, and the rows after this step."""
        largest = [
            pl.maximum(old.largest[r], _across_row(pl.maximum, _tree(pl.maximum, _of_row(scores, r)))) for r in (0, 1)
        ]
        shifts, factor = [pl.where(x == -math.inf, 0, x) for x in largest], self.scale * math.log2(math.e)
        weights = [emit("rough_exp2", (x - shifts[s // 2 % 2]) * factor) for s, x in enumerate(scores)]
        rescale = [emit("rough_exp2", (old.largest[r] - shifts[r]) * factor) for r in (0, 1)]
        totals = [pl.fma(old.totals[r], rescale[r], _tree(operator.add, _of_row(weights, r))) for r in (0, 1)]
        return weights, rescale, Rows(largest, totals)

    def narrowed(self, weights: Values) -> Values:
        """Two to a register. Packed any later, they would come between the products, and hold each one up."""
        dtype = self.v.boxes.dtype

        def pack(*pair: pl.Value) -> pl.Value:
            low, high = (x.to(dtype).to(pl.uint16, bitcast=True).to(pl.uint32) for x in pair)
            return low | high << 16

        text = f"cvt.rn.{'f16x2' if dtype is pl.float16 else 'bf16x2'}.f32 %0, %2, %1;"
        return [pl.inline_ptx(text, weights[i : i + 2], pl.uint32, pack) for i in range(0, len(weights), 2)]

    @pl.function
    def finish(self, sums: Values, rows: Rows, epilogue: Epilogue, logs: pl.Array, corner: Corner) -> None:
        totals, lane = [_across_row(operator.add, total) for total in rows.totals], pl.lane_id()
        inverses = [pl.where(total == 0, 0, 1 / total) for total in totals]
        epilogue.finish([[x * inverses[s // 2 % 2] for s, x in enumerate(sums)]], [corner])
        # A row's four lanes share out the two numbers of their two rows.
        largest, total = (pl.where(lane & 2 == 0, *pair) for pair in (rows.largest, totals))
        row = corner.row + lane // 4 + (lane & 2) * 4
        if row < logs.shape[-2]:
            logs[*corner.batch, row, lane & 1] = pl.where(lane & 1 == 0, largest * self.scale, pl.log(total))
