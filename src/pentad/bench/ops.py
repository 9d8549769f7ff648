"""The library's ops beside their peers. Each suite is a function, in a module here, that yields its cases."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import pentad as pt
from pentad.bench.timing import Contender, device_seconds, median_seconds, torch_for
from pentad.errors import ArgumentError
from pentad.runtime.device import Device

SUITES = {
    **dict.fromkeys(("products", "float32", "int8", "small"), "products"),
    **{name: name for name in ("attention", "bandwidth", "convolution", "fft")},
}


@dataclass(frozen=True)
class Case:
    name: str
    dtype: Any
    work: float  # Its rate is this over its seconds.
    unit: str
    libraries: dict[str, Callable[[], Any]]  # Pentad comes first.
    exact: np.ndarray[Any, Any]  # In float64, of the part of the result that `sample` picks.
    sample: Callable[[Any], Any]


@dataclass(frozen=True)
class Row:
    suite: str
    case: str
    dtype: str
    library: str
    microseconds: float
    rate: float
    unit: str
    error: float | None  # The Frobenius norm of the difference from float64, relative to that of the exact result.
    ratio: float  # Pentad's speed over this library's.


def random(device: Device, shape: Sequence[int], dtype: Any) -> pt.Tensor:
    """Standard normal numbers, or for int8 forty times those."""
    numbers = pt.random.normal(tuple(shape), device=device)
    return pt.astype(pt.minimum(pt.maximum(40 * numbers, -127), 127) if dtype is pt.int8 else numbers, dtype)


def for_torch(x: pt.Tensor) -> Any:
    """The same memory."""
    return torch_for(x.device).from_dlpack(x)


def on_host(x: Any) -> np.ndarray[Any, Any]:
    """Any library's array in float64, or complex128."""
    if hasattr(x, "double"):
        x = (x if x.is_complex() else x.double()).detach().cpu()
    return (array := np.asarray(x)).astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def rows_of(device: Device, suite: str, case: Case) -> Iterator[Row]:
    results = [run() for run in case.libraries.values()]
    norms = [None if x is None else np.linalg.norm(on_host(case.sample(x)) - case.exact) for x in results]
    del results
    contenders = [Contender(name, run, device.synchronize) for name, run in case.libraries.items()]
    times = device_seconds(device, contenders) if device.target.has("ptx") else median_seconds(contenders, 5)
    for name, seconds, norm in zip(case.libraries, times, norms, strict=True):
        error = None if norm is None else float(norm / np.linalg.norm(case.exact))
        rate = case.work / seconds
        yield Row(suite, case.name, case.dtype.name, name, seconds * 1e6, rate, case.unit, error, seconds / times[0])


def measure(device: Device, suites: Sequence[str] | None) -> Iterator[Row]:
    if unknown := [name for name in suites or () if name not in SUITES]:
        raise ArgumentError(f"The suites are {', '.join(SUITES)}, and not {unknown[0]}.")
    if device != "cpu" and not device.target.has("ptx"):
        raise ArgumentError(f"This benchmark runs on cpu and cuda, not on {device}.")
    for suite in suites or SUITES:
        pt.random.seed(0)
        for case in getattr(importlib.import_module(f"pentad.bench.{SUITES[suite]}"), suite)(device):
            yield from rows_of(device, suite, case)
