"""Elements on a device. An `Array` never changes what it describes, and several may share a buffer."""

from __future__ import annotations

from typing import Any

import numpy as np

from pentad.runtime.device import Device
from pentad.runtime.memory import Buffer
from pentad.runtime.view import Form


class Array:
    __slots__ = ("address", "buffer", "device", "form")

    def __init__(self, device: Device, buffer: Buffer, address: int, form: Form) -> None:
        self.device, self.buffer, self.address, self.form = device, buffer, address, form

    @staticmethod
    def upload(device: Device, host: np.ndarray[Any, Any], form: Form) -> Array:
        """`host` is contiguous, and `form` describes its elements."""
        buffer = device.allocate(host.nbytes)
        if host.size:
            device.queue.upload(buffer.address, host)
        return Array(device, buffer, buffer.address, form)

    def download(self) -> np.ndarray[Any, Any]:
        """A copy of a row-major array."""
        host = np.empty(self.form.shape, self.form.dtype.numpy)
        if host.size:
            self.device.queue.download(host, self.address)
        else:
            self.device.queue.synchronize()
        return host
