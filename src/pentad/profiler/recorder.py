"""Times what the runtime does. Each launch gets an event before and after it, and nothing waits for those.

A plan's kernels are launched one by one here, so that each has its own time. They are the same kernels on the same
memory in the same order, so results do not change.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
import weakref
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from time import perf_counter_ns as now
from typing import Any, NamedTuple

from pentad.errors import DeviceError
from pentad.ir.program import Location
from pentad.profiler import roofline
from pentad.profiler.gate import Gate
from pentad.profiler.log import Log
from pentad.profiler.work import Work, describe
from pentad.runtime import observer, origin
from pentad.runtime.device import Device, Event, Plan, Queue
from pentad.runtime.launch import FIRST_BINDING
from pentad.runtime.view import Scalar

_BATCH = 32  # Launches behind one gate.
_MOST_PENDING = 1024  # Batches whose events have not been read. Beyond this, the host waits for the oldest.


def _label(category: str, name: str, track: str, location: Location | None, **args: Any) -> str:
    if location:
        args |= {"file": location.file, "line": location.line, "code": location.code}
    return json.dumps({"cat": category, "name": name, "track": track, "args": args})


@lru_cache(4096)
def _host_label(category: str, name: str, thread: str, location: Location | None) -> str:
    return _label(category, name, f"host {thread}", location)


def _on_host(category: str, name: str, location: Location | None, start: int, end: int) -> tuple[str, int, int]:
    thread = f"{threading.current_thread().name} {threading.get_native_id()}"
    return _host_label(category, name, thread, location), start, end - start


class _Piece:
    """One launch of a plan."""

    def __init__(self, plan: Plan, position: int, work: Work) -> None:
        schedule, self._bindings = plan.schedule.only(position)
        self._alone = plan.device.plan(schedule) if len(plan.schedule.launches) > 1 else None
        self.work, self._labels = work, dict[Any, str]()
        self._arithmetic = roofline.arithmetic(work.launch.kernel, plan.device.target)
        given = {i: x for i, x in enumerate(work.launch.arguments) if isinstance(x, Scalar) and x.value is None}
        self._scalars = {i: plan.schedule.word(x).entry - FIRST_BINDING for i, x in given.items() if work.is_counted}

    def run(self, whole: Plan, queue: Queue, bindings: Sequence[int]) -> None:
        if self._alone:
            return self._alone.enqueue(queue, [bindings[i] for i in self._bindings])
        return whole.enqueue(queue, bindings)

    def label(self, track: _Track, caller: Location | None, bindings: Sequence[int]) -> str:
        work, launch = self.work, self.work.launch
        flops, nbytes = amounts = work.amounts({i: bindings[place] for i, place in self._scalars.items()})
        if (key := (track.name, work.location or caller, amounts)) not in self._labels:
            self._labels[key] = _label(
                "kernel",
                work.name,
                *key[:2],
                device=track.device,
                kernel=launch.kernel.name,
                ops=work.ops,
                grid=launch.grid,
                block=launch.kernel.threads,
                arithmetic=self._arithmetic,
                flops=flops.number,
                flops_bound=flops.bound,
                bytes=nbytes.number,
                bytes_bound=nbytes.bound,
            )
        return self._labels[key]


class _Batch(NamedTuple):
    """Work that lies between neighbouring events, with a label for each piece."""

    given_at: int
    events: list[Event]
    labels: list[str]


class _Track:
    """A queue, with its device's times put on the host's clock."""

    def __init__(self, device: Device, queue: Queue, number: int) -> None:
        self.name = f"{device.name} queue {number}"
        self.device = roofline.identity(device)
        self.gate = Gate(device, queue) if device.target.has("ptx") else None
        self.pending: deque[_Batch] = deque()
        self._last = queue.record()
        self._last.synchronize()
        self._last_time = now()

    def read(self, wait: bool) -> Iterator[tuple[str, int, int]]:
        while self.pending and (wait or len(self.pending) > _MOST_PENDING or self.pending[0].events[-1].done()):
            given_at, events, labels = self.pending.popleft()
            gap, *lengths = (round(b.seconds_since(a) * 1e9) for a, b in itertools.pairwise([self._last, *events]))
            # The two clocks drift apart. But work starts after it was given, and has ended by now.
            time = max(min(self._last_time + gap, now() - sum(lengths)), given_at, self._last_time)
            for label, length in zip(labels, lengths, strict=True):
                yield label, time, max(length, 0)
                time += max(length, 0)
            self._last, self._last_time = events[-1], time


class _Paused(threading.local):
    depth = 0


class Recorder:
    """The process's one observer. It writes to every log that is open, so profiles may nest."""

    def __init__(self) -> None:
        self._pieces: weakref.WeakKeyDictionary[Plan, list[_Piece]] = weakref.WeakKeyDictionary()
        self._paused = _Paused()
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.RLock()
        self._logs: list[Log] = []
        self._tracks: dict[Queue, _Track] = {}
        self._queues: Counter[str] = Counter()
        observer.active = None

    def open(self, log: Log) -> None:
        with self._lock:
            self.flush()
            self._logs.append(log)
            observer.active = self

    def close(self, log: Log) -> None:
        with self._lock:
            self.flush()
            self._logs = [other for other in self._logs if other is not log]
            observer.active = self if self._logs else None

    def flush(self) -> None:
        """Waits for the work that has been given, and records it."""
        with contextlib.suppress(DeviceError):  # The program hears of a device's failure when it waits itself.
            self._write([], wait=True)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps the profiler's own work in this thread out of the record."""
        self._paused.depth += 1
        try:
            yield
        finally:
            self._paused.depth -= 1

    def _is_idle(self) -> bool:
        return bool(self._paused.depth) or all(log.is_full for log in self._logs)

    def _track(self, device: Device, queue: Queue) -> _Track:
        if queue not in self._tracks:
            with self.paused():
                self._queues[device.name] += queue is not device.queue
                track = _Track(device, queue, self._queues[device.name] * (queue is not device.queue))
            with self._lock:
                self._tracks[queue] = track
        return self._tracks[queue]

    def _write(self, events: list[tuple[str, int, int]], wait: bool = False) -> None:
        with self._lock:
            for track in self._tracks.values():
                events += track.read(wait)
            for log in self._logs if events else ():
                log.add(events)

    # What the runtime calls

    def run(self, plan: Plan, queue: Queue, bindings: Sequence[int]) -> None:
        if self._is_idle() or not plan.schedule.launches:
            return plan.enqueue(queue, bindings)
        track = self._track(plan.device, queue)
        caller = origin.current.location or origin.caller()
        if (pieces := self._pieces.get(plan)) is None:
            works = describe(plan.schedule.launches)
            pieces = self._pieces[plan] = [_Piece(plan, i, work) for i, work in enumerate(works)]
        labels = [piece.label(track, caller, bindings) for piece in pieces]
        queue.arena(plan.schedule.arena_bytes)  # Allocating may wait for the device, so it comes before the gate.
        start = now()
        try:
            for first in range(0, len(pieces), _BATCH):
                with track.gate.closed() if track.gate else contextlib.nullcontext():
                    given_at, events = now(), [queue.record()]
                    try:
                        for piece in pieces[first : first + _BATCH]:
                            try:
                                piece.run(plan, queue, bindings)
                            finally:  # A kernel that fails has run too.
                                events.append(queue.record())
                    finally:
                        track.pending.append(_Batch(given_at, events, labels[first : first + len(events) - 1]))
        finally:
            name = pieces[0].work.name if len(pieces) == 1 else f"{len(pieces)} kernels"
            self._write([_on_host("call", name, caller, start, now())])
        return None

    @contextmanager
    def span(self, category: str, name: str) -> Iterator[None]:
        start = now()
        try:
            yield
        finally:
            if not self._is_idle():
                self._write([_on_host(category, name, origin.caller(), start, now())])

    @contextmanager
    def copy(self, name: str, device: Device, queue: Queue, nbytes: int) -> Iterator[None]:
        if self._is_idle():
            yield
            return
        with self.span("call", name), queue.lock:
            track = self._track(device, queue)
            caller = origin.current.location or origin.caller()
            label = _label("copy", name, track.name, caller, device=track.device, bytes=nbytes)
            given_at, first = now(), queue.record()
            yield
            track.pending.append(_Batch(given_at, [first, queue.record()], [label]))


recorder = Recorder()
