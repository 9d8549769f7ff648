"""An NVIDIA GPU, through the driver's primary context."""

from typing import Any

from pentad.errors import DeviceError, KernelError
from pentad.ir import Kernel
from pentad.runtime.device import Device, Plan
from pentad.runtime.launch import Schedule
from pentad.runtime.memory import Pool
from pentad.targets.cuda import codegen
from pentad.targets.cuda.architectures import architecture_for, cuda_target
from pentad.targets.cuda.driver import Owned, call, cu
from pentad.targets.cuda.plan import CudaPlan, Function
from pentad.targets.cuda.queue import CudaQueue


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
        self.target = cuda_target(
            architecture_for(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
            attribute("MULTIPROCESSOR_COUNT"),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            attribute("L2_CACHE_SIZE"),
        )
        self._context = call(cu.cuDevicePrimaryCtxRetain, device)
        self.pool = Pool(self.name, self._reserve, idle_limit=self.memory_bytes // 4)
        self.queue = CudaQueue(self.pool, self._context)

    def _reserve(self, nbytes: int) -> tuple[int, Owned]:
        call(cu.cuCtxSetCurrent, self._context)
        address = call(cu.cuMemAlloc, nbytes)
        return int(address), Owned(self._context, address, cu.cuMemFree)

    def _compile(self, kernel: Kernel) -> bytes:
        return codegen.to_ptx(kernel, self.target).encode()

    def _load(self, kernel: Kernel, code: bytes) -> Function:
        self.queue.enter()
        log, option = bytearray(4096), cu.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            module = Owned(
                self._context, call(cu.cuModuleLoadDataEx, code + b"\0", 2, options, [log, len(log)]), _unload
            )
        except DeviceError:
            if complaint := log.partition(b"\0")[0].decode():  # Inline PTX is the usual cause.
                raise KernelError(f"The driver cannot assemble {kernel.name}:\n{complaint}") from None
            raise
        handle = call(cu.cuModuleGetFunction, module.handle, codegen.entry_name(kernel).encode())
        function = Function(module, handle, codegen.shared_bytes(code.decode()))
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(cu.cuFuncSetAttribute, handle, limit, function.shared_bytes)
        return function

    def _plan(self, schedule: Schedule, functions: list[Any]) -> Plan:
        return CudaPlan(self.queue, schedule, functions)


def _unload(module: Any) -> None:
    cu.cuCtxSynchronize()  # Its kernel may still be in the queue.
    cu.cuModuleUnload(module)
