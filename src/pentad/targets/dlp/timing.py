"""Times a trace, with one step for each instruction that a unit runs, and none for each cycle.

A core issues one instruction a cycle, in order, into its unit's queue. An instruction starts when it has been issued,
its unit is free, and those that the scoreboard named have ended. Only transfers and barriers tie cores together, so
each core runs ahead until it meets one, and those are then served in the order in which they were issued.
"""

import copy
import heapq
import math
from collections import Counter
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.figures import Figures, Span
from pentad.targets.dlp.offchip import Channel, OffChip
from pentad.targets.dlp.trace import BARRIER, MATRIX, OUTPUTS, UNITS, VECTOR, Event, Trace, Transfer


def time_traces(chip: Chip, traces: Sequence[Trace], spans: bool = False) -> list[Figures]:
    """Of launches that follow one another. With `spans`, the figures include each instruction's."""
    off_chip = OffChip(chip)
    return [_Timing(chip, trace, off_chip).figures(spans) for trace in traces]


class _Timing:
    def __init__(self, chip: Chip, trace: Trace, off_chip: OffChip) -> None:
        self._chip, self._trace, self._off_chip = chip, trace, off_chip
        self._figures = copy.deepcopy(trace.figures)
        off_chip.start_launch(self._figures)
        self._buses = [Channel(chip.bus.bytes_per_cycle) for _ in range(chip.clusters)]
        self._links = [Channel(chip.bus.cdma_bytes_per_cycle) for _ in range(chip.clusters)]
        # For each core, when each event started and when its unit was done with it; and when the core was done.
        self._starts, self._stops = ([list[int]() for _ in trace.events] for _ in range(2))
        self._finish = [0] * len(trace.events)
        self._serve()

    def _core(self, number: int) -> Generator[tuple[int, int, Event], tuple[int, int], None]:
        """It yields a transfer or a barrier with its times of issue and start, and is sent its stop and its end."""
        chip, starts, stops = self._chip, self._starts[number], self._stops[number]
        depth, vector = chip.issue.queue_depth, chip.vector
        events = self._trace.events[number]
        ends = [0] * (len(events) + 1)  # The last stands for no event, which the scoreboard calls -1.
        free = [0] * len(UNITS)
        last_end = [0] * len(UNITS)
        queued = [list[int]() for _ in UNITS]
        now, issued, pass_start, in_pass = 0, 0, 0, list[int]()
        for i, event in enumerate(events):
            position, unit, _, work, after, blocks, detail = event
            now, issued, queue = now + position + 1 - issued, position + 1, queued[unit]
            if len(queue) >= depth > 0 and queue[-depth] > now:
                now = queue[-depth]
            if unit == VECTOR:
                cycles = -(-work // vector.bytes_per_cycle) * (vector.slow_passes if detail.is_slow else 1)
                if detail.can_join and 0 < len(in_pass) < vector.fused and in_pass[-1] in after:
                    # It takes each element straight from the instruction before, a cycle later.
                    start = max(now, pass_start + 1, *[ends[each] for each in after if each not in in_pass])
                    stop = max(start + cycles, free[unit] + 1)
                else:
                    start, in_pass = max(now, free[unit], *[ends[each] for each in after]), []
                    stop = start + cycles
                pass_start, end = start, stop + vector.latency
                in_pass += [i] * detail.can_join
            else:
                start = max(now, free[unit], *(last_end if unit == BARRIER else [ends[each] for each in after]))
                if unit == MATRIX:
                    stop, end = start + work, start + work + chip.matrix.latency
                else:
                    stop, end = yield now, start, event
            free[unit], last_end[unit] = stop, (end := max(end, last_end[unit]))
            ends[i] = stop if unit == OUTPUTS else end  # A store's buffer is free once its data has left.
            queue.append(start)
            starts.append(start)
            stops.append(stop if unit <= VECTOR else end)
            now = end if blocks else now if depth else start
        self._finish[number] = max(now + self._trace.issued[number] - issued, *last_end)

    def _serve(self) -> None:
        chip = self._chip
        cores = [self._core(number) for number in range(len(self._trace.events))]
        requests: list[tuple[int, int, int, Event]] = []
        waiting: dict[Any, list[tuple[int, int]]] = {}

        def resume(number: int, times: Any) -> None:
            try:
                issued, start, event = cores[number].send(times)
            except StopIteration:
                return
            heapq.heappush(requests, (issued, number, start, event))

        for number in range(len(cores)):
            resume(number, None)
        while requests or waiting:
            if requests:
                _, number, start, event = heapq.heappop(requests)
                detail, cluster = event[-1], number // chip.cores
                if event[1] == BARRIER:
                    place, count = detail, detail.cores
                elif detail.route == "multicast" and chip.bus.multicast:
                    place, count = cluster, chip.cores
                else:
                    resume(number, self._transfer(cluster, start, event))
                    continue
                waiting.setdefault(place, []).append((number, start))
                if len(waiting[place]) < count:
                    continue
            else:  # Where more cores than a barrier counts race for it, they may pair up in another way than they did.
                place = next(iter(waiting))
            members = waiting.pop(place)
            start = max(start for _, start in members)
            end = start + chip.issue.barrier_cycles
            times = self._transfer(place, start, event) if isinstance(place, int) else (end, end)
            for number, _ in members:
                resume(number, times)

    def _transfer(self, cluster: int, start: int, event: Event) -> tuple[int, int]:
        """Its data streams through all the wires on its way at once. The channel is free before the latency is over."""
        chip, (_, unit, _, nbytes, _, _, transfer) = self._chip, event
        assert isinstance(transfer, Transfer)
        stop, latency = start + math.ceil(nbytes / chip.dma.bytes_per_cycle), 0
        if transfer.route == "cdma":
            stop = max(stop, self._links[cluster].carry(start, nbytes))
            latency = chip.bus.cdma_latency
        elif transfer.route != "core":
            stop = max(stop, self._buses[cluster].carry(start, nbytes))
        if transfer.dram:
            passed, latency = self._off_chip.access(cluster, start, transfer.dram, writes=unit == OUTPUTS)
            stop = max(stop, passed)
            self._figures.moved[UNITS[unit]] += transfer.elements
        return stop, stop + latency + chip.dma.latency

    def _busy(self, number: int) -> list[int]:
        """For each unit, the cycles in which it worked for this core and no unit before it did."""
        units = np.array([event[1] for event in self._trace.events[number]], np.int64)
        starts = np.array(self._starts[number], np.int64)
        stops = np.array(self._stops[number], np.int64)
        order = np.argsort(starts, kind="stable")
        # Row u has the events of the units up to u. Each adds the cycles that it reaches beyond the earlier ones.
        stops = np.where(units[order] <= np.arange(len(UNITS))[:, None], stops[order], 0)
        reached = np.maximum.accumulate(np.concatenate([np.zeros((len(UNITS), 1), np.int64), stops], axis=1), axis=1)
        covered = np.maximum(stops - np.maximum(starts[order], reached[:, :-1]), 0).sum(axis=1)
        return np.diff(covered, prepend=0).tolist()

    def figures(self, spans: bool) -> Figures:
        figures = self._figures
        cores = self._chip.all_cores
        launch = self._chip.issue.launch_cycles
        total, sums = max(self._finish), Counter[str]()
        for number, finish in enumerate(self._finish):
            sums.update(busy := dict(zip(UNITS, self._busy(number), strict=True)))
            sums["scalar"] += finish - sum(busy.values())
        sums["idle"] = total * cores - sums.total()
        means = Counter({cause: cycles // cores for cause, cycles in sums.items()})
        means[sums.most_common(1)[0][0]] += total - means.total()  # What rounding lost.
        figures.cycles, figures.matrix_cycles = launch + total, means.pop("matrix")
        figures.stalls = means + Counter(launch=launch)
        if spans:
            figures.spans = [
                Span(number, UNITS[event[1]], event[2], launch + start, launch + stop)
                for number, events in enumerate(self._trace.events)
                for event, start, stop in zip(events, self._starts[number], self._stops[number], strict=True)
            ]
        return figures
