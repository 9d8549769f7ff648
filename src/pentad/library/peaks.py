"""Kernels that do one thing alone, as fast as a device can: they move memory, or they multiply and add."""

from collections.abc import Sequence

from pentad import lang as pl
from pentad.ir.builder import as_value, emit_all
from pentad.ir.instructions.hopper import WARPGROUP, WGMMA_DEPTH, WGMMA_ROWS
from pentad.ir.instructions.matrix import MMA_DEPTHS, mma_counts
from pentad.lang import hopper
from pentad.lang.specialize import thread_template, tile_template
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

CHAINS = 8  # Independent sums, which hide the latency of each.
_THREADS, _WIDEST = 2 * WARPGROUP, 256


@tile_template
def fill(x: pl.Array, TILE: pl.const) -> None:
    pl.store(x, (pl.program_id(0) * TILE,), pl.full((TILE,), 1.0, pl.float32))


@tile_template
def scale(x: pl.Array, out: pl.Array, TILE: pl.const) -> None:
    at = (pl.program_id(0) * TILE,)
    pl.store(out, at, pl.load(x, at, (TILE,)) * 1.5)


@tile_template
def read(x: pl.Array, out: pl.Array, TILE: pl.const) -> None:
    """From several places at once, since a core fetches ahead along each."""
    total = pl.zeros((TILE,), pl.float32)
    for part in pl.static_range(CHAINS):
        total += pl.load(x, ((part * pl.num_programs(0) + pl.program_id(0)) * TILE,), (TILE,))
    out[pl.program_id(0)] = pl.sum(total)


@tile_template
def multiply_tiles(out: pl.Array, turns: int, SHAPE: pl.const) -> None:
    rows, columns, depth = SHAPE
    seed = turns.to(out.dtype)  # type: ignore[attr-defined]
    a = pl.zeros((rows, depth), out.dtype) + seed
    b = pl.zeros((depth, columns), out.dtype) + seed
    total = pl.zeros((rows, columns), out.dtype)
    for _ in range(turns):
        total = pl.dot(a, b, total)
    out[pl.program_id(0)] = pl.sum(total)


def _keep(out: pl.Array, sums: Sequence[pl.Value]) -> None:
    out[pl.block_idx.x * _THREADS + pl.thread_idx.x] = sum(sums)


@thread_template
def multiply_scalars(out: pl.Array, turns: int) -> None:
    factor = 1 / (pl.thread_idx.x + 2).to(out.dtype)
    sums = [factor + i for i in pl.static_range(CHAINS)]
    for _ in range(turns):
        for _ in pl.static_range(16):
            sums = [pl.fma(total, factor, factor) for total in sums]
    _keep(out, sums)


@thread_template
def multiply_fragments(out: pl.Array, turns: int, DTYPE: pl.const, DEPTH: pl.const) -> None:
    left, right, count = mma_counts(DEPTH)
    factors = [pl.lane_id().to(DTYPE)] * (left + right)
    sums = [tuple([as_value(i, pl.float32)] * count) for i in pl.static_range(CHAINS)]
    for _ in range(turns):
        sums = [tuple(emit_all("mma", *factors, *chain, depth=DEPTH)) for chain in sums]
    _keep(out, [total for chain in sums for total in chain])


@thread_template
def multiply_in_warpgroups(out: pl.Array, turns: int) -> None:
    box = hopper.swizzled_shared((_WIDEST, WGMMA_ROWS), pl.float16)
    for column in range(WGMMA_ROWS):
        box[pl.thread_idx.x, column] = 0
    hopper.fence_async()
    pl.sync_threads()
    hopper.wgmma_fence()
    sums = hopper.wgmma(box, box, (), _WIDEST, (True, True), 0)
    hopper.wgmma_commit()
    for _ in range(turns):
        hopper.wgmma_fence()
        for _ in pl.static_range(WGMMA_ROWS // WGMMA_DEPTH):
            sums = hopper.wgmma(box, box, sums, _WIDEST, (True, True), 0)
        hopper.wgmma_commit()
        hopper.wgmma_wait(pending=1)
    _keep(out, hopper.wgmma_wait(pending=0, sums=sums))


def arithmetic_launch(target: Target, name: str, turns: int) -> Launch:
    """`name` is "float32", "float64", "tensor_float16" or "tensor_tf32". Its work grows with `turns`."""
    programs = 4 * target.units
    out = View.empty((programs * _THREADS,), pl.float64 if name == "float64" else pl.float32)
    if not target.has("threads"):
        rows, columns = target.register_block(out.dtype.itemsize)
        return multiply_tiles.bind(target, programs, out, turns, (rows, columns, target.dot_tile[2]))
    if not name.startswith("tensor"):
        return multiply_scalars.bind(target, programs, out, turns, threads=_THREADS)
    if name == "tensor_float16" and target.has("wgmma"):
        return multiply_in_warpgroups.bind(target, programs, out, turns, threads=_THREADS)
    dtype = pl.float16 if name == "tensor_float16" else pl.float32
    depth = MMA_DEPTHS[dtype][target.has("mma_ampere")]
    return multiply_fragments.bind(target, programs, out, turns, dtype, depth, threads=_THREADS)
