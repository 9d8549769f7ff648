"""Kernels as users write them: beside their twins in Triton on a GPU, and beside PyTorch and NumPy on the CPU."""

import importlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import pentad as pt
from pentad.bench import user_kernels
from pentad.bench.timing import Contender, installed, median_seconds, torch_for
from pentad.errors import ArgumentError
from pentad.ir.types import DType, Shape
from pentad.runtime.device import Device

Array: TypeAlias = np.ndarray[Any, Any]
Settings: TypeAlias = dict[str, int]

_WIDTHS = (1024, 4096, 16384)
_GPU_BYTES, _CPU_BYTES = 1 << 28, 1 << 24  # Of an input. A GPU's is several times its cache.
_DRAWN = 1 << 24  # A longer input repeats so many random numbers.
_CHECKED_ROWS = 64
_PRODUCT_SIDE = 4096
_PRODUCT_SETTINGS = [
    {"M": m, "N": n, "K": 64, "num_warps": warps, "num_stages": stages}
    for m, n, warps, stages in [
        (128, 256, 8, 3),
        (128, 256, 8, 4),
        (256, 128, 8, 4),
        (128, 128, 4, 3),
        (128, 128, 8, 3),
    ]
]
_ROUNDS, _KERNELS_A_TURN, _LAUNCHES_A_TURN = 9, 20, 200


@dataclass(frozen=True)
class Row:
    kernel: str
    shape: Shape
    dtype: str
    library: str
    settings: str  # The fastest of those tried.
    microseconds: float
    rate: float
    unit: str
    error: float  # The Frobenius norm of the difference from float64, relative to that of the exact result.
    ratio: float  # Pentad's speed over this library's.


@dataclass(frozen=True)
class _Case:
    """Each library's function takes the inputs, the output and one of the settings."""

    inputs: list[Array]  # The first has the output's shape and dtype.
    exact: Callable[..., Array]  # Each row of its result depends on one row of the first input.
    libraries: dict[str, Callable[..., Any]]
    settings: list[Settings]
    work: float  # Its rate is this over its seconds.
    unit: str = "GB/s"
    in_place: bool = False  # Whether the output starts as the last input, and not as NaN.


def _random(shape: Shape, dtype: DType, seed: int = 0) -> Array:
    numbers = np.random.default_rng(seed).standard_normal(min(_DRAWN, math.prod(shape)), np.float32)
    return np.resize(numbers.astype(dtype.numpy), shape)


def _twins(name: str, device: Device, grid: Callable[..., int], *sizes: int) -> dict[str, Callable[..., Any]]:
    """A kernel of `user_kernels`, and its twin if Triton can run here. That one is told the arrays' `sizes`."""
    ours = getattr(user_kernels, name)
    found = {"Pentad": lambda *arrays, **settings: ours[(grid(settings),)](*arrays, **settings)}
    if not device.shares_host_memory and torch_for(device) and installed("triton"):
        theirs = getattr(importlib.import_module("pentad.bench.triton_kernels"), name)
        found["Triton"] = lambda *arrays, **settings: theirs[(grid(settings),)](*arrays, *sizes, **settings)
    return found


def _by_rows(name: str, device: Device, exact: Callable[..., Array], vectors: int) -> Iterator[_Case]:
    on_host = device.shares_host_memory
    for dtype in [pt.float32] if on_host else [pt.float32, pt.float16]:
        for width in _WIDTHS:
            rows = (_CPU_BYTES if on_host else _GPU_BYTES) // dtype.itemsize // width
            inputs = [_random((rows, width), dtype), *(_random((width,), dtype, 1 + i) for i in range(vectors))]
            warps = [count for count in (1, 2, 4, 8, 16, 32) if 8 <= width // (32 * count) <= 64]
            settings = [{"WIDTH": width}] if on_host else [{"WIDTH": width, "num_warps": count} for count in warps]
            yield _Case(inputs, exact, _twins(name, device, lambda _: rows, width), settings, inputs[0].nbytes * 2e-9)


def _softmax(device: Device) -> Iterator[_Case]:
    torch = torch_for(device) if device.shares_host_memory else None
    for case in _by_rows("softmax", device, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True), 0):
        if torch:
            case.libraries["PyTorch"] = lambda x, y, **_: torch.softmax(torch.from_numpy(x), 1, out=torch.from_numpy(y))
        yield case


def _layer_norm(device: Device) -> Iterator[_Case]:
    def exact(x: Array, weight: Array, bias: Array) -> Array:
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + user_kernels.EPSILON) * weight + bias

    return _by_rows("layer_norm", device, exact, 2)


