"""A GPU's queue: the default stream of its primary context, which PyTorch and others also order against."""

import ctypes
from typing import Any

import numpy as np

from pentad.runtime import status
from pentad.runtime.device import Event, Queue
from pentad.runtime.memory import Pool
from pentad.targets.cuda.driver import Owned, call, cu


class CudaEvent(Event):
    def __init__(self, context: Any, stream: Any) -> None:
        self.event = Owned(context, call(cu.cuEventCreate, 0), cu.cuEventDestroy)
        call(cu.cuEventRecord, self.event.handle, stream)

    def seconds_since(self, earlier: Event) -> float:
        assert isinstance(earlier, CudaEvent)
        call(cu.cuEventSynchronize, self.event.handle)
        return call(cu.cuEventElapsedTime, earlier.event.handle, self.event.handle) / 1e3


class CudaQueue(Queue):
    def __init__(self, pool: Pool, context: Any) -> None:
        super().__init__(pool)
        self.context, self.stream = context, cu.CUstream(0)
        # The status word lies in host memory that kernels can write, so reading it needs no copy.
        flags = cu.CU_MEMHOSTALLOC_DEVICEMAP | cu.CU_MEMHOSTALLOC_PORTABLE
        host_address = int(call(cu.cuMemHostAlloc, 4, flags))
        self.status_address = int(call(cu.cuMemHostGetDevicePointer, host_address, 0))
        self._status = ctypes.c_int32.from_address(host_address)
        self._status.value = 0

    def enter(self) -> None:
        """Makes this GPU the calling thread's."""
        call(cu.cuCtxSetCurrent, self.context)

    def upload(self, address: int, array: np.ndarray[Any, Any]) -> None:
        self.enter()
        call(cu.cuMemcpyHtoD, address, array.ctypes.data, array.nbytes)

    def download(self, array: np.ndarray[Any, Any], address: int) -> None:
        self.enter()
        call(cu.cuMemcpyDtoH, array.ctypes.data, address, array.nbytes)
        self._raise_reported()

    def synchronize(self) -> None:
        self.enter()
        call(cu.cuStreamSynchronize, self.stream)
        self._raise_reported()

    def _raise_reported(self) -> None:
        if code := self._status.value:
            self._status.value = 0
            raise status.failure(code)

    def record(self) -> Event:
        self.enter()
        return CudaEvent(self.context, self.stream)
