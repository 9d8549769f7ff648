"""Times launches on copies of their arrays, so that the user's own are never touched."""

import statistics
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

from pentad.ir.types import uint8
from pentad.lang import borrowed, tiles
from pentad.lang.array import Array
from pentad.lang.call import Call, Prepared
from pentad.lang.launcher import const
from pentad.lang.specialize import Triple, tile_template
from pentad.runtime import report
from pentad.runtime.device import Device
from pentad.runtime.launch import Schedule
from pentad.runtime.view import Form

_ALIGNMENT = 256  # A copy lies at the same place between two multiples of this, so it compiles and runs alike.
_FEWEST_RUNS, _MOST_RUNS, _SECONDS = 3, 25, 0.05


@tile_template
def copy_bytes(source: Array, destination: Array, TILE: const) -> None:
    at = tiles.program_id(0) * TILE
    tiles.store(destination, at, tiles.load(source, at, (TILE,)))


@dataclass
class _Stretch:
    """The bytes of arrays that overlap."""

    start: int
    stop: int
    members: list[int]


class _Copy:
    def __init__(self, device: Device, stretch: _Stretch) -> None:
        self.members = stretch.members
        nbytes = stretch.stop - stretch.start
        tile = 4 * device.target.tile_elements
        self.buffer = device.allocate(nbytes + _ALIGNMENT)
        self.shift = self.buffer.address + stretch.start % _ALIGNMENT - stretch.start
        self._addresses = [stretch.start, stretch.start + self.shift]
        views = [Form(uint8, (nbytes,), (1,), stretch.start % _ALIGNMENT == 0).view() for _ in range(2)]
        launch = copy_bytes.bind(device.target, -(-nbytes // tile), *views, tile)
        self._plan = device.plan(Schedule([launch], [view.source for view in views]))  # type: ignore[misc]

    def refresh(self) -> None:
        self._plan.run(self._addresses)


class Trial:
    def __init__(self, device: Device, arrays: Sequence[Any], on_tensors: bool) -> None:
        device.synchronize()  # What earlier kernels printed or reported is the user's.
        self._device, self._context = device, copy_context()
        self._context.run(report.muted.set, True)
        self._context.run(self._copy, arrays, on_tensors)

    def _copy(self, arrays: Sequence[Any], on_tensors: bool) -> None:
        self._originals = arrays[0]._for_trial(arrays) if on_tensors else list(map(borrowed.lend, arrays))
        stretches: list[_Stretch] = []
        spans = [[x.address + offset for offset in borrowed.reach(x.form)] for x in self._originals]
        for i, (start, stop) in sorted(enumerate(spans), key=lambda pair: pair[1]):
            if not stretches or start >= stretches[-1].stop:
                stretches.append(_Stretch(start, stop, []))
            stretches[-1].stop = max(stop, stretches[-1].stop)
            stretches[-1].members.append(i)
        self._copies = [_Copy(self._device, stretch) for stretch in stretches]
        self._device.synchronize()  # Another queue may have been using the copies' memory.
        for copy in self._copies:
            copy.refresh()
        shifts = {i: copy.shift for copy in self._copies for i in copy.members}
        self._addresses = [x.address + shifts[i] for i, x in enumerate(self._originals)]

    def seconds(self, call: Call, grid: Triple, numbers: Sequence[float]) -> float:
        return self._context.run(self._seconds, call, grid, numbers)

    def _seconds(self, call: Call, grid: Triple, numbers: Sequence[float]) -> float:
        device = self._device
        overlaps = any(len(copy.members) > 1 for copy in self._copies)
        prepared = Prepared(call, device, grid, [x.form for x in self._originals], overlaps)
        plan, bindings = prepared.plan, prepared.bindings(self._addresses, numbers)
        if device.is_simulated:  # A run there could only hide a fault that the user is looking for.
            return 0.0
        queue, times = device.current_queue(), list[float]()
        while len(times) <= _FEWEST_RUNS or (len(times) <= _MOST_RUNS and sum(times[1:]) < _SECONDS):
            try:
                start = queue.record()
                plan.run(bindings)
                times.append(queue.record().seconds_since(start))
                queue.synchronize()
            finally:  # Each run finds what the real one will: a kernel may take its indices from what it writes.
                for copy in self._copies:
                    if not set(copy.members).isdisjoint(prepared.written):
                        copy.refresh()
        queue.synchronize()
        return statistics.median(times[1:])
