"""The kernel. Its warpgroups have different jobs, and meet only at the ring's barriers.

    producer    one thread has the copy engine fill stages, as far ahead as the ring allows
    consumers   each multiplies 64 rows of every stage by all its columns, and then runs the epilogue

No thread touches a factor: boxes go from memory to the ring, and from there to the Tensor Cores. The copy
engine fills what lies outside an array with zeros, so ragged edges need no code.
"""

from collections.abc import Sequence
from typing import Any

from pentad import lang as pl
from pentad.ir.instructions.hopper import WARPGROUP, WGMMA_DEPTH
from pentad.ir.instructions.thread import WARP
from pentad.lang import hopper
from pentad.lang.specialize import thread_template
from pentad.lang.threads import shuffle
from pentad.library.gemm.hopper.config import BOX, SLAB_ROWS
from pentad.library.gemm.hopper.epilogue import Epilogue
from pentad.library.gemm.hopper.factors import Factor
from pentad.library.gemm.hopper.ring import Ring, Turn
from pentad.library.gemm.hopper.tiles import Tiles
from pentad.library.operands import Work

# Three warpgroups start with 168 registers a thread. The consumers need 128 for their sums alone.
_PRODUCER_REGISTERS, _CONSUMER_REGISTERS = 40, 232


@thread_template
def hopper_gemm(
    a: Factor, b: Factor, work: Work, output_maps: tuple[Any, ...], tiles: Tiles, CONFIG: pl.const
) -> None:
    # After a shuffle, ptxas knows that the lanes agree, and keeps what follows from it in uniform registers.
    warp = shuffle(pl.thread_idx.x // WARP, 0)
    if warp == CONFIG.consumer_warps:
        hopper.tma_prefetch_map(a.tensor)
        hopper.tma_prefetch_map(b.tensor)
    epilogue = Epilogue.allocate(work, output_maps, warp, CONFIG)
    ring = Ring.allocate(CONFIG, a.tensor.dtype)
    ring.initialize()

    if warp >= CONFIG.consumer_warps:
        if CONFIG.consumers > 1:
            hopper.release_registers(_PRODUCER_REGISTERS)
        if warp == CONFIG.consumer_warps and hopper.elect():
            _produce(a, b, tiles, ring)
    else:
        if CONFIG.consumers > 1:
            hopper.claim_registers(_CONSUMER_REGISTERS)
        _consume(a, b, tiles, ring, epilogue, warp)


@pl.function
def _produce(a: Factor, b: Factor, tiles: Tiles, ring: Ring) -> None:
    config, turn = ring.config, Turn()
    for number in range(*tiles.share(config)):
        batch, row, column = tiles.corner(number, config)
        for step in range(tiles.steps):
            ring.wait_until_empty(turn)
            ring.full.arrive(turn.stage, expect=config.stage_bytes)
            full, k = ring.full.address(turn.stage), step * BOX
            for i in pl.static_range(config.rows // BOX):
                hopper.tma_load(a.tensor, a.corner(batch, row + i * BOX, k), ring.a[turn.stage, i], full)
            for j in pl.static_range(config.columns // BOX):
                corner, box = b.corner(batch, column + j * BOX, k), ring.b[turn.stage, j]
                if config.cluster == 1:
                    hopper.tma_load(b.tensor, corner, box, full)
                elif j % config.cluster == hopper.cluster_rank():  # The blocks take turns to load for all.
                    hopper.tma_load(b.tensor, corner, box, full, multicast=2**config.cluster - 1)
            turn = ring.after(turn)
    if config.cluster > 1:  # This block must live until the others have stopped arriving at its barriers.
        for _ in range(config.stages):
            ring.wait_until_empty(turn)
            turn = ring.after(turn)


@pl.function
def _consume(a: Factor, b: Factor, tiles: Tiles, ring: Ring, epilogue: Epilogue, warp: pl.Value) -> None:
    config, turn, group = ring.config, Turn(), warp // (WARPGROUP // WARP)
    for number in range(*tiles.share(config)):
        sums = _multiply(a, b, ring, turn, group, ())
        corner = tiles.corner(number, config)
        corner = corner._replace(row=corner.row + warp * SLAB_ROWS)
        epilogue.prefetch(corner)
        for _ in range(1, tiles.steps):
            # The next step is queued before waiting for the last, so the Tensor Cores never run dry.
            sums = _multiply(a, b, ring, ring.after(turn), group, sums)
            hopper.wgmma_wait(pending=1)
            ring.release(turn)
            turn = ring.after(turn)
        sums = hopper.wgmma_wait(pending=0, sums=sums)
        ring.release(turn)
        turn = ring.after(turn)
        epilogue.finish(sums, corner)
    hopper.tma_wait(pending=0)  # Shared memory must outlive the stores that read it.


def _multiply(
    a: Factor, b: Factor, ring: Ring, turn: Turn, group: pl.Value, sums: Sequence[pl.Value]
) -> Sequence[pl.Value]:
    """Starts to add one stage's product to the sums."""
    ring.wait_until_full(turn)
    hopper.wgmma_fence()
    for i in range(BOX // WGMMA_DEPTH):
        left, right = a.slice(ring.a[turn.stage, group], i), b.slice(ring.b[turn.stage, 0], i)
        sums = hopper.wgmma(left, right, sums, ring.config.columns, (a.k_major, b.k_major), panel=BOX * BOX)
    hopper.wgmma_commit()
    return sums
