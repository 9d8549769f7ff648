"""Holds a GPU's queue until the host has filled it.

A GPU with nothing to do passes a kernel's first event at once, and then idles until the launch arrives. That would add
the host's microseconds to every short kernel. Behind a gate, the events and the kernels run back to back.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pentad import lang as pl
from pentad.lang.specialize import thread_template
from pentad.runtime.device import Device, Queue
from pentad.runtime.launch import Schedule
from pentad.runtime.view import Scalar

_PATIENCE = 5_000_000  # Nanoseconds. The host may itself wait for the GPU, as when a finaliser frees memory.


def _clock() -> pl.Value:
    return pl.inline_ptx("mov.u64 %0, %%globaltimer;", [], pl.int64)


@thread_template
def gate(address: pl.Value, ticket: pl.Value) -> None:
    end = _clock() + _PATIENCE
    while (pl.inline_ptx("ld.volatile.u64 %0, [%1];", [address], pl.int64) < ticket) & (_clock() < end):
        pass


class Gate:
    def __init__(self, device: Device, queue: Queue) -> None:
        self._queue, self._tickets = queue, 0
        self._opened = device.allocate_pinned(8).view(np.int64)  # A GPU sees pinned memory at the host's address.
        self._opened[0], self._address = 0, self._opened.ctypes.data
        scalars = [Scalar(pl.int64), Scalar(pl.int64)]
        self._plan = device.plan(Schedule([gate.bind(device.target, 1, *scalars, threads=1)], scalars))

    @contextmanager
    def closed(self) -> Iterator[None]:
        """The caller holds the queue's lock."""
        self._tickets += 1
        try:
            self._plan.enqueue(self._queue, [self._address, self._tickets])
            yield
        finally:
            self._opened[0] = self._tickets
