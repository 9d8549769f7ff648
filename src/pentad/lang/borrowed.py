"""Launches on the arrays of NumPy, PyTorch and other libraries, which a kernel reads and writes where they lie."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from pentad.errors import ArgumentError, DeviceError, DTypeError, KernelError, TraceError
from pentad.ir.lazy import lazy
from pentad.ir.types import DTYPES
from pentad.lang.call import Call, Prepared
from pentad.lang.specialize import Triple
from pentad.runtime import dlpack
from pentad.runtime.device import Device, Queue
from pentad.runtime.view import ALIGNMENT, Form
from pentad.targets import borrow, get_device, host_device

# Whether `jit` is tracing. A launch here would run then, and never again.
refused: ContextVar[bool] = ContextVar("refused", default=False)


class Loan(NamedTuple):
    """Where another library's array lies."""

    device: Device
    address: int
    form: Form
    read_only: bool = False
    owner: Any = None  # Keeps the memory alive, where the array itself might not.


def reach(form: Form) -> tuple[int, int]:
    """The offsets from an array's address between which all its bytes lie."""
    low = high = 0
    for size, stride in zip(form.shape, form.strides, strict=True):
        step = (size - 1) * stride
        low, high = (low + step, high) if step < 0 else (low, high + step)
    return (0, 0) if 0 in form.shape else (low * form.dtype.itemsize, (high + 1) * form.dtype.itemsize)


def torch_queue(device: Device, gpu: int) -> Queue:
    """PyTorch's current stream on that GPU: the only one on which its allocator knows its tensors to be in use."""
    queue = device.foreign_queue(sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu))
    if queue.has_failed():  # PyTorch's waits are not ours, so this may be the only chance to raise it.
        queue.synchronize()
    return queue


_libraries: dict[type, str] = {}


def _library(kind: type) -> str:
    from_torch = "torch" in sys.modules and issubclass(kind, sys.modules["torch"].Tensor)
    _libraries[kind] = "torch" if from_torch else "numpy" if issubclass(kind, np.ndarray) else "other"
    return _libraries[kind]


_pointer_at = ctypes.c_size_t.from_address


def _address(x: np.ndarray[Any, Any]) -> int:
    """`x.ctypes.data`, five times as fast. In NumPy's C interface, it is the field after the object's header."""
    return _pointer_at(id(x) + object.__basicsize__).value


def lend(x: Any) -> Loan:
    library = _library(type(x))
    if library == "torch":  # Its DLPack refuses a tensor that requires a gradient.
        return _lend_torch(x)
    if library == "numpy":  # Its DLPack has no bfloat16.
        return Loan(host_device(), _address(x), Form.of_numpy(x), not x.flags.writeable)
    array = borrow(x)
    device = host_device() if array.device == "cpu" else array.device
    return Loan(device, array.address, array.form, dlpack.is_read_only(array.buffer.owner), array)


def _lend_torch(x: Any) -> Loan:
    if (dtype := DTYPES.get(name := str(x.dtype).removeprefix("torch."))) is None:
        raise DTypeError(f"PyTorch's {name} is not a supported dtype. These are: {', '.join(DTYPES)}.")
    if (place := x.device).type not in ("cpu", "cuda"):
        raise DeviceError(f"The tensor is on PyTorch's device {place}, which Pentad does not have.")
    try:
        address, shape, strides = x.data_ptr(), tuple(x.shape), x.stride()
    except RuntimeError as error:
        raise ArgumentError(f"A kernel cannot reach the elements of this PyTorch tensor: {error}") from None
    if not address and math.prod(shape):
        raise ArgumentError(f"This PyTorch {type(x).__name__} has no memory of its own for a kernel to use.")
    if x.is_neg():
        raise ArgumentError("This PyTorch tensor's memory holds its elements negated. Pass tensor.resolve_neg().")
    if address % dtype.itemsize:
        raise DTypeError("This PyTorch tensor's elements are misaligned. Pass a clone.")
    strides = tuple([0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)])
    device = host_device() if place.type == "cpu" else get_device(f"cuda:{place.index}")
    return Loan(device, address, Form(dtype, shape, strides, address % ALIGNMENT == 0))


def common_device(devices: Sequence[Device]) -> Device:
    if strangers := [device for device in devices if device is not devices[0]]:
        raise DeviceError(f"A kernel's arrays must lie on one device, not on {devices[0]} and {strangers[0]}.")
    return devices[0] if devices else host_device()


