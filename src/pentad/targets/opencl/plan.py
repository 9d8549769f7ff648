"""Runs a schedule on an OpenCL device. OpenCL 1.2 has no graphs, so it queues one launch after another."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyopencl as cl

from pentad.ir import Pointer
from pentad.runtime.callers import current
from pentad.runtime.device import Plan
from pentad.runtime.launch import Launch, Schedule
from pentad.targets.opencl.queue import OpenCLQueue, translated


@dataclass(frozen=True, eq=False)
class Function:
    handle: cl.Kernel
    # The arguments are set on the handle, which every plan and queue shares.
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Step:
    def __init__(self, launch: Launch, function: Function, schedule: Schedule) -> None:
        self._function, self._block = function, launch.kernel.threads
        self._threads = tuple(blocks * size for blocks, size in zip(launch.grid, self._block, strict=True))
        self._words = [
            (*schedule.word(argument), parameter.dtype.itemsize, isinstance(parameter.type, Pointer))
            for parameter, argument in zip(launch.kernel.parameters, launch.arguments, strict=True)
        ]

    def enqueue(self, queue: OpenCLQueue, table: Sequence[int]) -> None:
        arguments: list[cl.Buffer | bytes] = []
        for entry, addend, itemsize, is_pointer in self._words:
            if is_pointer:
                buffer, offset = queue.addresses.find(table[entry] + addend)
                arguments += [buffer, (offset // itemsize).to_bytes(8, "little", signed=True)]
            else:
                arguments.append((table[entry] + addend).to_bytes(8, "little")[:itemsize])
        with self._function.lock:
            self._function.handle(queue.commands, self._threads, self._block, *arguments, queue.report_buffer)


class OpenCLPlan(Plan):
    def __init__(self, schedule: Schedule, functions: list[Function]) -> None:
        self._steps = [_Step(launch, f, schedule) for launch, f in zip(schedule.launches, functions, strict=True)]

    def enqueue(self, queue: OpenCLQueue, bindings: Sequence[int]) -> None:
        table = (0, queue.arena(self.schedule.arena_bytes), 0, *bindings)
        queue.may_have_reported = True
        queue.callers.unchecked[current.caller] = object()
        with translated():
            for step in self._steps:
                step.enqueue(queue, table)
            queue.commands.flush()
