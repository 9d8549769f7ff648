"""The kernel. Its warpgroups have different jobs, and meet only at the ring's barriers.

    producer    one thread has the copy engine fill stages, as far ahead as the ring allows
    consumers   multiply the stages of a tile, in strips of 64 rows, and then run its epilogue

The consumers either share a large tile, which loads the fewest bytes, or form two teams that take smaller
tiles in turns, so that one team's epilogue runs while the other keeps the Tensor Cores busy.

No thread touches a factor: boxes go from memory to the ring, and from there to the Tensor Cores. The copy
engine fills what lies outside an array with zeros, so ragged edges need no code.
"""

import itertools

from pentad import lang as pl
from pentad.ir.builder import Number, as_value
from pentad.ir.instructions.hopper import WGMMA_DEPTH, WGMMA_ROWS
from pentad.lang import hopper
from pentad.lang.specialize import thread_template
from pentad.library.gemm.hopper.config import BOX, GROUP_WARPS, SLAB_ROWS
from pentad.library.gemm.hopper.epilogue import Epilogue, OutputMap, Sums
from pentad.library.gemm.hopper.factors import Factor
from pentad.library.gemm.hopper.ring import Place, Ring
from pentad.library.gemm.problem import Guard
from pentad.library.gemm.tiles import Corner, Tiles
from pentad.library.operands import Work

Factors = tuple[Factor, ...]  # The pieces of `a` or of `b`. Only a refined product has several.
# Three warpgroups start with 168 registers a thread. The consumers need 128 for their sums alone.
PRODUCER_REGISTERS, CONSUMER_REGISTERS = 40, 232


@thread_template
def hopper_gemm(
    a: Factors,
    b: Factors,
    work: Work,
    output_maps: tuple[OutputMap | None, ...],
    tiles: Tiles,
    guard: Guard | None,
    CONFIG: pl.const,
) -> None:
    if guard is not None:
        tiles = tiles._replace(down=pl.where(guard.passes(), tiles.down, 0))
    warp = hopper.warp_id()
    if warp == CONFIG.consumer_warps:
        for factor in (*a, *b):
            hopper.tma_prefetch_map(factor.tensor)
    epilogue = Epilogue.allocate(work, output_maps, warp, CONFIG)
    ring = Ring.allocate(CONFIG, a[0].tensor.dtype)
    ring.initialize()

    if warp >= CONFIG.consumer_warps:
        if CONFIG.consumers > 1:
            hopper.release_registers(PRODUCER_REGISTERS)
        if warp == CONFIG.consumer_warps and hopper.elect():
            _produce(a, b, tiles, ring)
    else:
        if CONFIG.consumers > 1:
            hopper.claim_registers(CONSUMER_REGISTERS)
        (_consume_promoting if CONFIG.promotes else _consume)(a, b, tiles, ring, epilogue, warp)