def device_of(arrays: Sequence[Any]) -> Device:
    return common_device([lend(x).device for x in arrays])


def under_jit(call: Call) -> TraceError:
    return TraceError(
        f"Under jit, {call.name} must be launched on tensors. On NumPy or PyTorch arrays, or on no array, it "
        "would run once, while the function is traced. Convert them with pentad.asarray, or launch it outside."
    )


def run(call: Call, grid: Triple, arrays: Sequence[Any], numbers: Sequence[float]) -> None:
    """It reads of each array only what tells whether an earlier launch's checks and plan still hold."""
    if refused.get():
        raise under_jit(call)
    key: list[Any] = [call, grid]
    addresses: list[int] = []
    loans: dict[int, Loan] = {}
    for x in arrays:
        kind = type(x)
        library = _libraries.get(kind) or _library(kind)
        if library == "torch":
            try:
                address = x.data_ptr()
                place = x.get_device()  # Enough, since a build of PyTorch has one kind of accelerator.
                key += x.dtype, x.shape, x.stride(), place, x.is_neg(), address and address % ALIGNMENT + 1
            except RuntimeError:
                lend(x)  # It says what is wrong.
                raise
        elif library == "numpy":
            address = _address(x)
            key += x.dtype, x.shape, x.strides, x.flags.writeable, address % ALIGNMENT
        else:
            loan = loans[len(addresses)] = lend(x)
            address = loan.address
            key += loan.device.name, loan.form, loan.read_only
        addresses.append(address)
    known = call.plans.get(frozen := tuple(key))
    if known is None or (known.on_host and known.device is not host_device()):
        lent = [loans.get(i) or lend(x) for i, x in enumerate(arrays)]
        known = call.remember(frozen, _Known(call, grid, arrays, lent))
    known.run(arrays, addresses, numbers, loans)


class _Known:
    """A launch on arrays that differ from those of an earlier one in nothing but their addresses."""

    def __init__(self, call: Call, grid: Triple, arrays: Sequence[Any], loans: Sequence[Loan]) -> None:
        self.device = device = common_device([loan.device for loan in loans])
        self.on_host = device.shares_host_memory
        self._launch = call, device, grid, tuple(loan.form for loan in loans)
        self._apart = Prepared(*self._launch, False)
        written = self._apart.written
        if any(loans[i].read_only for i in written):
            raise KernelError(f"{call.name} writes to an array that is read-only.")
        # Two arrays overlap if the second's address, less the first's, lies between these bounds.
        spans = [reach(loan.form) for loan in loans]
        self._pairs = [
            (i, j, spans[i][0] - high, spans[i][1] - low)
            for i in written
            for j, (low, high) in enumerate(spans)
            if j < i or j not in written
        ]
        from_torch = [i for i, x in enumerate(arrays) if _library(type(x)) == "torch"]
        self._versioned = [i for i in from_torch if i in written]
        self._torch: Any = sys.modules["torch"]._C if from_torch else None
        self._gpu = arrays[from_torch[0]].get_device() if from_torch else -1

    @lazy
    def _overlapping(self) -> Prepared:
        return Prepared(*self._launch, True)

    def run(
        self, arrays: Sequence[Any], addresses: list[int], numbers: Sequence[float], loans: dict[int, Loan]
    ) -> None:
        prepared, torch = self._apart, self._torch
        for i, j, low, high in self._pairs:
            if low < addresses[j] - addresses[i] < high:
                prepared = self._overlapping
        bindings = prepared.bindings(addresses, numbers) if numbers else addresses
        for i in self._versioned:  # So autograd notices that a tensor which it has saved is overwritten.
            torch._increment_version((arrays[i],))
        if self._gpu < 0:
            prepared.plan.run(bindings)
            if loans and not self.on_host:
                self.device.current_queue().hold(loans)
            return
        if torch._cuda_getDevice() != self._gpu:
            with sys.modules["torch"].cuda.device(self._gpu):  # It undoes our change of the thread's GPU.
                return self.run(arrays, addresses, numbers, loans)
        device = self.device
        queue = torch_queue(device, self._gpu)
        if not (loans or device.chosen_queues.get()):
            return prepared.plan.run(bindings, (), (), queue)
        ours = device.current_queue()
        queue.wait(ours.record())
        prepared.plan.run(bindings, (), (), queue)
        ours.wait(queue.record())
        return ours.hold(loans)
