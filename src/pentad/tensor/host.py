"""Copies NumPy and Python data to a device, and refuses whatever is not numbers."""

from typing import Any

import numpy as np

from pentad.errors import ArgumentError, DTypeError
from pentad.ir.types import DType, complex64, float32, tensor_dtype
from pentad.runtime.array import Array
from pentad.runtime.device import Device
from pentad.runtime.view import Form


def _is_double(data: Any) -> bool:
    """Whether any of it has float64 or complex128 as its own dtype, which a Python number has not."""
    if isinstance(data, list | tuple):
        return any(_is_double(item) for item in data if type(item) is not float)
    return hasattr(data, "dtype") and np.asarray(data).dtype in (np.float64, np.complex128)


def upload(data: Any, dtype: DType | None, device: Device) -> Array:
    try:
        found = np.asarray(data)
        # Given a dtype, NumPy would read None as NaN, parse text and drop imaginary parts.
        if found.dtype.kind in "OSUmM" and not all(isinstance(x, int | float) for x in found.flat):
            example = next(x for x in found.flat if not isinstance(x, int | float))
            raise DTypeError(f"A tensor holds numbers, and {type(example).__name__} is not a supported dtype.")
        if found.dtype.kind == "c" and dtype and not dtype.is_complex:
            raise DTypeError(f"Complex numbers do not fit in {dtype}.")
        if dtype is None:
            narrow = {"float64": float32, "complex128": complex64}.get(found.dtype.name)
            dtype = narrow if narrow and not _is_double(data) else tensor_dtype(found.dtype)
        # From `data` again, because NumPy notices only in Python's integers that one does not fit.
        elements = np.asarray(found if dtype.is_float or found.dtype == dtype.numpy else data, dtype.numpy, order="C")
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"This cannot become a tensor: {error}") from None
    return Array.upload(device, elements, Form.dense(elements.shape, dtype))
