"""The cpu device. Its queue is the calling thread: a plan is one native call, done when it returns."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pentad.errors import DeviceError, KernelError
from pentad.ir import Kernel
from pentad.runtime import room
from pentad.runtime.cache import optimizing
from pentad.runtime.device import Device, Plan
from pentad.runtime.host import HostQueue, memory_bytes, reserve
from pentad.runtime.launch import FIRST_BINDING, REPORT, ZERO, Schedule, Word
from pentad.runtime.memory import Buffer, Pool
from pentad.runtime.target import Target
from pentad.targets.cpu import host
from pentad.targets.cpu.codegen import to_llvm
from pentad.targets.cpu.workers import MAX_WORDS, Workers, system_functions
from pentad.targets.llvm import toolchain

_TASKS_A_WORKER = 16  # Enough to even out a slow core, and few enough that claiming them costs nothing.


def count() -> int:
    return 1


def open_device(index: int) -> Device:
    if index:
        raise DeviceError(f"There is no cpu:{index}. All cores together are the one device cpu.")
    return CpuDevice(host.host_target())


class CpuQueue(HostQueue):
    def __init__(self, pool: Pool, target: Target) -> None:
        super().__init__(pool)
        self.workers = Workers(target, self.report.address)
        self._no_arena = self.arena_buffer

    def lend_arena(self, nbytes: int) -> Buffer:
        """A signal's handler may run a plan in the middle of another. Until the arena is back, it gets a new one."""
        self.arena(nbytes)
        arena, self.arena_buffer = self.arena_buffer, self._no_arena
        return arena


class CpuPlan(Plan):
    def __init__(self, schedule: Schedule, libraries: list[toolchain.Library], workers: int) -> None:
        self._libraries, self._arena_bytes = libraries, schedule.arena_bytes
        self._pack = struct.Struct(f"{FIRST_BINDING + len(schedule.bindings)}Q").pack
        self._parallel = workers > 1 and any(launch.programs > 1 for launch in schedule.launches)
        commands: list[int] = []
        for launch, library in zip(schedule.launches, libraries, strict=True):
            words = [*(Word(ZERO, size) for size in launch.grid), Word(REPORT, 0)]
            words += map(schedule.word, launch.arguments)
            if len(words) > MAX_WORDS:
                raise KernelError(f"{launch.kernel.name} has more than {MAX_WORDS} numbers as arguments.")
            tasks = min(launch.programs, workers * _TASKS_A_WORKER) if workers > 1 else 1
            commands += [library.addresses["run"], launch.programs, tasks, len(words)]
            commands += [number % (1 << 64) for word in words for number in word]
        self._commands = np.array([*commands, 0], np.uint64)
        self._first = self._commands.ctypes.data if commands else None

    def enqueue(self, queue: CpuQueue, bindings: Sequence[int]) -> None:
        arena = self._arena_bytes and queue.lend_arena(self._arena_bytes)
        table = self._pack(0, arena and arena.address, queue.report.address, *bindings)
        try:
            queue.workers.execute(self._first, table, self._parallel)
        except BaseException:
            queue.report.clear()
            raise
        room.unwritten.clear()
        if arena:
            queue.arena_buffer = arena
        queue.report.deliver()


class CpuDevice(Device):
    queue: CpuQueue

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.name, self.description, self.target = "cpu", host.host_name(), target
        self.memory_bytes = memory_bytes()
        self.shares_host_memory, self.dlpack = True, (1, 0)
        self.pool = Pool("cpu", reserve, idle_limit=min(self.memory_bytes // 16, 1 << 30))
        self.queue = CpuQueue(self.pool, target)
        self._imports = system_functions("memcpy", "memmove", "memset")

    def with_units(self, units: int) -> Device:
        return self if units == self.units else CpuDevice(replace(self.target, units=units))

    def _compile(self, kernel: Kernel) -> bytes:
        return toolchain.to_object(to_llvm(kernel, self.target), self.target, optimizing())

    def _load(self, kernel: Kernel, code: bytes) -> toolchain.Library:
        return toolchain.Library(code, ["run"], self._imports)

    def _plan(self, schedule: Schedule, functions: list[Any]) -> Plan:
        return CpuPlan(schedule, functions, self.target.units)
