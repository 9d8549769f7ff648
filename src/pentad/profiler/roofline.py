"""Measures the ceilings of a device: the bytes a second of its memory, and the FLOP/s of each kind of arithmetic.

Each is the best rate of a kernel of `library.peaks`. Each process measures them anew, since a rate that was
taken on a busy machine should not outlive its record.
"""

from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

from pentad import lang as pl
from pentad.ir import Kernel
from pentad.ir.expand import expand
from pentad.ir.instructions.hopper import WGMMA
from pentad.library import peaks
from pentad.profiler import counting
from pentad.runtime.device import Device
from pentad.runtime.launch import Launch, Schedule
from pentad.runtime.target import Target
from pentad.runtime.view import View
from pentad.targets.simt import to_threads

_TRIES, _SECONDS = 9, 0.004  # A try is short, so that one is likely to have the machine to itself.
_FEWEST_BYTES = 256 << 20  # Far more than any cache.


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


def _timer(device: Device, launch: Launch, buffers: dict[Any, Any]) -> Callable[[], float]:
    """`buffers` gains one for each of the launch's memories that it lacks."""
    memories = list(dict.fromkeys(launch.memories()))
    buffers |= {memory: device.allocate(memory.nbytes) for memory in memories if memory not in buffers}
    plan = device.plan(Schedule([launch], memories))
    held = [buffers[memory] for memory in memories]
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
    programs = nbytes // (4 * tile * peaks.CHAINS) * peaks.CHAINS
    x, y = (View.empty((programs * tile,), pl.float32) for _ in range(2))
    _timer(device, peaks.fill.bind(target, programs, x, tile), buffers)()
    kinds = [
        (peaks.read.bind(target, programs // peaks.CHAINS, x, y, tile), 1),
        (peaks.scale.bind(target, programs, x, y, tile), 2),
        (peaks.scale.bind(target, programs, x, x, tile), 2),  # A CPU reads each line that it writes anyway.
    ]
    timers = [(_timer(device, launch, buffers), passes) for launch, passes in kinds]
    return max(4 * x.size * passes / seconds() for _ in range(_TRIES // 2) for seconds, passes in timers)


@cache
def _flops(device: Device, name: str) -> float:
    turns = 16
    while True:
        launch = peaks.arithmetic_launch(device.target, name, turns)
        seconds = _timer(device, launch, {})
        if seconds() >= _SECONDS:
            break
        turns *= 2
    return counting.count(launch, {}).amounts[counting.FLOPS] / min(seconds() for _ in range(_TRIES))


def measure(device: Device, names: Collection[str]) -> dict[str, Any]:
    """The bandwidth, and the ceilings of the arithmetic in `names`."""
    return {
        "bytes_per_second": _bandwidth(device),
        "flops_per_second": {name: _flops(device, name) for name in sorted(names)},
    }
