"""An OpenCL command queue, with a report of its own."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from pentad.errors import DeviceError, OutOfMemoryError
from pentad.ir.printing import FAILURE, FIRST_RECORD, REPORT_WORDS
from pentad.runtime.memory import Pool
from pentad.runtime.queue import Event, HostArray, Queue
from pentad.runtime.report import Report
from pentad.runtime.waiting import wait_while
from pentad.targets.opencl.memory import AddressSpace


@contextmanager
def translated() -> Iterator[None]:
    """Raises the driver's errors as ours. Most drivers find room for a buffer only when it is first used."""
    try:
        yield
    except cl.MemoryError as error:
        raise OutOfMemoryError(f"The OpenCL device has no room: {error}") from None
    except cl.Error as error:
        raise DeviceError(f"The OpenCL driver reports: {error}") from None


def _is_done(event: cl.Event) -> bool:
    return event.command_execution_status <= cl.command_execution_status.COMPLETE  # Below it are the errors.


def _wait_for(event: cl.Event) -> None:
    wait_while(lambda: not _is_done(event), 2e-4)  # The device may be this very CPU, so it soon sleeps.
    event.wait()


class OpenCLEvent(Event):
    def __init__(self, marker: cl.Event) -> None:
        self.marker = marker

    def done(self) -> bool:
        return _is_done(self.marker)

    def synchronize(self) -> None:
        with translated():
            _wait_for(self.marker)

    def seconds_since(self, earlier: Event) -> float:
        assert isinstance(earlier, OpenCLEvent)
        earlier.synchronize()
        self.synchronize()
        return (self.marker.profile.end - earlier.marker.profile.end) / 1e9


class OpenCLQueue(Queue):
    def __init__(self, pool: Pool, context: cl.Context, addresses: AddressSpace) -> None:
        super().__init__(pool)
        self.commands = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.addresses = addresses
        # Kernels write the report on the device, and `_words` is the host's copy.
        self._words = np.zeros(REPORT_WORDS, np.uint64)
        self._report = Report(self._words.ctypes.data)
        self.report_buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=self._words)
        self.may_have_reported = False
        self._copies: deque[cl.Event] = deque()  # pyopencl waits for a copy when its event is dropped.

    def _copy(self, destination: Any, source: Any, **offset: int) -> cl.Event:
        with self.lock, translated():
            while self._copies and _is_done(self._copies[0]):
                self._copies.popleft()
            self._copies.append(
                copy := cl.enqueue_copy(self.commands, destination, source, is_blocking=False, **offset)
            )
            self.commands.flush()
            return copy

    def start_upload(self, address: int, array: HostArray) -> None:
        if array.size:
            buffer, offset = self.addresses.find(address)
            self._copy(buffer, _bytes(array), dst_offset=offset)

    def start_download(self, array: HostArray, address: int) -> None:
        if array.size:
            buffer, offset = self.addresses.find(address)
            self._copy(_bytes(array), buffer, src_offset=offset)

    def upload(self, address: int, array: HostArray) -> None:
        self.start_upload(address, array)
        self._finish()

    def download(self, array: HostArray, address: int) -> None:
        self.start_download(array, address)
        self.synchronize()

    def _finish(self) -> None:
        with self.lock, translated():
            marker = cl.enqueue_marker(self.commands)
            self.commands.flush()
            _wait_for(marker)
            self._copies.clear()

    def _fetch_header(self) -> None:
        if self.may_have_reported:
            self.may_have_reported = False
            self._copy(self._words[:FIRST_RECORD], self.report_buffer)

    def synchronize(self) -> None:
        with self.lock:
            self._fetch_header()
            self._finish()
            if self._words[:FIRST_RECORD].any():
                self._copy(self._words, self.report_buffer)
                self._copy(self.report_buffer, np.zeros_like(self._words))
                self._finish()
            self.callers.settle(self.callers.unchecked.copy(), self._report.deliver)

    def has_failed(self) -> bool:
        return bool(self._words[FAILURE])

    def record(self) -> Event:
        with self.lock, translated():
            self._fetch_header()  # So that `has_failed` knows of all the work before a finished event.
            marker = cl.enqueue_marker(self.commands)
            self.commands.flush()
            return OpenCLEvent(marker)

    def wait(self, event: Event) -> None:
        assert isinstance(event, OpenCLEvent)
        with translated():
            cl.enqueue_barrier(self.commands, wait_for=[event.marker])


def _bytes(array: HostArray) -> HostArray:
    """Python's buffer protocol has no bfloat16."""
    return array.ravel("K").view(np.uint8)
