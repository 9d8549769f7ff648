"""The emulator as a device. It describes itself as an H100, so the library gives it the kernels of one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pentad.errors import DeviceError
from pentad.ir import Kernel
from pentad.runtime import host, room
from pentad.runtime.device import Device, Plan
from pentad.runtime.launch import Schedule
from pentad.runtime.memory import Pool
from pentad.runtime.target import Target
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.emulator.launch import Program

_ALIGNMENT = 256  # That of a GPU's buffers, on which the counts of sectors depend.


def count() -> int:
    return 1


def open_device(index: int) -> Device:
    if index:
        raise DeviceError(f"There is no emulator:{index}. There is one emulator.")
    return Emulator(cuda_target("sm_90a"))


class Emulator(Device):
    is_simulated = True

    def __init__(self, gpu: Target) -> None:
        super().__init__()
        self.name, self.description = "emulator", "A GPU in NumPy, with checks"
        self.target = replace(
            gpu, instruction_set=f"emulated {gpu.instruction_set}", features=gpu.features - {"ptx"} | {"bounds"}
        )
        self.memory_bytes = host.memory_bytes()
        self.shares_host_memory = True
        self.dlpack = (1, 0)
        self.pool = Pool(self.name, lambda nbytes: host.reserve(nbytes, _ALIGNMENT), idle_limit=1 << 28)
        self.queue = host.HostQueue(self.pool)

    def _function(self, kernel: Kernel) -> Program:
        """Kernels with the same instructions share nothing here, since each error shows its own kernel's lines."""
        if kernel not in self._by_kernel:
            self._by_kernel[kernel] = self._load(kernel, self._compile(kernel))
        return self._by_kernel[kernel]

    def _compile(self, kernel: Kernel) -> bytes:
        return b""  # It runs the IR itself.

    def _load(self, kernel: Kernel, code: bytes) -> Program:
        return Program(replace(kernel), self.target)  # A copy, or the program would keep its own key alive.

    def _plan(self, schedule: Schedule, functions: list[Any]) -> Plan:
        return _Plan(functions)


class _Plan(Plan):
    def __init__(self, programs: list[Program]) -> None:
        self._programs = programs

    def enqueue(self, queue: host.HostQueue, bindings: Sequence[int]) -> None:
        given = self.schedule.arguments(queue.arena(self.schedule.arena_bytes), bindings)
        for launch, program, words in zip(self.schedule.launches, self._programs, given, strict=True):
            with queue.report.delivering():
                program.run(launch, words, queue.report)
        room.unwritten.clear()
