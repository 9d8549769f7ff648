"""The CPU beside another device, by the size of the problem, to show from where on that device wins."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import pentad as pt
from pentad.bench.timing import Contender, median_seconds
from pentad.errors import DeviceError
from pentad.runtime.device import Device
from pentad.targets import get_device

SIZES = (16, 64, 256, 1024, 4096)
_ROUNDS = 3
# Each takes two square matrices.
_OPS: dict[str, Callable[[Any, Any], Any]] = {"add": pt.add, "matmul": pt.matmul}


@dataclass(frozen=True)
class Row:
    op: str
    n: int
    cpu_microseconds: float
    device_microseconds: float
    transfer_microseconds: float  # Both operands up, and the result down.
    cpu_rate: float
    device_rate: float
    unit: str
    error: float  # The largest difference between the two results, over the largest element.
    winner: str


def _transfer(device: Device, operands: Iterable[Any], result: pt.Tensor) -> None:
    for operand in operands:
        pt.asarray(operand, device=device)
    result.numpy()


def measure(device: Device, sizes: Sequence[int]) -> Iterator[Row]:
    if (cpu := get_device("cpu")) is device or device.is_simulated:
        raise DeviceError(f"This benchmark sets the CPU beside a GPU, and was given {device}. Name cuda or opencl.")
    for name, op in _OPS.items():
        for n in sorted(sizes):
            operands = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
            runs = [partial(op, *(pt.asarray(x, device=each) for x in operands)) for each in (cpu, device)]
            here, there = (run() for run in runs)
            contenders = [Contender("cpu", runs[0]), Contender(device.name, runs[1], device.synchronize)]
            contenders.append(Contender("transfer", partial(_transfer, device, operands, there)))
            # One at a time, since they may differ a thousandfold, and a turn's length suits the fastest.
            on_cpu, on_device, moving = (median_seconds([each], _ROUNDS)[0] for each in contenders)
            work, unit = (12e-9 * n * n, "GB/s") if name == "add" else (2e-9 * n**3, "GFLOP/s")
            winner = f"{device}, with transfers too" if on_device + moving < on_cpu else str(device)
            error = np.abs(here.numpy() - there.numpy()).max() / np.abs(here.numpy()).max()
            yield Row(
                *(name, n, 1e6 * on_cpu, 1e6 * on_device, 1e6 * moving, work / on_cpu, work / on_device, unit),
                *(float(error), winner if on_device < on_cpu else "cpu"),
            )
