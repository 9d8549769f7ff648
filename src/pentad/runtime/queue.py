"""Queues and events. The defaults suit a back end that finishes each piece of work before it returns."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, TypeAlias

import numpy as np

from pentad.runtime.callers import Callers
from pentad.runtime.locks import new_lock
from pentad.runtime.memory import Pool

HostArray: TypeAlias = np.ndarray[Any, Any]


class Event:
    """A moment in a queue's work. This class is for one that has passed by the time it is recorded."""

    def __init__(self) -> None:
        self._time = time.perf_counter()

    def done(self) -> bool:
        return True

    def synchronize(self) -> None:
        """Waits until it is done."""

    def seconds_since(self, earlier: Event) -> float:
        """Waits for both events, and returns the device's time between the two."""
        return self._time - earlier._time


class Queue(ABC):
    """Work that runs in the order in which it was given. The host may run ahead of it."""

    dlpack_stream: int | None = None  # DLPack's number for it.

    def __init__(self, pool: Pool) -> None:
        self.lock = new_lock()
        self._pool, self.callers = pool, Callers()
        self.arena_buffer = pool.allocate(0)
        self._held: deque[tuple[Event, Any]] = deque()

    def arena(self, nbytes: int) -> int:
        """The address of room for a plan's temporaries. A queue's plans run one at a time, so they all share it."""
        if self.arena_buffer.nbytes < nbytes:
            self.arena_buffer = self._pool.allocate(nbytes)
        return self.arena_buffer.address

    def release_arena(self) -> None:
        with self.lock:
            self.arena_buffer = self._pool.allocate(0)

    def hold(self, owner: Any) -> None:
        """Keeps `owner` alive until the work given so far is done."""
        with self.lock:
            self._held.append((self.record(), owner))
            self.drop_finished()

    def drop_finished(self) -> None:
        with self.lock:
            while self._held and self._held[0][0].done():
                self._held.popleft()

    @abstractmethod
    def upload(self, address: int, array: HostArray) -> None:
        """Copies a contiguous host array to the device. The array may change once this returns."""

    @abstractmethod
    def download(self, array: HostArray, address: int) -> None:
        """Fills a contiguous host array after the work before it is done, and raises what that work reported."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the work given so far, and raises what its kernels reported."""

    def drain(self) -> None:  # noqa: B027
        """For a back end whose copies wait for its kernels, deaf to Ctrl-C: waits for them, and can be interrupted."""

    def start_upload(self, address: int, array: HostArray) -> None:
        """Like `upload`, but it may return first. The caller keeps the array alive."""
        self.upload(address, array)

    def start_download(self, array: HostArray, address: int) -> None:
        self.download(array, address)

    def record(self) -> Event:
        """The moment at which the work given so far is done."""
        return Event()

    def wait(self, event: Event) -> None:
        """Makes later work start after `event`, which is of a queue of the same device."""
        event.synchronize()

    def has_failed(self) -> bool:
        """Whether a kernel has reported a failure that `synchronize` would raise. It does not wait."""
        return False
