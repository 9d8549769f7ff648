"""A GPU's queue: the default stream of its primary context, which PyTorch and others also order against."""

from typing import Any

import numpy as np

from pentad.runtime.device import Event, Queue
from pentad.runtime.memory import Pool
from pentad.runtime.report import REPORT_BYTES, Report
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
        # The report lies in host memory that kernels can write, so reading it needs no copy.
        flags = cu.CU_MEMHOSTALLOC_DEVICEMAP | cu.CU_MEMHOSTALLOC_PORTABLE
        self._report = Report(int(call(cu.cuMemHostAlloc, REPORT_BYTES, flags)))
        self.report_address = int(call(cu.cuMemHostGetDevicePointer, self._report.address, 0))

    def enter(self) -> None:
        """Makes this GPU the calling thread's."""
        call(cu.cuCtxSetCurrent, self.context)

    def upload(self, address: int, array: np.ndarray[Any, Any]) -> None:
        self.enter()
        call(cu.cuMemcpyHtoD, address, array.ctypes.data, array.nbytes)

    def download(self, array: np.ndarray[Any, Any], address: int) -> None:
        self.enter()
        call(cu.cuMemcpyDtoH, array.ctypes.data, address, array.nbytes)
        self._report.deliver()

    def synchronize(self) -> None:
        self.enter()
        call(cu.cuStreamSynchronize, self.stream)
        self._report.deliver()

    def record(self) -> Event:
        self.enter()
        return CudaEvent(self.context, self.stream)
