"""Writes a recording as a Chrome trace for Perfetto: a track of layers, and one for each unit of each core."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pentad.dlp.recording import Recording
from pentad.profiler import record
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.timing import time_traces

_SLACK = 0.01  # Cycles off each span, or a viewer's rounding could make neighbours overlap.


def _spans(chip: Chip, recording: Recording) -> Iterator[record.Span]:
    def span(category: str, name: str, track: str, start: int, end: int, **args: Any) -> record.Span:
        begins, lasts = (round(cycles / chip.clock_mhz, 6) for cycles in (start, max(end - start - _SLACK, 0)))
        return record.Span(category, name, 1, track, begins, lasts, args | {"cycles": end - start})

    names = {i: part.name for part in recording.parts for i in part.launches}
    lanes: defaultdict[tuple[int, str], list[int]] = defaultdict(list)  # When each is free again.
    now, digits = 0, len(str(chip.all_cores - 1))
    for i, figures in enumerate(time_traces(chip, recording.traces, spans=True)):
        yield span("layer", names[i], "all layers", now, now + figures.cycles, kernel=recording.traces[i].name)
        for core, unit, mnemonic, start, end in figures.spans:
            # A unit may begin before its last instruction has ended, and the spans of one track must not cross.
            free = lanes[core, unit]
            lane = next(n for n in itertools.count() if n == len(free) or free[n] <= now + start)
            free[lane : lane + 1] = [now + end]
            track = f"core {core:0{digits}} {unit}" + f" +{lane}" * bool(lane)
            yield span("instruction", mnemonic, track, now + start, now + end)
        now += figures.cycles


def save(chip: Chip, recording: Recording, path: str | os.PathLike[str]) -> None:
    record.save(record.Record([], sorted(_spans(chip, recording), key=lambda span: span.start), False), path)
