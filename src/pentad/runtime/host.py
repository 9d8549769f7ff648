"""What the devices that keep their arrays in the host's memory have in common."""

import ctypes
import os

import numpy as np

from pentad.runtime import room
from pentad.runtime.memory import Pool
from pentad.runtime.queue import HostArray, Queue
from pentad.runtime.report import REPORT_BYTES, Report


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def reserve(nbytes: int, alignment: int = 64, is_sparse: bool = False) -> tuple[int, HostArray]:
    """Host memory, by default from the start of a cache line, and the array that owns it.

    Little of sparse memory is ever written, so it need not fit in what is free.
    """
    owner = np.empty(nbytes + alignment, np.uint8) if is_sparse else room.take(nbytes + alignment)
    return owner.ctypes.data + -owner.ctypes.data % alignment, owner


class HostQueue(Queue):
    """The calling thread: each piece of work is done when its call returns."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        address, self._report_owner = reserve(REPORT_BYTES)
        self.report = Report(address)

    def upload(self, address: int, array: HostArray) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)
        room.unwritten.clear()

    def download(self, array: HostArray, address: int) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def synchronize(self) -> None:
        with self.lock:  # Otherwise this could take the failure of a plan that another thread is running.
            self.report.deliver()
