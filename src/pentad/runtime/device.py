"""What a back end implements: a device, its queue, and plans that run on a queue.

The least is `Device._compile`, `_load` and `_plan`, `Plan.enqueue`, and a `Queue` with its three abstract methods. A
back end whose queues can run side by side also has `Device._new_queue`, and events of its own.
"""

from __future__ import annotations

import threading
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from pentad.errors import DeviceError
from pentad.ir.lazy import lazy
from pentad.ir.program import Kernel
from pentad.ir.text import to_text
from pentad.runtime import cache, observer, progress, report
from pentad.runtime.launch import Schedule
from pentad.runtime.memory import Buffer, MemoryStats, Pool
from pentad.runtime.order import Moment, Order
from pentad.runtime.queue import Event, HostArray, Queue
from pentad.runtime.target import Target

__all__ = ["Device", "Event", "Plan", "Queue", "chosen_devices"]

_FEWEST_FOR_THREADS, _COMPILING_THREADS = 8, 4
# Those of the `with` blocks that this thread or task is in, from the outermost.
chosen_devices: ContextVar[tuple[Device, ...]] = ContextVar("devices", default=())


class Plan(ABC):
    """A schedule made ready for one device. Running it puts no Python between its kernels."""

    device: Device  # `Device.plan` sets these two.
    schedule: Schedule

    def run(
        self,
        bindings: Sequence[int],
        buffers: Sequence[Buffer] = (),
        written: Sequence[int] = (),
        queue: Queue | None = None,
    ) -> None:
        """Gives the launches to `queue`, by default the current one. Every kernel that runs passes through here.

        `bindings` holds an address, or a scalar's bits, for each of the schedule's. The addresses lie in `buffers`,
        of which those at the positions `written` change.
        """
        device = self.device
        queue = queue or device.current_queue()
        watcher = observer.active
        with queue.lock:
            if device.order is None or not buffers:
                return watcher.run(self, queue, bindings) if watcher else self.enqueue(queue, bindings)
            queue.arena(self.schedule.arena_bytes)
            with device.using(queue, buffers, [queue.arena_buffer, *(buffers[i] for i in written)]):
                return watcher.run(self, queue, bindings) if watcher else self.enqueue(queue, bindings)

    @abstractmethod
    def enqueue(self, queue: Any, bindings: Sequence[int]) -> None:
        """The back end's part of `run`, which an observer calls in its turn. The caller holds the queue's lock."""