@pl.function
def _produce(a: Factors, b: Factors, tiles: Tiles, ring: Ring) -> None:
    config, place = ring.config, Place()
    for number in range(*tiles.share(config)):
        batch, row, column = tiles.corner(number, config)
        for step in range(tiles.steps):
            ring.wait_until_empty(place)
            ring.full.arrive(place.stage, expect=config.stage_bytes)
            full, k = ring.full.address(place.stage), a[0].k_of(step, config.depth)
            for (p, x), i in tuple(itertools.product(enumerate(a), range(config.rows // BOX))):
                x.load(batch, row + i * BOX, step, ring.a[place.stage, p, i], full)
            for (q, y), j in tuple(itertools.product(enumerate(b), range(config.columns // BOX))):
                corner, box = y.corner(batch, column + j * BOX, k), ring.b[place.stage, q, j]
                if config.cluster == 1:
                    hopper.tma_load(y.tensor, corner, box, full)
                elif j % config.cluster == hopper.cluster_rank():  # The blocks take turns to load for all.
                    hopper.tma_load(y.tensor, corner, box, full, multicast=2**config.cluster - 1)
            place = ring.after(place)
    if config.cluster > 1:  # This block must live until the others have stopped arriving at its barriers.
        for _ in range(config.stages):
            ring.wait_until_empty(place)
            place = ring.after(place)


@pl.function
def _consume(a: Factors, b: Factors, tiles: Tiles, ring: Ring, epilogue: Epilogue, warp: pl.Value) -> None:
    config, group = ring.config, warp // GROUP_WARPS
    team, strip = (group, 0) if config.teams > 1 else (0, group)
    start, stop, stride = tiles.share(config)
    place, done = ring.skip(Place(), team * tiles.steps), 0
    for number in range(start + team * stride, stop, config.teams * stride):
        ring.take_baton(team, done)
        sums = _multiply(a, b, ring, place, strip, [()] * config.strips)
        batch, row, column = tiles.corner(number, config)
        row += strip * WGMMA_ROWS + warp % GROUP_WARPS * SLAB_ROWS
        corners = [Corner(batch, row + i * WGMMA_ROWS, column) for i in range(config.strips)]
        epilogue.prefetch(corners)
        # Each path waits for itself. If they met first, ptxas would move the epilogue's rounding up into both, above
        # the wait, and then run the products one at a time to make that safe.
        if tiles.steps > 1:
            for _ in range(1, tiles.steps):
                # The next step is queued before waiting for the last, so the Tensor Cores never run dry.
                sums = _multiply(a, b, ring, ring.after(place), strip, sums)
                hopper.wgmma_wait(pending=1)
                ring.release(place)
                place = ring.after(place)
            sums = _finished(sums, ring, team)
        else:
            sums = _finished(sums, ring, team)
        ring.release(place)
        epilogue.finish(sums, corners)
        place, done = ring.skip(place, 1 + (config.teams - 1) * tiles.steps), done + 1
    hopper.tma_wait(pending=0)  # Shared memory must outlive the stores that read it.


@pl.function
def _consume_promoting(a: Factors, b: Factors, tiles: Tiles, ring: Ring, epilogue: Epilogue, warp: pl.Value) -> None:
    """The Tensor Core truncates as it accumulates, so each step's sums are added here, rounded to nearest.

    Meanwhile the other consumer keeps the Tensor Cores busy.
    """
    config, strip, place = ring.config, warp // GROUP_WARPS, Place()
    for number in range(*tiles.share(config)):
        batch, row, column = tiles.corner(number, config)
        corners = [Corner(batch, row + warp * SLAB_ROWS, column)]
        epilogue.prefetch(corners)
        totals = [as_value(0, pl.float32)] * (config.columns // 2)
        for _ in range(tiles.steps):
            sums = hopper.wgmma_wait(pending=0, sums=_multiply(a, b, ring, place, strip, [()])[0])
            ring.release(place)
            totals = [x + y for x, y in zip(totals, sums, strict=True)]
            place = ring.after(place)
        epilogue.finish([totals], corners)
    hopper.tma_wait(pending=0)


def _finished(sums: Sums, ring: Ring, team: Number) -> Sums:
    ring.pass_baton(team)
    return [hopper.wgmma_wait(pending=0, sums=of_strip) for of_strip in sums]


def _multiply(a: Factors, b: Factors, ring: Ring, place: Place, first_strip: Number, sums: Sums) -> Sums:
    """Starts to add one stage's product to the sums."""
    sums, layouts = list(sums), (a[0].k_major, b[0].k_major)
    ring.wait_until_full(place)
    hopper.wgmma_fence()
    for (p, q), i in itertools.product(ring.config.terms, range(BOX // WGMMA_DEPTH)):
        right = b[q].slice(ring.b[place.stage, q, 0], i)
        for strip in range(len(sums)):
            left = a[p].slice(ring.a[place.stage, p, first_strip + strip], i)
            sums[strip] = hopper.wgmma(left, right, sums[strip], ring.config.columns, layouts, panel=BOX * BOX)
    hopper.wgmma_commit()
    return sums
