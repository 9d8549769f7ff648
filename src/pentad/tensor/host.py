"""Copies NumPy and Python data to a device, and refuses whatever is not real numbers."""

from typing import Any

import numpy as np

from pentad.errors import ArgumentError, DTypeError
from pentad.ir.types import DType, as_dtype, float32
from pentad.runtime.array import Array
from pentad.runtime.device import Device
from pentad.runtime.view import Form


def _has_float64(data: Any) -> bool:
    """Whether any of it has that dtype of its own, which a Python float has not."""
    if isinstance(data, list | tuple):
        return any(_has_float64(item) for item in data if type(item) is not float)
    return hasattr(data, "dtype") and np.asarray(data).dtype == np.float64


def upload(data: Any, dtype: DType | None, device: Device) -> Array:
    try:
        found = np.asarray(data)
        # Given a dtype, NumPy would read None as NaN, parse text and drop imaginary parts.
        if found.dtype.kind in "OSUcmM" and not all(isinstance(x, int | float) for x in found.flat):
            example = next(x for x in found.flat if not isinstance(x, int | float))
            raise DTypeError(f"A tensor holds real numbers, and {type(example).__name__} is not a supported dtype.")
        if dtype is None:
            dtype = float32 if found.dtype == np.float64 and not _has_float64(data) else as_dtype(found.dtype)
        # From `data` again, because NumPy notices only in Python's integers that one does not fit.
        elements = np.asarray(found if dtype.is_float or found.dtype == dtype.numpy else data, dtype.numpy, order="C")
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"This cannot become a tensor: {error}") from None
    return Array.upload(device, elements, Form.dense(elements.shape, dtype))
