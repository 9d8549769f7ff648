"""An NVIDIA GPU, through the driver's primary context."""

import atexit
from typing import Any

import numpy as np

from pentad.errors import DeviceError, KernelError
from pentad.ir import Kernel
from pentad.runtime.device import Device, Plan
from pentad.runtime.launch import Schedule
from pentad.runtime.memory import Pool
from pentad.runtime.queue import HostArray, Queue
from pentad.targets.cuda import codegen
from pentad.targets.cuda.architectures import architecture_for, cuda_target
from pentad.targets.cuda.driver import Owned, call, cu, despite_capture
from pentad.targets.cuda.occupancy import Usage, assemble_roomily
from pentad.targets.cuda.plan import CudaPlan, Function
from pentad.targets.cuda.queue import CudaQueue

# Of a multiprocessor, by compute capability: on plain cores, and on Tensor Cores with sums in float32.
_FLOPS_A_CYCLE = {(7, 5): (128, 1024), (8, 0): (128, 2048), (9, 0): (256, 4096), (10, 0): (256, 8192)}


class CudaDevice(Device):
    queue: CudaQueue

    def __init__(self, index: int) -> None:
        super().__init__()
        device = call(cu.cuDeviceGet, index)

        def attribute(name: str) -> int:
            return call(cu.cuDeviceGetAttribute, getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)

        self.name = f"cuda:{index}" if index else "cuda"
        self.description = call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self.memory_bytes = call(cu.cuDeviceTotalMem, device)
        self.shares_host_memory, self.dlpack = False, (2, index)
        major = attribute("COMPUTE_CAPABILITY_MAJOR")
        minor = attribute("COMPUTE_CAPABILITY_MINOR")
        self.target = cuda_target(
            architecture_for(major, minor),
            attribute("MULTIPROCESSOR_COUNT"),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            attribute("L2_CACHE_SIZE"),
            for_data_centres=(major, minor) in ((8, 0), (9, 0), (10, 0)),
        )
        cycles = 1e3 * attribute("CLOCK_RATE") * self.target.units
        plain, tensor = _FLOPS_A_CYCLE.get((major, minor), (256, 512))
        self.peak_flops = cycles * plain, cycles * tensor
        self._context = call(cu.cuDevicePrimaryCtxRetain, device)
        self.pool = Pool(self.name, self._reserve, idle_limit=self.memory_bytes // 4)
        self.queue = CudaQueue(self.pool, self._context, 0)
        self._foreign: dict[int, CudaQueue] = {}

    @property
    def card(self) -> str:
        return call(cu.cuDeviceGetPCIBusId, 32, call(cu.cuDeviceGet, self.dlpack[1])).partition(b"\0")[0].decode()

    def _reserve(self, nbytes: int) -> tuple[int, Owned]:
        call(cu.cuCtxSetCurrent, self._context)
        address = call(cu.cuMemAlloc, nbytes)
        return int(address), Owned(self._context, address, _free)

    def allocate_pinned(self, nbytes: int) -> HostArray:
        self.queue.enter()
        return np.asarray(_Pinned(self._context, nbytes))

    def _new_queue(self) -> Queue:
        self.queue.enter()
        stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        return CudaQueue(self.pool, self._context, int(stream))

    def foreign_queue(self, stream: int) -> Queue:
        if (queue := self._foreign.get(stream)) is None:
            if not self._foreign:  # A program that waits only through PyTorch would never see a print or a failure.
                atexit.register(self.synchronize)
            with self.queue.lock, despite_capture():
                self.queue.enter()
                new = CudaQueue(self.pool, self._context, stream) if stream else self.queue
                queue = self._foreign.setdefault(stream, new)
        return queue

    def synchronize(self) -> None:
        for queue in (self.queue, *self._more_queues):
            queue.drain()
        call(cu.cuCtxSynchronize)  # This waits for other libraries' streams too, and for none that they have destroyed.
        super().synchronize()
        for queue in list(self._foreign.values()):
            queue.unfinished.clear()
            with queue.lock:
                queue.callers.settle(queue.callers.unchecked.copy(), queue.report.deliver)

    def _compile(self, kernel: Kernel) -> bytes:
        return codegen.to_ptx(kernel, self.target).encode()

    def _load(self, kernel: Kernel, code: bytes) -> Function:
        self.queue.enter()
        return assemble_roomily(kernel, self.target, code.decode(), lambda ptx: self._assemble(kernel, ptx))

    def _assemble(self, kernel: Kernel, ptx: str) -> tuple[Function, Usage]:
        log, option = bytearray(4096), cu.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            module = Owned(
                self._context, call(cu.cuModuleLoadDataEx, ptx.encode() + b"\0", 2, options, [log, len(log)]), _unload
            )
        except DeviceError:
            if complaint := log.partition(b"\0")[0].decode():  # Inline PTX is the usual cause.
                raise KernelError(f"The driver cannot assemble {kernel.name}:\n{complaint}") from None
            raise
        handle = call(cu.cuModuleGetFunction, module.handle, codegen.entry_name(kernel).encode())
        function = Function(module, handle, codegen.shared_bytes(ptx))
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(cu.cuFuncSetAttribute, handle, limit, function.shared_bytes)
        wanted = (getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{x}") for x in ("NUM_REGS", "LOCAL_SIZE_BYTES"))
        return function, Usage(*(call(cu.cuFuncGetAttribute, attribute, handle) for attribute in wanted))

    def _plan(self, schedule: Schedule, functions: list[Any]) -> Plan:
        return CudaPlan(schedule, functions)


class _Pinned:
    """Page-locked bytes, which live as long as a NumPy array that is made of this."""

    def __init__(self, context: Any, nbytes: int) -> None:
        address = call(cu.cuMemHostAlloc, max(nbytes, 1), cu.CU_MEMHOSTALLOC_PORTABLE)
        self._owned = Owned(context, address, cu.cuMemFreeHost)
        self.__array_interface__ = {"version": 3, "data": (int(address), False), "shape": (nbytes,), "typestr": "|u1"}


def _free(address: Any) -> None:
    cu.cuCtxSynchronize()  # Any queue may still be using it.
    cu.cuMemFree(address)


def _unload(module: Any) -> None:
    cu.cuCtxSynchronize()  # Its kernel may still be in the queue.
    cu.cuModuleUnload(module)
