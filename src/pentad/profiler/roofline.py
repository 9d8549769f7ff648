"""Measures the ceilings of a device: the bytes a second of its memory, and the FLOP/s of each kind of arithmetic.

Each is the best rate of a kernel that does nothing else. Each process measures them anew, since a rate that was
taken on a busy machine should not outlive its record.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Any

from pentad import lang as pl
from pentad.ir import Kernel
from pentad.ir.builder import as_value, emit_all
from pentad.ir.expand import expand
from pentad.ir.instructions.hopper import WARPGROUP, WGMMA, WGMMA_DEPTH, WGMMA_ROWS
from pentad.ir.instructions.matrix import MMA_DEPTHS, mma_counts
from pentad.lang import hopper
from pentad.lang.specialize import thread_template, tile_template
from pentad.profiler import counting
from pentad.runtime.device import Device
from pentad.runtime.launch import Launch, Schedule
from pentad.runtime.target import Target
from pentad.runtime.view import View
from pentad.targets.simt import to_threads

_TRIES, _SECONDS = 9, 0.004  # A try is short, so that one is likely to have the machine to itself.
_FEWEST_BYTES = 256 << 20  # Far more than any cache.
_CHAINS = 8  # Independent sums, which hide the latency of each.
_THREADS, _WIDEST = 2 * WARPGROUP, 256


def identity(device: Device) -> dict[str, Any]:
    target = device.target
    hardware = {"description": device.description, "instruction_set": target.instruction_set, "units": target.units}
    return {"name": device.name, **hardware}


def arithmetic(kernel: Kernel, target: Target) -> str:
    """The name of the ceiling that bounds a kernel's FLOP/s."""
    if target.has("mma") and any(instruction.op == "dot" for instruction in kernel.body.walk()):
        kernel = to_threads(expand(kernel, target.features), target)
    working = [instruction for instruction in kernel.body.walk() if counting.flops_of(instruction)]
    if factors := {each.operands[0].dtype for each in working if each.op in ("mma", *WGMMA)}:
        return "tensor_tf32" if pl.float32 in factors else "tensor_float16"
    return "float64" if working and all(each.operands[0].dtype is pl.float64 for each in working) else "float32"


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
    for part in pl.static_range(_CHAINS):
        total += pl.load(x, ((part * pl.num_programs(0) + pl.program_id(0)) * TILE,), (TILE,))
    out[pl.program_id(0)] = pl.sum(total)


@tile_template
def multiply_tiles(out: pl.Array, turns: int, SHAPE: pl.const) -> None:
    rows, columns, depth = SHAPE
    seed = turns.to(out.dtype)  # type: ignore[attr-defined]
    a, b = pl.zeros((rows, depth), out.dtype) + seed, pl.zeros((depth, columns), out.dtype) + seed
    total = pl.zeros((rows, columns), out.dtype)
    for _ in range(turns):
        total = pl.dot(a, b, total)
    out[pl.program_id(0)] = pl.sum(total)


def _keep(out: pl.Array, sums: Sequence[pl.Value]) -> None:
    out[pl.block_idx.x * _THREADS + pl.thread_idx.x] = sum(sums)


@thread_template
def multiply_scalars(out: pl.Array, turns: int) -> None:
    factor = 1 / (pl.thread_idx.x + 2).to(out.dtype)
    sums = [factor + i for i in pl.static_range(_CHAINS)]
    for _ in range(turns):
        for _ in pl.static_range(16):
            sums = [pl.fma(total, factor, factor) for total in sums]
    _keep(out, sums)


@thread_template
def multiply_fragments(out: pl.Array, turns: int, DTYPE: pl.const, DEPTH: pl.const) -> None:
    left, right, count = mma_counts(DEPTH)
    factors = [pl.lane_id().to(DTYPE)] * (left + right)
    sums = [tuple([as_value(i, pl.float32)] * count) for i in pl.static_range(_CHAINS)]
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


def _timer(device: Device, launch: Launch, buffers: dict[Any, Any]) -> Callable[[], float]:
    """`buffers` gains one for each of the launch's memories that it lacks."""
    memories = list(dict.fromkeys(launch.memories()))
    buffers |= {memory: device.allocate(memory.nbytes) for memory in memories if memory not in buffers}
    plan, held = device.plan(Schedule([launch], memories)), [buffers[memory] for memory in memories]
    run = partial(plan.run, [buffer.address for buffer in held], held, range(len(held)))

    def seconds() -> float:
        run()  # The second launch then has no gap before it.
        start = device.current_queue().record()
        run()
        return device.current_queue().record().seconds_since(start)

    return seconds


@cache
def _bandwidth(device: Device) -> float:
    target, buffers = device.target, dict[Any, Any]()
    tile = target.tile_elements
    nbytes = min(max(_FEWEST_BYTES, 16 * target.far_bytes), device.memory_bytes // 32)
    programs = nbytes // (4 * tile * _CHAINS) * _CHAINS
    x, y = (View.empty((programs * tile,), pl.float32) for _ in range(2))
    _timer(device, fill.bind(target, programs, x, tile), buffers)()
    kinds = [
        (read.bind(target, programs // _CHAINS, x, y, tile), 1),
        (scale.bind(target, programs, x, y, tile), 2),
        (scale.bind(target, programs, x, x, tile), 2),  # A CPU reads each line that it writes anyway.
    ]
    timers = [(_timer(device, launch, buffers), passes) for launch, passes in kinds]
    return max(4 * x.size * passes / seconds() for _ in range(_TRIES // 2) for seconds, passes in timers)


@cache
def _flops(device: Device, name: str) -> float:
    turns = 16
    while (seconds := _timer(device, launch := arithmetic_launch(device.target, name, turns), {}))() < _SECONDS:
        turns *= 2
    return counting.count(launch, {}).amounts[counting.FLOPS] / min(seconds() for _ in range(_TRIES))


def measure(device: Device, names: Collection[str]) -> dict[str, Any]:
    """The bandwidth, and the ceilings of the arithmetic in `names`."""
    return {
        "bytes_per_second": _bandwidth(device),
        "flops_per_second": {name: _flops(device, name) for name in sorted(names)},
    }