def _matmul(device: Device) -> Iterator[_Case]:
    n, room = _PRODUCT_SIDE, device.target.near_bytes
    fitting = [s for s in _PRODUCT_SETTINGS if (s["M"] + s["N"]) * s["K"] * 2 * s["num_stages"] <= room]
    settings = fitting or [{"M": 128, "N": 128, "K": 32, "num_warps": 4, "num_stages": 2}]
    twins = _twins("matmul", device, lambda tile: n // tile["M"] * (n // tile["N"]), n, n, n)
    inputs = [_random((n, n), pt.float16, seed) for seed in (0, 1)]
    yield _Case(inputs, np.matmul, twins, settings, n**3 * 2e-12, "TFLOP/s")


def _launch(device: Device) -> Iterator[_Case]:
    x, twins = _random((1024,), pt.float32), _twins("add", device, lambda _: 1, 1024)
    yield _Case([x, x[::-1].copy()], np.add, twins, [{"WIDTH": 1024}], 1, "launches/s")


def _saxpy(device: Device) -> Iterator[_Case]:
    n, a, threads = _CPU_BYTES // 4, np.float32(1.7), 256
    inputs, products = [_random((n,), pt.float32, seed) for seed in (0, 1)], np.empty(n, np.float32)
    libraries = {
        "Pentad": lambda x, _, y: user_kernels.saxpy[(n // threads,), (threads,)](a, x, y),
        "NumPy": lambda x, _, y: np.add(np.multiply(a, x, out=products), y, out=y),
    }
    yield _Case(inputs, lambda x, y: a * x + y, libraries, [{}], n * 12e-9, in_place=True)


_ON_GPU = {"softmax": _softmax, "layer_norm": _layer_norm, "matmul": _matmul, "launch": _launch}
_ON_CPU = {"softmax": _softmax, "saxpy": _saxpy}


def _device_seconds(device: Device, run: Callable[[], Any]) -> float:
    """Between two events. The first run keeps the device busy while the host queues the next."""
    run()
    start = device.queue.record()
    for _ in range(_KERNELS_A_TURN):
        run()
    return device.queue.record().seconds_since(start) / _KERNELS_A_TURN


def _host_seconds(device: Device, run: Callable[[], Any]) -> float:
    """The queue has room for all these launches, so the host never waits."""
    device.synchronize()
    start = time.perf_counter()
    for _ in range(_LAUNCHES_A_TURN):
        run()
    return (time.perf_counter() - start) / _LAUNCHES_A_TURN


def _in_turns(clock: Callable[[Any], float], runs: Sequence[Callable[[], Any]], rounds: int) -> list[float]:
    turns: list[list[float]] = [[] for _ in runs]
    for number in range(rounds):
        for place in ((i + number) % len(runs) for i in range(len(runs))):
            turns[place].append(clock(runs[place]))
    return [statistics.median(times) for times in turns]


def _rows(device: Device, name: str, case: _Case) -> Iterator[Row]:
    on_host, torch, first = device.shares_host_memory, torch_for(device), case.inputs[0]

    def place(x: Array) -> Any:
        return x if on_host else torch.from_numpy(x).to(device.name) if torch else pt.asarray(x, device=device)

    inputs, out = list(map(place, case.inputs)), place(np.empty_like(first))
    clock = partial(_host_seconds if name == "launch" else _device_seconds, device)
    checked = slice(None, None, len(first) // _CHECKED_ROWS if first.ndim > 1 else 1)
    exact = case.exact(*(x.astype(np.float64) for x in (first[checked], *case.inputs[1:])))
    best, errors = [], []
    for function in case.libraries.values():
        runs = [partial(function, *inputs, out, **settings) for settings in case.settings]
        best.append(runs[np.argmin(_in_turns(clock, runs, 3)) if len(runs) > 1 else 0])
        out[...] = inputs[-1] if case.in_place else np.nan
        best[-1]()
        result = np.asarray(out[checked].cpu() if torch and not on_host else out[checked])
        errors.append(float(np.linalg.norm(result - exact) / np.linalg.norm(exact)))
    times = median_seconds([Contender("", run) for run in best]) if on_host else _in_turns(clock, best, _ROUNDS)
    for library, run, seconds, error in zip(case.libraries, best, times, errors, strict=True):
        chosen = " ".join(f"{key}={value}" for key, value in run.keywords.items() if key != "WIDTH")
        figures = (seconds * 1e6, case.work / seconds, case.unit, error, seconds / times[0])
        yield Row(name, first.shape, first.dtype.name, library, chosen, *figures)


def measure(device: Device, names: Sequence[str] | None) -> Iterator[Row]:
    """The kernels of these names, or all that the device has."""
    kind = device.name.partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ArgumentError(f"This benchmark runs on cpu and cuda, not on {device}.")
    cases = _ON_CPU if kind == "cpu" else _ON_GPU
    if unknown := [name for name in names or () if name not in cases]:
        raise ArgumentError(f"On {kind}, the kernels are {', '.join(cases)}, and not {unknown[0]}.")
    for name in names or cases:
        for case in cases[name](device):
            yield from _rows(device, name, case)
