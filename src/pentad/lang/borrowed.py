"""The memory of NumPy's and PyTorch's arrays, which a kernel reads and writes where it lies."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pentad.errors import DeviceError
from pentad.runtime import dlpack
from pentad.runtime.device import Device
from pentad.runtime.view import Form
from pentad.targets import borrow, get_device


class Loan(NamedTuple):
    device: Device
    address: int
    form: Form
    read_only: bool
    owner: Any  # Keeps the memory alive.

    def bounds(self) -> tuple[int, int]:
        """Addresses between which all its bytes lie."""
        low, high, itemsize = self.address, self.address, self.form.dtype.itemsize
        for size, stride in zip(self.form.shape, self.form.strides, strict=True):
            reach = (size - 1) * stride * itemsize
            low, high = low + min(reach, 0), high + max(reach, 0)
        return low, high + itemsize


def _loan(x: Any) -> Loan:
    if isinstance(x, np.ndarray):  # NumPy's DLPack has no bfloat16.
        return Loan(get_device("cpu"), x.ctypes.data, Form.of_numpy(x), not x.flags.writeable, x)
    array = borrow(x)
    return Loan(array.device, array.address, array.form, dlpack.is_read_only(array.buffer.owner), array)


def borrow_all(arrays: Sequence[Any]) -> tuple[Device, list[Loan], bool]:
    """The arrays' device, their memory, and whether any two of them may overlap."""
    loans = list(map(_loan, arrays))
    device = loans[0].device if loans else get_device("cpu")
    if strangers := [loan.device for loan in loans if loan.device is not device]:
        raise DeviceError(f"A kernel's arrays must lie on one device, not on {device} and {strangers[0]}.")
    ranges = sorted(map(Loan.bounds, loans))
    return device, loans, any(later[0] < earlier[1] for earlier, later in itertools.pairwise(ranges))
