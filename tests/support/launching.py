"""Runs the library's launches on NumPy data, without the layers above the library."""

import numpy as np

from pentad.ir.types import as_dtype
from pentad.runtime.launch import Schedule
from pentad.runtime.view import View
from pentad.targets import get_device


class Bench:
    """Holds arrays on a device, each behind a row-major view."""

    def __init__(self, device):
        self.device = get_device(device)
        self.target = self.device.target
        self._buffers = {}

    def put(self, array):
        array = np.ascontiguousarray(array)
        view = View.empty(array.shape, as_dtype(array.dtype))
        self._buffers[view.source] = self.device.allocate(array.nbytes)
        self.device.queue.upload(self._buffers[view.source].address, array)
        return view

    def poisoned(self, shape, dtype):
        """An output whose unwritten elements will show."""
        return self.put(np.full(shape, np.nan if dtype.is_float else 111, dtype.numpy))

    def prepare(self, launches):
        """A function that runs the launches."""
        plan = self.device.plan(Schedule(launches, list(self._buffers)))
        addresses = [buffer.address for buffer in self._buffers.values()]
        return lambda: plan.run(addresses)

    def run(self, launches):
        self.prepare(launches)()

    def get(self, view):
        array = np.empty(view.shape, view.dtype.numpy)
        self.device.queue.download(array, self._buffers[view.source].address)
        return array
