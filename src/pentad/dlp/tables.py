"""A report as people read it: two tables of its layers, its totals, and its roofline."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from pentad.profiler import plot
from pentad.profiler.record import Hardware
from pentad.profiler.units import aligned, joined, scaled

if TYPE_CHECKING:
    from pentad.dlp.report import Layer, Report

UNIT = "OP"  # A multiply-accumulate is two, and need not be of floats.
_NAMES = {"nram": "NRAM", "wram": "WRAM", "sram": "SRAM", "dram": "DRAM", "tlb": "TLB"}
Column = Callable[["Layer"], str]


def hardware(report: Report) -> Hardware:
    peaks = report.operations_per_second
    return Hardware("dlp", report.name, "DLP", 1, report.bytes_per_second if peaks else None, peaks)


def _marks(report: Report) -> dict[int, str]:
    """By the layer's `id`. The slowest get the marks of their own."""
    placed = (layer for layer in report.layers if layer.macs and layer.bytes["dram"])
    return {id(layer): plot.mark(i) for i, layer in enumerate(sorted(placed, key=lambda layer: -layer.cycles))}


def points(report: Report) -> list[plot.Point]:
    layers, hertz = {id(layer): layer for layer in report.layers}, report.clock_mhz * 1e6
    return [
        plot.Point(mark, each.name, each.operations / each.bytes["dram"], each.operations / each.cycles * hertz)
        for mark, each in ((mark, layers[key]) for key, mark in _marks(report).items())
    ]


def _table(report: Report, words: Mapping[str, Column], numbers: Mapping[str, Column]) -> str:
    columns, marks = {**words, **numbers}, _marks(report)
    rows = [
        [marks.get(id(layer), ""), "In all" if layer is report else layer.name, *(f(layer) for f in columns.values())]
        for layer in (*report.layers, report)
    ]
    return aligned([["", "Layer", *columns], *rows], right=range(2 + len(words), 2 + len(columns)))


def _cycles(report: Report) -> str:
    numbers: dict[str, Column] = {
        "MACs": lambda layer: f"{layer.macs:,}",
        "Instructions": lambda layer: f"{sum(layer.instructions.values()):,}",
        "Utilisation": lambda layer: f"{layer.utilisation:.1%}",
        "Cycles": lambda layer: f"{layer.cycles:,}",
        "= matrix": lambda layer: f"{layer.matrix_cycles:,}",
    }
    for cause in filter(report.stalls.get, report.stalls):
        numbers[f"+ {cause}"] = lambda layer, cause=cause: f"{layer.stalls[cause]:,}"  # type: ignore[misc]
    return _table(report, {"Ops": lambda layer: joined(layer.ops)}, numbers)


def _traffic(report: Report) -> str:
    def bytes_of(memory: str) -> Column:
        return lambda layer: scaled(layer.bytes[memory], "B")

    def reuse_of(operand: str) -> Column:
        return lambda layer: f"{reuse:,.1f}" if (reuse := layer.reuse[operand]) else ""

    memories = {_NAMES.get(name, name.title()): bytes_of(name) for name, amount in report.bytes.items() if amount}
    reuses = {f"{operand[:-1].title()} reuse": reuse_of(operand) for operand in report.reuse}
    return _table(report, {}, memories | reuses | {"Energy": lambda layer: scaled(sum(layer.joules.values()), "J")})


def _shares(parts: Mapping[str, float]) -> str:
    whole, largest_first = sum(parts.values()), sorted(parts.items(), key=lambda part: -part[1])
    return ", ".join(f"{_NAMES.get(name, name)} {part / whole:.0%}" for name, part in largest_first if part)


def _totals(report: Report) -> str:
    instructions = sum(report.instructions.values())
    count, what = (report.operations, "operation") if report.operations else (instructions, "instruction")
    each = f"{report.cycles / max(count, 1):.4g} cycles an {what}"
    rows = [
        ["Time", f"{count:,} {what}s × {each} ÷ {report.clock_mhz:g} MHz = {scaled(report.seconds, 's')}"],
        ["Instructions", f"{instructions:,}: {_shares(report.instructions)}"],
        ["Energy", f"about {scaled(sum(report.joules.values()), 'J')}: {_shares(report.joules)}"],
        ["Area", f"about {sum(report.square_millimetres.values()):.1f} mm²: {_shares(report.square_millimetres)}"],
    ]
    if rates := [f"{_NAMES.get(name, name)} {rate:.1%}" for name, rate in report.hit_rates.items() if rate is not None]:
        rows.append(["Hits", ", ".join(rates)])
    return aligned(rows, right=())


def as_text(report: Report) -> str:
    if not report.layers:
        return f'No kernel ran on {report.name}. Its tensors are those with device="dlp".'
    parts = [f"{report.name}: {report.cycles:,} cycles", _cycles(report), _traffic(report)]
    parts += [plot.as_text(hardware(report), points(report), UNIT), _totals(report)]
    return "\n\n".join(filter(None, [*parts, *report.notes]))
