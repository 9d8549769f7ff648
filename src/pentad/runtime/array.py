"""Elements on a device. An `Array` never changes what it describes, and several may share a buffer."""

from __future__ import annotations

import ctypes
import math

from pentad.ir.types import tensor_dtype
from pentad.runtime import observer, room
from pentad.runtime.device import Device
from pentad.runtime.memory import Buffer
from pentad.runtime.queue import HostArray
from pentad.runtime.view import Form


class Array:
    __slots__ = ("address", "buffer", "device", "form")

    def __init__(self, device: Device, buffer: Buffer, address: int, form: Form) -> None:
        self.device = device
        self.buffer = buffer
        self.address = address
        self.form = form

    @staticmethod
    def upload(device: Device, host: HostArray, form: Form, wait: bool = True) -> Array:
        """`host` is contiguous, and `form` describes its elements. Unless `wait`, it may still be read afterwards."""
        buffer, queue = device.allocate(host.nbytes), device.current_queue()
        if host.size:
            with device.using(queue, (), [buffer]), observer.copy("upload", device, queue, host.nbytes):
                (queue.upload if wait else queue.start_upload)(buffer.address, host)
            if not wait:
                queue.hold(host)
        return Array(device, buffer, buffer.address, form)

    @staticmethod
    def empty(device: Device, form: Form) -> Array:
        """New memory for a dense form."""
        buffer = device.allocate(math.prod(form.shape) * form.dtype.itemsize)
        return Array(device, buffer, buffer.address, form)

    @staticmethod
    def of(device: Device, host: HostArray) -> Array:
        """A copy of a row-major array."""
        return Array.upload(device, host, Form.dense(host.shape, tensor_dtype(host.dtype)))

    def truth(self) -> bool:
        """Of one bool."""
        if self.device.shares_host_memory:
            return ctypes.c_bool.from_address(self.address).value
        return bool(self.download())

    def download(self) -> HostArray:
        """A copy of a row-major array."""
        host = room.empty(self.form.shape, self.form.dtype.numpy)
        queue = self.device.current_queue()
        if not self.device.shares_host_memory:
            with observer.span("wait", f"wait for {self.device.name}"):
                queue.drain()
        self.start_download(host)
        self.device.finish(queue)
        return host

    def start_download(self, host: HostArray) -> None:
        """Has the current queue copy a row-major array. The caller keeps `host` alive until that is done."""
        if host.size:
            device, queue = self.device, self.device.current_queue()
            with device.using(queue, [self.buffer], ()), observer.copy("download", device, queue, host.nbytes):
                queue.start_download(host, self.address)

    def synchronize(self) -> None:
        """Waits until the elements have been written."""
        queue = self.device.current_queue()
        with self.device.using(queue, [self.buffer], ()):
            pass  # The queue now comes after whichever wrote them.
        self.device.finish(queue)


class Constant(Array):
    """Elements that nobody can change, such as an ONNX model's weights. It keeps what is prepared from them."""

    __slots__ = ("prepared",)

    def __init__(self, array: Array) -> None:
        super().__init__(array.device, array.buffer, array.address, array.form._replace(constant=True))
        self.prepared: dict[str, Buffer] = {}