class Device(ABC):
    """A processor with its memory. It equals its `name`, so `x.device == "cpu"` works.

    Its `description` names the hardware, and `memory_bytes` is all its memory.
    """

    name: str
    description: str
    memory_bytes: int
    shares_host_memory: bool
    peak_flops = (0.0, 0.0)  # In theory, of a GPU's plain cores in float32, and of its Tensor Cores in float16.
    is_simulated = False  # Whether its times say nothing of any hardware.
    dlpack: tuple[int, int]  # DLPack's type and number for the device.
    target: Target
    pool: Pool
    queue: Queue  # The default one.

    def __init__(self) -> None:
        self.order: Order | None = None  # While there is one queue, its own order is enough.
        self.chosen_queues: ContextVar[tuple[Queue, ...]] = ContextVar("queues", default=())
        self._more_queues: list[Queue] = []
        self.spare_queues: list[Queue] = []  # A queue lives for ever, since work and failures may be left in it.
        self._by_kernel: weakref.WeakKeyDictionary[Kernel, Any] = weakref.WeakKeyDictionary()
        self._by_text: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    @lazy
    def key(self) -> str:
        """For caches of plans. It changes when the device's target does, as a simulated chip's can."""
        return self.name

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and self.name in (other, other.removesuffix(":0")))

    def __hash__(self) -> int:
        return hash(self.name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Device:
        return self

    def __enter__(self) -> Device:
        chosen_devices.set((*chosen_devices.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        chosen_devices.set(chosen_devices.get()[:-1])

    @property
    def units(self) -> int:
        """The cores or multiprocessors."""
        return self.target.units

    @property
    def instruction_set(self) -> str:
        """Such as "AVX2" or "sm_90a"."""
        return self.target.instruction_set

    @property
    def rough_speed(self) -> tuple[float, float, float]:
        """For choosing between devices: the seconds that an op costs at least, and FLOPs and bytes a second."""
        if self.is_simulated:
            return 1e-2, 1e7, 1e7
        if self.shares_host_memory:
            return 1e-6, self.units * self.target.lanes * 6e9, self.units * 8e9
        if self.peak_flops[0]:
            return 2e-6, self.peak_flops[0], self.units * 2e10
        return 3e-5, self.units * 1.5e10, self.units * 4e9

    @property
    def card(self) -> str | None:
        """Tells a host's NVIDIA GPUs apart, whatever number each process knows them by. None for other devices."""
        return None

    def with_units(self, units: int) -> Device:
        """The same hardware with so many workers, if it has a choice."""
        return self

    # Memory

    def allocate(self, nbytes: int) -> Buffer:
        return self.pool.allocate(nbytes)

    def allocate_pinned(self, nbytes: int) -> HostArray:
        """Bytes on the host that the device can copy while the host goes on."""
        return np.empty(nbytes, np.uint8)

    def memory_stats(self) -> MemoryStats:
        """The bytes that are `allocated` now, their `peak`, and those `reserved` from the system."""
        return self.pool.stats()

    def release_memory(self) -> None:
        """Gives the memory that no tensor uses back to the device, and starts a new peak."""
        self.synchronize()
        for queue in (self.queue, *self._more_queues):
            queue.release_arena()
        self.pool.release()
        self.pool.reset_peak()

    # Queues

    def current_queue(self) -> Queue:
        chosen = self.chosen_queues.get()
        return chosen[-1] if chosen else self.queue

    def take_queue(self) -> Queue:
        """A queue for the caller alone, until it is put among the `spare_queues`. Or the only one."""
        with self.queue.lock:
            if self.spare_queues:
                return self.spare_queues.pop()
            if (queue := self._new_queue()) is None:
                return self.queue
            if self.order is None:
                self._before_order = self.queue.record()
                order = self.order = Order()
                self.pool.suits = lambda address: order.is_free_for(self.current_queue(), address)
            queue.wait(self._before_order)  # What that work used was not noted.
            self._more_queues.append(queue)
            return queue

    def _new_queue(self) -> Queue | None:
        """None if the device has one queue. All of the user's are then that one, which breaks no promise of order."""
        return None

    def foreign_queue(self, stream: int) -> Queue:
        """Another library's stream, for work on that library's arrays alone."""
        raise DeviceError(f"{self} cannot run on another library's stream.")

    @contextmanager
    def using(self, queue: Queue, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> Iterator[None]:
        """Surrounds the giving of work on buffers to `queue`, and orders it against the other queues' work."""
        if self.order is None:
            yield
            return
        with self.order.using(queue, reads, writes):
            yield
        # Another library reuses what it has freed at once, as if every queue were the default one.
        if queue is not self.queue and (owners := [buffer for buffer in reads if buffer.pool is None]):
            queue.hold(owners)

    def record(self, queue: Queue) -> Moment:
        return self.order.record(queue) if self.order else Moment(queue.record(), Counter())

    def wait(self, queue: Queue, moment: Moment) -> None:
        if self.order:
            self.order.wait(queue, moment)
        else:
            queue.wait(moment.event)

    def reach(self, moment: Moment) -> None:
        """Waits for a moment, and raises the failures of the work before it."""
        with observer.span("wait", f"wait for {self.name}"):
            moment.event.synchronize()
        if self.order:
            self.order.passed(moment.clock)

    def finish(self, queue: Queue) -> None:
        """Waits for a queue, and raises what its kernels reported, or those that it has waited for."""
        clock = self.order.clock(queue) if self.order else None
        with observer.span("wait", f"wait for {self.name}"):
            queue.synchronize()
        queue.drop_finished()
        if self.order and clock:
            self.order.passed(clock)

    def synchronize(self) -> None:
        """Waits for all the work given to this device, and raises what its kernels reported."""
        for queue in (self.queue, *self._more_queues):
            self.finish(queue)
        if self.order:
            self.order.forget_finished()

    # Kernels

    def plan(self, schedule: Schedule) -> Plan:
        """Compiles the schedule's kernels, or finds them in a cache, and prepares their launches."""
        cache.counts["planned"] += 1
        kernels = [launch.kernel for launch in schedule.launches]
        self._compile_side_by_side([kernel for kernel in dict.fromkeys(kernels) if kernel not in self._by_kernel])
        plan = self._plan(schedule, list(map(self._function, progress.compiling(kernels))))
        plan.device, plan.schedule = self, schedule
        return plan

    def _compile_side_by_side(self, kernels: Sequence[Kernel]) -> None:
        """While one thread is in LLVM or in a driver's assembler, another can run our passes."""
        if len(kernels) < _FEWEST_FOR_THREADS or self.is_simulated or not progress.has_threads():
            return
        over = threading.Event()
        pool = ThreadPoolExecutor(_COMPILING_THREADS, initializer=progress.work_until, initargs=(over,))
        try:
            results = pool.map(self._function, kernels)
            for _ in progress.compiling(kernels):
                next(results)
        finally:  # Ctrl-C does not wait for them.
            over.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _function(self, kernel: Kernel) -> Any:
        if (function := self._by_kernel.get(kernel)) is None:
            text = f"{report.register(kernel)}\n{to_text(kernel, locations=False)}"
            if (function := self._by_text.get(text)) is None:
                target = self.target
                key = f"{target.triple} {target.processor} {target.flags} {target.near_bytes}\n{text}"
                with observer.span("compile", kernel.name):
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
