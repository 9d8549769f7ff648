"""The runtime as users see it: devices, queues, events and pinned memory. docs/devices.md is the guide."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from pentad.compiler.copies import row_major
from pentad.errors import ArgumentError, DeviceError, DTypeError, ShapeError, TraceError
from pentad.graph.views import checked_shape
from pentad.ir.types import DType, float32, tensor_dtype
from pentad.runtime.array import Array
from pentad.runtime.device import Device
from pentad.runtime.order import Moment
from pentad.runtime.queue import HostArray
from pentad.runtime.view import Form
from pentad.targets import get_device, list_devices
from pentad.tensor.arguments import integers
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.trace import active


def devices() -> list[Device]:
    """Every device of this machine."""
    return list_devices()


def device(name: str | Device | None = None, /) -> Device:
    """The device of that name, or the default one. In a `with` block on it, it is the default."""
    return get_device(name)


def pinned(shape: int | Sequence[int], *, dtype: DType | None = None, device: str | Device | None = None) -> HostArray:
    """An unfilled NumPy array, float32 by default, in memory that `device` can copy while the host goes on."""
    sizes, element = checked_shape("pinned", integers("pinned", "shape", shape)), tensor_dtype(dtype or float32)
    return get_device(device).allocate_pinned(math.prod(sizes) * element.itemsize).view(element.numpy).reshape(sizes)


class Event:
    """A moment in a queue's work, from `Queue.record`."""

    def __init__(self, device: Device, moment: Moment) -> None:
        self._device, self._moment = device, moment

    def done(self) -> bool:
        """Whether the work before it has finished. It does not wait."""
        return self._moment.event.done()

    def synchronize(self) -> None:
        """Waits for the work before it, and raises if one of those kernels has failed."""
        self._device.reach(self._moment)

    def seconds_since(self, earlier: Event) -> float:
        """Waits for both events, and returns the device's time from `earlier` to this one."""
        if _event("seconds_since", earlier)._device is not self._device:
            raise DeviceError(f"These events are of different devices, {earlier._device} and {self._device}.")
        earlier.synchronize()
        self.synchronize()
        return self._moment.event.seconds_since(earlier._moment.event)


class Queue:
    """Work that runs in order, and beside that of other queues.

    In `with queue:`, ops and kernels join it, and its `device` is the default one.
    """

    def __init__(self, device: str | Device | None = None) -> None:
        self.device = get_device(device)
        self._queue = self.device.take_queue()
        if self._queue is not self.device.queue:
            weakref.finalize(self, self.device.spare_queues.append, self._queue)

    def __enter__(self) -> Self:
        _outside_traces("A queue cannot be chosen")
        self.device.__enter__()
        self.device.chosen_queues.set((*self.device.chosen_queues.get(), self._queue))
        return self

    def __exit__(self, *error: object) -> None:
        self.device.chosen_queues.set(self.device.chosen_queues.get()[:-1])
        self.device.__exit__()

    def upload(self, array: HostArray) -> Tensor:
        """Starts to copy a NumPy array into a new tensor. Leave the array unchanged until the copy is done."""
        _check_host("upload", array)
        with self:
            return Tensor(
                Array.upload(self.device, array, Form.dense(array.shape, tensor_dtype(array.dtype)), wait=False)
            )

    def download(self, x: Tensor, out: HostArray) -> None:
        """Starts to copy a tensor into a NumPy array, which may be read once the copy is done."""
        _check_host("download", out)
        if not isinstance(x, Tensor):
            raise DTypeError(f"download takes a tensor, not {type_name(x)}.")
        if x.device is not self.device:
            raise DeviceError(f"The tensor is on {x.device}, and this queue on {self.device}.")
        if out.shape != x.shape:
            raise ShapeError(f"download cannot copy the shape {x.shape} into {out.shape}.")
        if out.dtype != x.dtype.numpy:
            raise DTypeError(f"download cannot copy {x.dtype} into {out.dtype}. Convert the tensor first.")
        if not out.flags.writeable:
            raise ArgumentError("download cannot write to an array that is read-only.")
        with self:
            row_major(x._settled()).start_download(out)
            self._queue.hold(out)

    def record(self) -> Event:
        """The moment at which the work given so far is done."""
        _outside_traces("An event cannot be recorded")
        return Event(self.device, self.device.record(self._queue))

    def wait(self, event: Event) -> None:
        """Makes later work start after `event`. For an event of another device, the host waits."""
        _outside_traces("A queue cannot wait")
        if _event("wait", event)._device is self.device:
            self.device.wait(self._queue, event._moment)
        else:
            event.synchronize()

    def synchronize(self) -> None:
        """Waits for the work given so far, and raises if one of those kernels has failed."""
        self.device.finish(self._queue)


def _outside_traces(what: str) -> None:
    if active.trace:
        raise TraceError(f"{what} under jit or grad, which decide when each op runs. Do it around the call.")


def _event(name: str, x: Any) -> Event:
    if not isinstance(x, Event):
        raise ArgumentError(f"{name} takes an event from queue.record(), not {type(x).__name__}.")
    return x


def _check_host(name: str, array: Any) -> None:
    if not isinstance(array, np.ndarray):
        raise DTypeError(f"{name} takes a NumPy array, best one from pentad.pinned, not {type_name(array)}.")
    if not (array.flags.c_contiguous and array.dtype.isnative):
        raise ArgumentError(f"{name} copies bytes as they lie, so the array must be C-contiguous and in native order.")
