"""One OpenCL device, in a context of its own."""

import math
import warnings
from typing import Any

import numpy as np
import pyopencl as cl

from pentad.errors import KernelError
from pentad.ir import Kernel
from pentad.ir.lazy import lazy
from pentad.runtime.cache import optimizing
from pentad.runtime.device import Device, Plan
from pentad.runtime.launch import Schedule
from pentad.runtime.memory import Pool
from pentad.runtime.queue import HostArray
from pentad.runtime.target import Target
from pentad.targets.opencl import codegen
from pentad.targets.opencl.memory import AddressSpace
from pentad.targets.opencl.plan import Function, OpenCLPlan
from pentad.targets.opencl.queue import OpenCLQueue, translated
from pentad.targets.opencl.target import opencl_target

_BY_PLATFORM = {"NVIDIA CUDA": ["membar"], "Portable Computing Language": ["one_barrier"]}


def _target(device: cl.Device) -> Target:
    extensions = set(device.extensions.split())
    features = [feature for feature, names in codegen.EXTENSIONS.items() if extensions.issuperset(names)]
    features += ["exact_division"] * bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
    features += _BY_PLATFORM.get(device.platform.name, [])
    driver = f"{device.platform.version}, {device.name}, {device.driver_version}"
    return opencl_target(features, device.max_compute_units, device.local_mem_size, driver)


class OpenCLDevice(Device):
    def __init__(self, index: int, device: cl.Device) -> None:
        super().__init__()
        self.name = f"opencl:{index}" if index else "opencl"
        self.description = device.name.strip()
        self.memory_bytes = device.global_mem_size
        self.shares_host_memory, self.dlpack = False, (4, index)
        self.target = _target(device)
        self._device = device
        self._addresses = AddressSpace()
        self.pool = Pool(self.name, self._reserve, idle_limit=min(self.memory_bytes // 8, 4 << 30))

    # Listing the devices makes neither of these two, since a context is slow to make and takes a GPU's memory.

    @lazy
    def _context(self) -> cl.Context:
        with translated():
            return cl.Context([self._device])

    @lazy
    def queue(self) -> OpenCLQueue:  # type: ignore[override]
        return self._new_queue()

    def _new_queue(self) -> OpenCLQueue:
        with translated():
            return OpenCLQueue(self.pool, self._context, self._addresses)

    def _reserve(self, nbytes: int) -> tuple[int, Any]:
        if nbytes > self._device.max_mem_alloc_size:
            raise MemoryError
        with translated():
            return self._addresses.add(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes))

    def allocate_pinned(self, nbytes: int) -> HostArray:
        with translated():
            buffer = cl.Buffer(self._context, cl.mem_flags.ALLOC_HOST_PTR, max(nbytes, 1))
            commands = cl.CommandQueue(self._context)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            return cl.enqueue_map_buffer(commands, buffer, access, 0, (buffer.size,), np.uint8)[0][:nbytes]

    def _compile(self, kernel: Kernel) -> bytes:
        """Only as far as OpenCL C. Drivers cache their own binaries, and PoCL would build twice to give us one."""
        most = self._device.max_work_group_size
        limits = self._device.max_work_item_sizes
        if math.prod(kernel.threads) > most or any(map(int.__gt__, kernel.threads, limits)):
            raise KernelError(f"A block of {self} has at most {most} threads, within {limits}, not {kernel.threads}.")
        return codegen.to_source(kernel, self.target).encode()

    def _load(self, kernel: Kernel, code: bytes) -> Function:
        program = cl.Program(self._context, code.decode())
        flags = self.target.flags if optimizing() else f"{self.target.flags} -cl-opt-disable"
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):  # NVIDIA's log is never empty.
                return Function(cl.Kernel(program.build(flags), codegen.entry_name(kernel)))
        except cl.Error as error:
            raise KernelError(f"The OpenCL driver cannot build {kernel.name}:\n{error}") from None

    def _plan(self, schedule: Schedule, functions: list[Any]) -> Plan:
        return OpenCLPlan(schedule, functions)
