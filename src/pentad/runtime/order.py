"""Keeps tensors values on a device with several queues, by making a queue wait where it would race with another.

Each queue counts its pieces of work, and has a vector clock: how far into every other queue's count its own next
piece is known to come. Each block of memory remembers the counts at which it was last written and read. A use that
the clock does not cover waits for an event. Blocks are known by address, so one that the pool hands out again still
waits for its earlier users.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pentad.runtime.memory import Buffer
from pentad.runtime.queue import Event, Queue

Clock = Counter[Queue]


class Moment(NamedTuple):
    """An event, with the work that comes before it."""

    event: Event
    clock: Clock


class Order:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._clocks: defaultdict[Queue, Clock] = defaultdict(Counter)
        self._finished: Clock = Counter()  # What the host knows to be done.
        self._probes: dict[Queue, Moment] = {}
        self._last_write: dict[int, dict[Queue, int]] = {}
        self._uses: dict[int, dict[Queue, int]] = {}  # That write, and the reads since.

    def record(self, queue: Queue) -> Moment:
        with self._lock:
            clock = self._clocks[queue].copy()
            return Moment(queue.record(), clock)

    def wait(self, queue: Queue, moment: Moment) -> None:
        with self._lock:
            queue.wait(moment.event)
            self._clocks[queue] |= moment.clock

    def passed(self, clock: Clock) -> None:
        """Notes that the host has waited for this work, and raises the failures of the queues that took part."""
        with self._lock:
            self._finished |= clock
        for queue in clock:
            if queue.has_failed():
                queue.synchronize()

    def clock(self, queue: Queue) -> Clock:
        with self._lock:
            return self._clocks[queue].copy()

    @contextmanager
    def using(self, queue: Queue, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> Iterator[None]:
        """Surrounds the giving of one piece of work to `queue`."""
        with self._lock:
            conflicts = [self._last_write.get(buffer.address, {}) for buffer in reads]
            conflicts += [self._uses.get(buffer.address, {}) for buffer in writes]
            for other, count in (use for uses in conflicts for use in uses.items()):
                if not self._comes_before(other, count, queue):
                    self.wait(queue, self.record(other))
        try:
            yield
        finally:
            # Counted only now, so that an event with this count is certain to lie behind the work.
            with self._lock:
                clock = self._clocks[queue]
                clock[queue] += 1
                for buffer in reads:
                    self._uses.setdefault(buffer.address, {})[queue] = clock[queue]
                for buffer in writes:
                    self._last_write[buffer.address] = {queue: clock[queue]}
                    self._uses[buffer.address] = {queue: clock[queue]}

    def is_free_for(self, queue: Queue, address: int) -> bool:
        """Whether `queue` could write the block without waiting for another."""
        with self._lock:
            uses = self._uses.get(address, {}).items()
            return all(self._comes_before(other, count, queue) or self._is_done(other, count) for other, count in uses)

    def forget_finished(self) -> None:
        with self._lock:
            for address, uses in list(self._uses.items()):
                if all(count <= self._finished[queue] for queue, count in uses.items()):
                    del self._uses[address]
                    self._last_write.pop(address, None)

    def _comes_before(self, other: Queue, count: int, queue: Queue) -> bool:
        return count <= self._clocks[queue][other] or count <= self._finished[other]

    def _is_done(self, queue: Queue, count: int) -> bool:
        """Asks the device, through at most one pending event for each queue."""
        if queue not in self._probes:
            self._probes[queue] = self.record(queue)
        if self._probes[queue].event.done() and not any(q.has_failed() for q in self._probes[queue].clock):
            self._finished |= self._probes.pop(queue).clock
        return count <= self._finished[queue]
