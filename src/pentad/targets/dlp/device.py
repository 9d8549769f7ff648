"""The simulated chip as a device. A launch runs its instructions at once, and leaves a trace if one is wanted."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pentad.errors import DeviceError
from pentad.ir import Kernel, Tile
from pentad.runtime import host, report
from pentad.runtime.device import Device, Plan
from pentad.runtime.launch import Schedule
from pentad.runtime.memory import Pool
from pentad.runtime.origin import Origin, caller, current
from pentad.runtime.queue import HostArray, Queue
from pentad.runtime.target import LayerTiling, Target
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.codegen import compile_kernel, dlp_target
from pentad.targets.dlp.core import Machine
from pentad.targets.dlp.launch import Launch
from pentad.targets.dlp.memory import Dram
from pentad.targets.dlp.registers import argument_of
from pentad.targets.dlp.trace import NeedsValues, Trace
from pentad.targets.dlp.translation import Translation

_EXTENSION_DEVICE = 12  # DLPack's type for a device that it does not know.


def count() -> int:
    return 1


def open_device(index: int) -> Device:
    if index:
        raise DeviceError(f"There is no dlp:{index}. There is one simulated chip.")
    return Processor()


class Processor(Device):
    is_simulated = True

    def __init__(self) -> None:
        super().__init__()
        self.name, self.description = "dlp", "A simulated deep-learning processor"
        self.memory_bytes = host.memory_bytes()
        self.shares_host_memory = False
        self.dlpack = (_EXTENSION_DEVICE, 0)
        self.dram, self._keys = Dram(), dict[Target, str]()
        self.pool = Pool(self.name, self.dram.reserve, idle_limit=1 << 28)
        self.queue: _Queue = _Queue(self)
        self._traces: list[list[Trace]] = []  # Of each `running` block that it is in.
        self._choosing = threading.RLock()  # Held by the thread that opened those blocks.
        chip = Chip()
        self._become(Machine(chip, self.dram, values=True), dlp_target(chip))

    def _become(self, machine: Machine, target: Target) -> None:
        self.machine, self.chip, self.target = machine, machine.chip, target
        self.key = self._keys.setdefault(target, f"{self.name} {len(self._keys)}")

    @contextmanager
    def running(
        self, chip: Chip, values: bool = True, tilings: Mapping[str, LayerTiling] | None = None
    ) -> Iterator[list[Trace]]:
        """Makes the device that chip, with the same DRAM. It yields a list that gets the trace of each launch."""
        inner = Machine(chip, self.dram, values), dlp_target(chip, tilings)
        if not self._choosing.acquire(blocking=False):
            raise DeviceError(
                "Another thread is inside pentad.dlp.simulate, and a process has one simulated chip. "
                "Run the simulations one after another, or in separate processes."
            )
        outer = self.machine, self.target
        self._become(*inner)
        self._traces.append(traces := list[Trace]())
        try:
            yield traces
        finally:
            self._traces.pop()
            self._become(*outer)
            self._choosing.release()

    def launch(
        self,
        name: str,
        origin: Origin | None,
        program: Translation,
        grid: tuple[int, int, int],
        arguments: Sequence[int],
        position: int = 0,
        **options: Any,
    ) -> None:
        trace = Trace(name, origin, current.location or caller(), position)
        words = self.queue.report
        with words.delivering():
            Launch(self.machine, program, trace, words.fail, **options).run(grid, arguments)
        if self._traces:
            self._traces[-1].append(trace)

    def _function(self, kernel: Kernel) -> "_Function":
        """Compiling is quicker than a cache on disk would be, and each error shows its own kernel's lines."""
        target, known = self.target, self._by_kernel.setdefault(kernel, {})
        sizes = target.near_bytes, target.far_bytes, self.chip.scratchpads.sram_bytes
        return known.get(sizes) or known.setdefault(sizes, self._load(kernel, b""))

    def _compile(self, kernel: Kernel) -> bytes:
        return b""

    def _load(self, kernel: Kernel, code: bytes) -> "_Function":
        report.register(kernel)
        return _Function(self, kernel)

    def _plan(self, schedule: Schedule, functions: list[Any]) -> Plan:
        return _Plan(self, functions)


class _Function:
    def __init__(self, device: Processor, kernel: Kernel) -> None:
        instructions, tables, self.spill_bytes = compile_kernel(kernel, device.target)
        self.program = Translation(instructions, is_compiled=True)
        self.dtypes = [x.dtype if isinstance(x.type, Tile) else None for x in kernel.parameters]
        self.tables = dict(device.dram.reserve(table.nbytes) for table in tables)
        for block, table in zip(self.tables.values(), tables, strict=True):
            block[:] = table.view(np.uint8)


class _Plan(Plan):
    def __init__(self, device: Processor, functions: list[_Function]) -> None:
        self._processor, self._key, self._functions = device, device.key, functions

    def enqueue(self, queue: "_Queue", bindings: Sequence[int]) -> None:
        device = self._processor
        if device.key != self._key:
            raise DeviceError("This work was compiled for another chip. Make it anew inside pentad.dlp.simulate.")
        given = self.schedule.arguments(queue.arena(self.schedule.arena_bytes), bindings)
        steps = zip(self.schedule.launches, self._functions, given, strict=True)
        for i, (launch, function, words) in enumerate(steps):
            arguments = [*map(argument_of, words, function.dtypes), queue.report_address, *function.tables]
            name, spill_bytes = launch.kernel.name, function.spill_bytes
            device.launch(name, launch.origin, function.program, launch.grid, arguments, i, spill_bytes=spill_bytes)


class _Queue(Queue):
    def __init__(self, device: Processor) -> None:
        super().__init__(device.pool)
        self._device = device
        self.report_address, self._words = device.dram.reserve(report.REPORT_BYTES)
        self.report = report.Report(self._words.ctypes.data)

    def upload(self, address: int, array: HostArray) -> None:
        if array.nbytes:
            self._device.dram.bytes_at(address, array.nbytes)[:] = array.reshape(-1).view(np.uint8)

    def download(self, array: HostArray, address: int) -> None:
        if not self._device.machine.values:
            raise NeedsValues("The host asked for values, and none were computed.")
        if array.nbytes:
            array.reshape(-1).view(np.uint8)[:] = self._device.dram.bytes_at(address, array.nbytes)

    def synchronize(self) -> None:
        """Every launch has ended, and has raised what it reported."""
