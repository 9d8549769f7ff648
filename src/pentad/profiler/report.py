"""Sums a record by kernel and line, and sets each against its device's roofline."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pentad.profiler import plot
from pentad.profiler.record import BOUNDS, CATEGORIES, Hardware, Record, Span
from pentad.profiler.units import aligned, place, scaled

_TOTALS = {"kernel": "kernels", "copy": "copies", "compile": "compiling", "wait": "waiting"}


@dataclass(frozen=True)
class Row:
    """The launches of one kernel by one line. Time, FLOPs and bytes are totals."""

    name: str
    kernel: str
    device: int
    file: str | None
    line: int | None
    code: str | None
    calls: int
    seconds: float
    median_seconds: float
    arithmetic: str
    flops: int
    flops_bound: str
    bytes: int
    bytes_bound: str
    flops_per_second: float
    bytes_per_second: float
    roofline_share: float | None
    limit: str | None


@dataclass(frozen=True, repr=False)
class Report:
    devices: list[Hardware]
    kernels: list[Row]  # The slowest first.
    seconds: dict[str, float]  # By category of event.
    truncated: bool

    def __repr__(self) -> str:
        parts = [self._section(i, device) for i, device in enumerate(self.devices) if self.rows_of(i)]
        totals = ", ".join(f"{name} {scaled(self.seconds[category], 's')}" for category, name in _TOTALS.items())
        parts = [*(parts or ["No kernel ran."]), f"In all: {totals}."]
        parts += ["The record filled up, and later events are missing."] * self.truncated
        return "\n\n".join(parts)

    def rows_of(self, device: int) -> list[Row]:
        return [row for row in self.kernels if row.device == device]

    def _section(self, number: int, device: Hardware) -> str:
        rows, heading = self.rows_of(number), [title(device), "It has no roofline."]
        if device.bytes_per_second:
            ceilings = [f"{name} {scaled(rate, 'FLOP/s')}" for name, rate in device.flops_per_second.items()]
            heading[1] = ", ".join([f"Roofline: memory {scaled(device.bytes_per_second, 'B/s')}", *ceilings])
        header = ["", "Kernel", "Calls", "Time", "Median", "FLOP/s", "Bytes/s", "Roofline", "Limit", "Source"]
        table = aligned([header, *([plot.mark(i), *_cells(row)] for i, row in enumerate(rows))], right=range(2, 8))
        parts = ["\n".join(heading), table, plot.as_text(device, points(rows))]
        if any((row.roofline_share or 0) > 1 and row.limit == "memory" for row in rows):
            parts.append("A kernel can pass the memory's ceiling when its data is in a cache.")
        return "\n\n".join(filter(None, parts))


def title(device: Hardware) -> str:
    units = f"{device.units} unit{'s' * (device.units != 1)}"
    return f"{device.name}: {device.description}, {device.instruction_set}, {units}"


def points(rows: Sequence[Row]) -> list[plot.Point]:
    """A kernel without FLOPs or bytes has no place on logarithmic axes."""
    return [
        plot.Point(plot.mark(i), row.name, row.flops / row.bytes, row.flops_per_second)
        for i, row in enumerate(rows)
        if row.flops_per_second and row.bytes
    ]


def _cells(row: Row) -> list[str]:
    bound = max(row.flops_bound, row.bytes_bound, key=BOUNDS.index)
    share = "" if row.roofline_share is None else scaled(100 * row.roofline_share, "%", bound)
    source = f"{place(row.file, row.line)}  {row.code:.48}" if row.file else ""
    rates = (
        scaled(row.flops_per_second, "FLOP/s", row.flops_bound),
        scaled(row.bytes_per_second, "B/s", row.bytes_bound),
    )
    times = scaled(row.seconds, "s"), scaled(row.median_seconds, "s")
    return [row.name, f"{row.calls:,}", *times, *rates, share, row.limit or "", source]


def _row(spans: list[Span], device: Hardware) -> Row:
    args, times = spans[0].args, [span.length / 1e6 for span in spans]
    seconds = sum(times)
    flops, nbytes = (sum(span.args[key] for span in spans) for key in ("flops", "bytes"))
    bounds = [max((span.args[key] for span in spans), key=BOUNDS.index) for key in ("flops_bound", "bytes_bound")]
    share = limit = None
    timed = seconds >= 1e-9
    if device.bytes_per_second and (peak := device.flops_per_second.get(args["arithmetic"])) and timed:
        least = [(span.args["bytes"] / device.bytes_per_second, span.args["flops"] / peak) for span in spans]
        share = sum(map(max, least)) / seconds
        if "at least" not in bounds:
            limit = "compute" if flops / peak > nbytes / device.bytes_per_second else "memory"
    return Row(
        spans[0].name,
        args["kernel"],
        args["device"],
        *_line(args),
        len(spans),
        seconds,
        statistics.median(times),
        args["arithmetic"],
        flops,
        bounds[0],
        nbytes,
        bounds[1],
        flops / seconds if timed else 0.0,
        nbytes / seconds if timed else 0.0,
        share,
        limit,
    )


def _line(args: dict[str, Any]) -> tuple[Any, Any, Any]:
    return (args["file"], args["line"], args["code"]) if "file" in args else (None, None, None)


def summarize(record: Record) -> Report:
    groups: defaultdict[Any, list[Span]] = defaultdict(list)
    seconds = dict.fromkeys(CATEGORIES, 0.0)
    for span in record.spans:
        seconds[span.category] += span.length / 1e6
        if span.category == "kernel":
            args = span.args
            groups[args["device"], span.name, args["kernel"], args["arithmetic"], _line(args)].append(span)
    rows = [_row(spans, record.devices[key[0]]) for key, spans in groups.items()]
    return Report(record.devices, sorted(rows, key=lambda row: -row.seconds), seconds, record.truncated)
