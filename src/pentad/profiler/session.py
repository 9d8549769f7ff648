"""Starts and ends recordings: of a block of code, or of every process of a command."""

from __future__ import annotations

import atexit
import contextlib
import io
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pentad.errors import ArgumentError, DeviceError
from pentad.profiler import log, record, roofline
from pentad.profiler.record import Hardware, Record, Span
from pentad.profiler.recorder import recorder
from pentad.profiler.report import Report, summarize
from pentad.targets import get_device

FOLDER_VARIABLE = "PENTAD_PROFILE_FOLDER"  # Where each process of a recorded command keeps its log.
_SLACK = 2  # Nanoseconds off each span, or a viewer's rounding could make neighbours overlap.


class Profile:
    """What `profile` returns. Printing it prints its report."""

    def __init__(self) -> None:
        self._data = io.BytesIO()
        self._log = log.Log(self._data)
        self._is_open = False

    def __enter__(self) -> Self:
        if self._is_open:
            raise ArgumentError("This profile is already recording. Make another with pentad.profile().")
        recorder.open(self._log)
        self._is_open = True
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False
        recorder.close(self._log)

    def _record(self) -> Record:
        recorder.flush()
        return _assemble([(os.getpid(), self._data.getvalue())])

    def report(self) -> Report:
        """Each kernel's time and rates, against the roofline. The first on a device measures that roofline."""
        return summarize(self._record())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, for Perfetto and for `pentad profile report`."""
        record.save(self._record(), path)

    def __str__(self) -> str:
        return str(self.report())


def profile() -> Profile:
    """`with profile() as p:` records the kernels, copies and compilations of every thread, on every device."""
    return Profile()


def gather(folder: Path) -> Record:
    """The logs of all the processes of a command."""
    return _assemble((int(path.name.partition("-")[0]), path.read_bytes()) for path in sorted(folder.iterdir()))


def _assemble(logs: Iterable[tuple[int, bytes]]) -> Record:
    found = [(pid, *log.read(data)) for pid, data in logs]
    first = min((entry.start for _, entries, _ in found for entry in entries), default=0)
    labels = {id(entry.label): entry.label["args"] for _, entries, _ in found for entry in entries}
    used: dict[str, set[str]] = {}  # The kinds of arithmetic, by device.
    for args in labels.values():
        if "device" in args:
            key = json.dumps(args["device"])
            kinds = used.setdefault(key, set())
            if "arithmetic" in args:
                kinds.add(args["arithmetic"])
            args["device"] = list(used).index(key)
    spans = [
        Span(x["cat"], x["name"], pid, x["track"], (start - first) / 1e3, max(length - _SLACK, 0) / 1e3, x["args"])
        for pid, entries, _ in found
        for x, start, length in entries
    ]
    spans.sort(key=lambda span: (span.start, -span.length))
    devices = [_hardware(json.loads(key), names) for key, names in used.items()]
    return Record(devices, spans, any(truncated for *_, truncated in found))


def _hardware(identity: dict[str, Any], names: set[str]) -> Hardware:
    """With a roofline, if kernels ran on the device and this process can have it as they did."""
    with contextlib.suppress(DeviceError), recorder.paused():
        if names and not (device := get_device(identity["name"])).is_simulated:
            device = device.with_units(identity["units"])  # The command may have had its own PENTAD_THREADS.
            if roofline.identity(device) == identity:
                return Hardware(**identity, **roofline.measure(device, names))
    return Hardware(**identity, bytes_per_second=None, flops_per_second={})


def _join(folder: str) -> None:
    with contextlib.suppress(OSError):  # A process may outlive the command, and so the folder.
        descriptor, _ = tempfile.mkstemp(prefix=f"{os.getpid()}-", dir=folder)
        recorder.open(log.Log(io.FileIO(descriptor, "w")))


if _folder := os.environ.get(FOLDER_VARIABLE, ""):
    _join(_folder)
    os.register_at_fork(after_in_child=lambda: _join(_folder))
    atexit.register(recorder.flush)
