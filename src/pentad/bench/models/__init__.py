"""Whole models beside their peers: time, share of the peak, memory, and the start with a cold and a warm cache."""

import importlib.util
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pentad.bench.models.cases import Case, cases_for, write_files
from pentad.bench.models.libraries import NEEDS
from pentad.bench.models.reading import plain_read
from pentad.bench.models.worker import process
from pentad.bench.timing import in_turns
from pentad.errors import ArgumentError, DeviceError
from pentad.profiler import roofline
from pentad.runtime.device import Device

_TURN_SECONDS = 0.5
_READ_BYTES = 500_000_000  # As many as GPT-2's weights have.


@dataclass(frozen=True)
class Row:
    case: str
    shape: str
    dtype: str
    library: str
    milliseconds: float  # Of one result, step or token.
    peak_share: float | None  # Of the measured arithmetic peak or, for decoding, bandwidth: on a CPU, a plain read's.
    peak_megabytes: float
    cold_seconds: float
    warm_seconds: float
    difference: float  # From Pentad's output, over its largest element. For decoding, the share of tokens that differ.
    ratio: float  # Pentad's speed over this library's.


def _least_seconds(device: Device, case: Case, flops: float, nbytes: float) -> float | None:
    if case.dtype == "int8":
        return None
    name = "tensor_float16" if case.dtype != "float32" and device.target.has("mma") else "float32"
    if case.task == "decode":
        return nbytes / roofline.measure(device, [])["bytes_per_second"]
    return flops / roofline.measure(device, [name])["flops_per_second"][name]


def _rows(device: Device, case: Case, libraries: Sequence[str], folder: Path, rounds: int) -> Iterator[Row]:
    cold = []
    for library in libraries:
        with process() as call:
            cold.append(call("start", library, case, folder, device.name)[0])
    with ExitStack() as stack:
        calls = [stack.enter_context(process()) for _ in libraries]
        warm, outputs = zip(
            *(call("start", name, case, folder, device.name) for call, name in zip(calls, libraries, strict=True)),
            strict=True,
        )
        repeats = [max(1, round(min(_TURN_SECONDS / call("turn", 1), 1 if case.tiny else 1000))) for call in calls]
        turns = [partial(call, "turn", count) for call, count in zip(calls, repeats, strict=True)]
        reads = case.task == "decode" and device.shares_host_memory
        read = [plain_read(device, _READ_BYTES // (100 if case.tiny else 1))] if reads else []
        times = in_turns([*turns, *read], rounds)
        peaks, (flops, nbytes) = [call("peak_bytes") for call in calls], calls[0]("work")
        least = nbytes * times[-1] if reads else _least_seconds(device, case, flops, nbytes)
    for i, library in enumerate(libraries):
        gap = np.abs(outputs[i] - outputs[0])
        difference = np.mean(gap > 0) if case.task == "decode" else gap.max() / np.abs(outputs[0]).max()
        yield Row(
            *(case.name, case.shape, case.dtype, library, 1e3 * times[i], least and least / times[i], peaks[i] / 1e6),
            *(cold[i], warm[i], float(difference), times[i] / times[0]),
        )


def measure(
    device: Device,
    names: Sequence[str] | None,
    peers: Sequence[str] | None,
    batch: int | None,
    length: int | None,
    tiny: bool,
    rounds: int,
) -> Iterator[Row]:
    if not (device == "cpu" or device.target.has("ptx")):
        raise DeviceError(f"This benchmark runs on cpu and cuda, not on {device}.")
    cases = cases_for(device, batch, length, tiny)
    for kind, given, known in (("case", names, cases), ("peer", peers, NEEDS)):
        if unknown := [name for name in given or () if name not in known]:
            raise ArgumentError(f"There is no {kind} {unknown[0]!r} on {device}. These are: {', '.join(known)}.")
    present = [name for name in peers or NEEDS if all(map(importlib.util.find_spec, NEEDS[name]))]
    for case in map(cases.__getitem__, names or cases):
        if case.dtype == "int8" and not importlib.util.find_spec("onnxruntime"):
            if names:
                raise ArgumentError(f"The file of {case.name} comes from ONNX Runtime: pip install onnxruntime.")
            continue
        with tempfile.TemporaryDirectory() as folder:
            write_files(case, Path(folder))
            libraries = ["Pentad", *(name for name in case.peers if name in present)]
            yield from _rows(device, case, libraries, Path(folder), rounds)
