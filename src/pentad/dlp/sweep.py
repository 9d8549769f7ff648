"""One workload on many chips, and the trade-off between their time, energy and area."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from pentad.dlp.recording import Recording
from pentad.dlp.report import Report, summarize
from pentad.dlp.simulation import Tilings, processor
from pentad.errors import ChipError, KernelError
from pentad.profiler import plot
from pentad.profiler.units import aligned, scaled
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.chip_file import load_chip, value_of

_BAR = 30  # Characters, for the slowest.


class Workload(Protocol):
    def record(self, chip: Chip, tilings: Tilings) -> Recording: ...


class Runs:
    """Runs a workload only for a chip whose programs differ from those of all before. Others time an old recording."""

    def __init__(self, workload: Workload, tilings: Tilings) -> None:
        self.workload, self.tilings = workload, tilings
        self._recordings: dict[Any, Recording] = {}

    def recording(self, chip: Chip) -> Recording:
        if (key := chip.compiled_for) not in self._recordings:
            processor().release_memory()  # Which buffers a run reuses decides what it finds in the cache.
            self._recordings[key] = self.workload.record(chip, self.tilings)
        return self._recordings[key]

    def report(self, chip: Chip) -> Report:
        return summarize(chip, self.recording(chip))


class Point(NamedTuple):
    settings: dict[str, Any]
    chip: Chip
    report: Report | None
    error: str = ""  # Why this chip cannot run the workload.

    @property
    def label(self) -> list[str]:
        return list(map(_short, self.settings.values()))


def _short(value: Any) -> str:
    if isinstance(value, str):
        return os.path.basename(value) or '""'
    return str(value).lower() if isinstance(value, bool) else f"{value:,}".removesuffix(".0")


def chips(base: str, settings: Mapping[str, Any], choices: Mapping[str, Sequence[str]]) -> list[Point]:
    """Every combination. A wrong one is found before any has run."""
    combinations = (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))
    found = [load_chip(base, {**settings, **each}) for each in combinations]
    return [Point({key: value_of(chip, key) for key in choices}, chip, None) for chip in found]


def sweep(runs: Runs, points: Sequence[Point]) -> list[Point]:
    results = []
    for point in points:
        try:
            results.append(point._replace(report=runs.report(point.chip)))
        except (ChipError, KernelError) as error:
            results.append(point._replace(error=str(error).splitlines()[0]))
    if not any(point.report for point in results):
        raise ChipError(results[-1].error)
    return results


def as_text(points: Sequence[Point], more: Mapping[str, Sequence[str]]) -> str:
    """`more` has further columns."""
    slowest = max(point.report.seconds for point in points if point.report) or 1
    header = [*points[0].settings, "Cycles", "Utilisation", "DRAM", "Energy", "Area", *more, "Time", ""]
    rows = []
    for i, (point, report) in enumerate((point, point.report) for point in points):
        cells = ["cannot run"]
        if report:
            cells = [f"{report.cycles:,}", f"{report.utilisation:.1%}", scaled(report.bytes["dram"], "B")]
            cells += [scaled(sum(report.joules.values()), "J"), f"{sum(report.square_millimetres.values()):.1f} mm²"]
            cells += [*(column[i] for column in more.values()), scaled(report.seconds, "s")]
            cells.append("█" * round(_BAR * report.seconds / slowest))
        rows.append([*point.label, *cells, *[""] * len(header)][: len(header)])
    remarks = [f"{', '.join(point.label)}: {point.error}" for point in points if point.error]
    remarks += dict.fromkeys(note for point in points if point.report for note in point.report.notes)
    return "\n\n".join([aligned([header, *rows], right=range(len(header) - 1)), *remarks])


def save_plot(points: Sequence[Point], path: str | os.PathLike[str]) -> None:
    """The last key runs along the axis, and each combination of the others has a line."""
    figure, (*others, key) = plot.new_figure(13, 4.2), points[0].settings
    ticks = list(dict.fromkeys(point.label[-1] for point in points))
    measures = {
        "Time, ms": lambda report: 1e3 * report.seconds,
        "Estimated energy, mJ": lambda report: 1e3 * sum(report.joules.values()),
        "Estimated area, mm²": lambda report: sum(report.square_millimetres.values()),
    }
    for place, (name, measure) in enumerate(measures.items(), 1):
        axes = figure.add_subplot(1, len(measures), place)
        for label, line in itertools.groupby((each for each in points if each.report), lambda each: each.label[:-1]):
            across, up = zip(*((ticks.index(each.label[-1]), measure(each.report)) for each in line), strict=True)
            axes.plot(across, up, "o-", label=", ".join(label))
        axes.set(title=name, xlabel=key, ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.set_xticks(range(len(ticks)), ticks)
        axes.grid(alpha=0.3)
    if others:
        figure.axes[0].legend(title=", ".join(others), fontsize="small")
    plot.write_figure(figure, path)
