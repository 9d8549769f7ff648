"""Draws a roofline, in characters or with matplotlib: FLOP/s against FLOPs a byte, both logarithmic."""

import math
import os
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from pentad.errors import ArgumentError
from pentad.extras import install_command
from pentad.profiler.record import Hardware
from pentad.profiler.units import scaled

_MARKS = string.digits[1:] + string.ascii_lowercase
_COLUMNS, _ROWS = 72, 18


class Point(NamedTuple):
    mark: str
    name: str
    intensity: float
    flops_per_second: float


def mark(place: int) -> str:
    """For the kernel at this place in the table. The quickest of many share one."""
    return _MARKS[place] if place < len(_MARKS) else "+"


def _decades(device: Hardware, points: Sequence[Point]) -> tuple[tuple[int, int], tuple[int, int]]:
    """Powers of ten between which each axis shows the ridges and the points."""
    assert device.bytes_per_second
    peaks = list(device.flops_per_second.values())
    across = [*(p.intensity for p in points), *(peak / device.bytes_per_second * k for peak in peaks for k in (0.1, 3))]
    up = [*(p.flops_per_second for p in points), *peaks, min(peaks) / 10]
    x, y = ((math.floor(math.log10(min(each))), math.floor(math.log10(max(each))) + 1) for each in (across, up))
    return x, y


def has_roofline(device: Hardware) -> bool:
    return bool(device.bytes_per_second and device.flops_per_second)


def as_text(device: Hardware, points: Sequence[Point], unit: str = "FLOP") -> str:
    if not (has_roofline(device) and points):
        return ""
    (left, right), (low, high) = _decades(device, points)
    cells = [[" "] * (_COLUMNS + 1) for _ in range(_ROWS + 1)]
    bandwidth = device.bytes_per_second or 0

    def column_of(intensity: float) -> int:
        return round((math.log10(intensity) - left) / (right - left) * _COLUMNS)

    def row_of(rate: float) -> int:
        return round((high - math.log10(rate)) / (high - low) * _ROWS)

    names = [""] * (_ROWS + 1)
    for name, peak in device.flops_per_second.items():
        names[row_of(peak)] += f" {name}"
        for column in range(_COLUMNS + 1):
            slope = bandwidth * 10 ** (left + (right - left) * column / _COLUMNS)
            if (row := row_of(min(slope, peak))) <= _ROWS:
                cells[row][column] = "-" if slope >= peak else "/"
    for point in reversed(points):  # The slowest are drawn last, over the others.
        cells[row_of(point.flops_per_second)][column_of(point.intensity)] = point.mark
    rates = {row_of(10.0**power): scaled(10.0**power, f"{unit}/s") for power in range(low, high + 1)}
    lines = [f"{rates.get(i, ''):>13} |{''.join(row)}{names[i]}".rstrip() for i, row in enumerate(cells)]
    ticks = ""
    for power in range(left, right + 1):
        ticks += f"{'':{max(column_of(10.0**power) - len(ticks), 0)}}{10.0**power:g} "
    return "\n".join([*lines, f"{'':13} +{'-' * (_COLUMNS + 1)}", f"{'':15}{ticks}{unit}/byte"])


def save(
    panels: Sequence[tuple[str, Hardware, Sequence[Point]]], path: str | os.PathLike[str], unit: str = "FLOP"
) -> None:
    """One titled panel for each device. The path's ending chooses the format."""
    if not panels:
        raise ArgumentError("There is nothing to plot: no device in this record has a roofline.")
    figure = new_figure(9, 5.5 * len(panels))
    for place, (title, device, points) in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, place)
        bandwidth = device.bytes_per_second or 0
        (left, right), (low, high) = ((10.0**a, 10.0**b) for a, b in _decades(device, points))
        for name, peak in device.flops_per_second.items():
            label = f"{name}, {scaled(peak, unit + '/s')}; memory, {scaled(bandwidth, 'B/s')}"
            axes.loglog([left, peak / bandwidth, right], [left * bandwidth, peak, peak], label=label)
        for i, (letter, name, *at) in enumerate(points):
            axes.plot(*at, "o", label=f"{letter}  {name}" if i < 12 else None)
            axes.annotate(letter, (at[0], at[1]), xytext=(5, -3), textcoords="offset points")
        axes.set(title=title, xlabel=f"{unit}/byte", ylabel=f"{unit}/s", xlim=(left, right), ylim=(low, high))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right", fontsize="small")
    write_figure(figure, path)


def new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ArgumentError(f"A plot needs matplotlib: {install_command('plot')}") from None
    return Figure(figsize=(width, height), layout="constrained")


def require_format(path: str | os.PathLike[str]) -> None:
    """For before a long run."""
    known = new_figure(1, 1).canvas.get_supported_filetypes()
    if os.path.splitext(path)[1][1:].lower() not in known:
        raise ArgumentError(f"{path} cannot be drawn: its name must end in one of .{', .'.join(known)}.")


def write_figure(figure: Any, path: str | os.PathLike[str]) -> None:
    try:
        figure.savefig(path, dpi=120)
    except ValueError as error:
        raise ArgumentError(f"{path} cannot be drawn: {error}") from None
