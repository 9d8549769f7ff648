"""A GPU's queues are CUDA streams. The first is the default stream, which PyTorch and others also order against."""

import ctypes
from typing import Any

from pentad.runtime.memory import Pool
from pentad.runtime.queue import Event, HostArray, Queue
from pentad.runtime.report import REPORT_BYTES, Report
from pentad.runtime.waiting import wait_while
from pentad.targets.cuda import faults
from pentad.targets.cuda.driver import Owned, call, check, cu, direct

_SPIN_SECONDS = 0.25  # The driver's own wait spins too.
_NOT_READY = int(cu.CUresult.CUDA_ERROR_NOT_READY)


class CudaEvent(Event):
    def __init__(self, context: Any, stream: Any) -> None:
        self.event = Owned(context, call(cu.cuEventCreate, 0), cu.cuEventDestroy)
        call(cu.cuEventRecord, self.event.handle, stream)

    def done(self) -> bool:
        (code,) = cu.cuEventQuery(self.event.handle)
        if code != cu.CUresult.CUDA_ERROR_NOT_READY:
            check(cu.cuEventQuery, code)
        return not code

    def synchronize(self) -> None:
        wait_while(lambda: not self.done(), _SPIN_SECONDS)

    def seconds_since(self, earlier: Event) -> float:
        assert isinstance(earlier, CudaEvent)
        earlier.synchronize()
        self.synchronize()
        return call(cu.cuEventElapsedTime, earlier.event.handle, self.event.handle) / 1e3


class CudaQueue(Queue):
    def __init__(self, pool: Pool, context: Any, stream: int) -> None:
        super().__init__(pool)
        self.context, self.stream = context, cu.CUstream(stream)
        self._query, self._handle = direct("cuStreamQuery"), ctypes.c_void_p(stream)
        self.unfinished = faults.for_new_queue()
        self.dlpack_stream = stream or 1
        # The report lies in host memory that kernels can write, so reading it needs no copy.
        flags = cu.CU_MEMHOSTALLOC_DEVICEMAP | cu.CU_MEMHOSTALLOC_PORTABLE
        self.report = Report(int(call(cu.cuMemHostAlloc, REPORT_BYTES, flags)))
        self.has_failed = self.report.has_failure  # type: ignore[method-assign]
        self.report_address = int(call(cu.cuMemHostGetDevicePointer, self.report.address, 0))

    def enter(self) -> None:
        """Makes this GPU the calling thread's."""
        call(cu.cuCtxSetCurrent, self.context)

    def upload(self, address: int, array: HostArray) -> None:
        if int(self.stream):
            self.start_upload(address, array)
            self.drain()
        else:  # This copies a small array aside, and need not wait for the GPU.
            self.enter()
            call(cu.cuMemcpyHtoD, address, array.ctypes.data, array.nbytes)

    def download(self, array: HostArray, address: int) -> None:
        self.start_download(array, address)
        self.synchronize()

    def start_upload(self, address: int, array: HostArray) -> None:
        self.enter()
        call(cu.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self.stream)

    def start_download(self, array: HostArray, address: int) -> None:
        self.enter()
        call(cu.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self.stream)

    def synchronize(self) -> None:
        with self.lock:
            given = self.callers.unchecked.copy()
        self.drain()
        with self.lock:
            self.callers.settle(given, self.report.deliver)

    def drain(self) -> None:
        self.enter()
        given = self.unfinished.copy()
        wait_while(self._is_busy, _SPIN_SECONDS)
        self.unfinished -= given

    def _is_busy(self) -> bool:
        if (code := self._query(self._handle)) and code != _NOT_READY:
            check(self._query, cu.CUresult(code))
        return bool(code)

    def record(self) -> Event:
        self.enter()
        return CudaEvent(self.context, self.stream)

    def wait(self, event: Event) -> None:
        assert isinstance(event, CudaEvent)
        self.enter()
        call(cu.cuStreamWaitEvent, self.stream, event.event.handle, 0)
