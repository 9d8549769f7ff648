"""Copies of arrays: into a plain layout, into memory that nobody else holds, and from one device to another."""

import ctypes
import functools
import math

import numpy as np

from pentad.compiler.executable import Executable, Program
from pentad.compiler.optimize import optimize
from pentad.graph.elementwise import RowMajorCopy
from pentad.graph.sources import Input
from pentad.runtime import origin
from pentad.runtime.array import Array
from pentad.runtime.device import Device
from pentad.runtime.queue import HostArray
from pentad.runtime.view import Form


@functools.lru_cache(4096)
def _copier(device: Device, key: str, form: Form) -> Executable:
    with origin.at(None):
        x = Input(form.shape, form.dtype)()
        return Executable(device, Program(device.target, [x], [form], optimize([RowMajorCopy()(x)], device)))


def row_major_copy(array: Array) -> Array:
    return _copier(array.device, array.device.key, array.form).run([array])[0]


def row_major(array: Array) -> Array:
    return array if array.form.view().is_row_major else row_major_copy(array)


def exact_copy(array: Array) -> Array:
    """A dense array in new memory, with the same strides."""
    flat = Form.dense((array.form.view().size,), array.form.dtype)._replace(aligned=array.form.aligned)
    copy = row_major_copy(Array(array.device, array.buffer, array.address, flat))
    return Array(copy.device, copy.buffer, copy.address, array.form._replace(aligned=True, constant=False))


def on_host(array: Array) -> HostArray:
    """The elements, row-major. Those that are in the host's memory already are not copied, but shared."""
    array = row_major(array)
    if not array.device.shares_host_memory or 0 in array.form.shape:
        return array.download()
    memory = (ctypes.c_byte * (math.prod(array.form.shape) * array.form.dtype.itemsize)).from_address(array.address)
    memory.holds = array  # type: ignore[attr-defined]
    return np.frombuffer(memoryview(memory), array.form.dtype.numpy).reshape(array.form.shape)


def moved(array: Array, device: Device) -> Array:
    return array if array.device is device else Array.of(device, on_host(array))
