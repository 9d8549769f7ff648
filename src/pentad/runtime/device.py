"""What a back end implements: a device, its queue, and plans that run on that queue."""

from __future__ import annotations

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from pentad.ir.program import Kernel
from pentad.ir.text import to_text
from pentad.runtime import cache, report
from pentad.runtime.launch import Schedule
from pentad.runtime.memory import Buffer, Pool
from pentad.runtime.target import Target


class Plan(ABC):
    """A schedule made ready for one device. Running it puts no Python between its kernels."""

    @abstractmethod
    def run(self, bindings: Sequence[int]) -> None:
        """Queues the launches. `bindings` holds an address, or a scalar's bits, for each of the schedule's."""


class Event(ABC):
    """A moment in a queue's work."""

    @abstractmethod
    def seconds_since(self, earlier: Event) -> float:
        """Waits for this event, and returns the device's time between the two."""


class Queue(ABC):
    """Work that runs in the order in which it was given. The host may run ahead of it."""

    def __init__(self, pool: Pool) -> None:
        self.lock = threading.RLock()
        self._pool = pool
        self._arena = pool.allocate(0)

    def arena(self, nbytes: int) -> int:
        """The address of room for a plan's temporaries. Plans run one at a time, so they all share it."""
        if self._arena.nbytes < nbytes:
            self._arena = self._pool.allocate(nbytes)
        return self._arena.address

    @abstractmethod
    def upload(self, address: int, array: np.ndarray[Any, Any]) -> None:
        """Copies a contiguous host array to the device. The array may change once this returns."""

    @abstractmethod
    def download(self, array: np.ndarray[Any, Any], address: int) -> None:
        """Fills a contiguous host array, after the work before it is done."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the work given so far, and raises what its kernels reported."""

    @abstractmethod
    def record(self) -> Event: ...


class Device(ABC):
    """A processor with its memory. It equals its name, so `x.device == "cpu"` works."""

    name: str
    description: str
    memory_bytes: int
    shares_host_memory: bool
    dlpack: tuple[int, int]  # DLPack's type and number for the device.
    target: Target
    pool: Pool
    queue: Queue

    def __init__(self) -> None:
        self._by_kernel: weakref.WeakKeyDictionary[Kernel, Any] = weakref.WeakKeyDictionary()
        self._by_text: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and self.name in (other, other.removesuffix(":0")))

    def __hash__(self) -> int:
        return hash(self.name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Device:
        return self

    def allocate(self, nbytes: int) -> Buffer:
        return self.pool.allocate(nbytes)

    def plan(self, schedule: Schedule) -> Plan:
        """Compiles the schedule's kernels, or finds them in a cache, and prepares their launches."""
        cache.counts["planned"] += 1
        return self._plan(schedule, [self._function(launch.kernel) for launch in schedule.launches])

    def _function(self, kernel: Kernel) -> Any:
        if (function := self._by_kernel.get(kernel)) is None:
            text = f"{report.register(kernel)}\n{to_text(kernel, locations=False)}"
            if (function := self._by_text.get(text)) is None:
                target = self.target
                key = f"{target.triple} {target.processor} {target.flags} {target.near_bytes}\n{text}"
                function = self._load(kernel, cache.cached(key, lambda: self._compile(kernel)))
            self._by_kernel[kernel] = self._by_text[text] = function
        return function

    @abstractmethod
    def _compile(self, kernel: Kernel) -> bytes:
        """Machine code, in a form that can be stored."""

    @abstractmethod
    def _load(self, kernel: Kernel, code: bytes) -> Any:
        """An object that keeps the code loaded for as long as it lives."""

    @abstractmethod
    def _plan(self, schedule: Schedule, functions: list[Any]) -> Plan: ...
