"""Times a recording on a chip, and sums it by layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields

from pentad.dlp import estimates, tables
from pentad.dlp.recording import Recording
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.figures import MEMORIES, STALLS, Figures
from pentad.targets.dlp.timing import time_traces

_OPERANDS = ("inputs", "weights", "outputs")


@dataclass(frozen=True)
class Layer:
    """docs/dlp.md gives the meaning of each field."""

    name: str
    ops: list[str]
    macs: int
    operations: int
    instructions: dict[str, int]
    cycles: int
    matrix_cycles: int
    stalls: dict[str, int]
    utilisation: float
    bytes: dict[str, int]
    reuse: dict[str, float | None]
    hit_rates: dict[str, float | None]
    joules: dict[str, float]


@dataclass(frozen=True, repr=False)
class Report(Layer):
    """All the layers as one, under the chip's name."""

    seconds: float
    clock_mhz: float
    square_millimetres: dict[str, float]
    operations_per_second: dict[str, float]  # The peak, for each dtype that the matrix units were given.
    bytes_per_second: float
    notes: list[str]
    layers: list[Layer]

    def __repr__(self) -> str:
        return tables.as_text(self)


def _summed(launches: Iterable[Figures]) -> Figures:
    total = Figures()
    for figures in launches:
        for name in (each.name for each in fields(Figures) if each.name != "spans"):
            setattr(total, name, getattr(total, name) + getattr(figures, name))
    return total


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if part and whole else None


def _hit_rate(counts: Counter[str]) -> float | None:
    return counts["hits"] / counts.total() if counts.total() else None


def _layer(chip: Chip, name: str, ops: list[str], macs: int, figures: Figures) -> Layer:
    at_peak = sum(count / estimates.peak_macs(chip, dtype) for dtype, count in figures.macs.items())
    useful = min(_ratio(macs, figures.macs.total()) or 0, 1)  # Multiplying padding is not.
    return Layer(
        name,
        list(dict.fromkeys(ops)),
        macs,
        2 * macs or figures.vector_operations.total(),
        dict(figures.instructions),
        figures.cycles,
        figures.matrix_cycles,
        {cause: figures.stalls[cause] for cause in STALLS},
        _ratio(useful * at_peak, figures.cycles) or 0.0,
        {memory: figures.read[memory] + figures.written[memory] for memory in MEMORIES},
        {operand: _ratio(macs, figures.moved[operand]) for operand in _OPERANDS},
        {"tlb": _hit_rate(figures.tlb), "cache": _hit_rate(figures.cache)},
        estimates.joules(chip, figures),
    )


def _notes(chip: Chip, recording: Recording, figures: Figures) -> Iterator[str]:
    if chip.matrix.skip_window > 1 and not recording.has_values:
        yield "No values were computed, so no zeros were skipped. Give --input or --values."
    if chip.matrix.multiplier_table and not figures.macs["int8"]:
        yield "The multiplier table was not used: no product was of int8."


def summarize(chip: Chip, recording: Recording) -> Report:
    launches, hertz = time_traces(chip, recording.traces), chip.clock_mhz * 1e6
    layers = [
        _layer(chip, part.name, part.ops, part.macs, _summed(launches[i] for i in part.launches))
        for part in recording.parts
    ]
    figures = _summed(launches)
    total = vars(_layer(chip, chip.name, [], sum(layer.macs for layer in layers), figures))
    total["operations"] = sum(layer.operations for layer in layers)
    total["utilisation"] = sum(layer.utilisation * layer.cycles for layer in layers) / max(figures.cycles, 1)
    return Report(
        **total,
        seconds=figures.cycles / hertz,
        clock_mhz=chip.clock_mhz,
        square_millimetres=estimates.square_millimetres(chip),
        operations_per_second={dtype: 2 * estimates.peak_macs(chip, dtype) * hertz for dtype in figures.macs},
        bytes_per_second=chip.dram.controllers * chip.dram.bytes_per_cycle * hertz,
        notes=list(_notes(chip, recording, figures)),
        layers=layers,
    )
