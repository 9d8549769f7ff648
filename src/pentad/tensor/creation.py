"""Making tensors. Names and arguments are those of the Python array API standard."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from pentad.errors import ArgumentError, DeviceError
from pentad.graph import views
from pentad.graph.elementwise import astype as cast
from pentad.graph.node import Node
from pentad.graph.promotion import result_dtype
from pentad.graph.sources import Iota, Number, encode
from pentad.ir.types import DType, Shape, as_dtype, float32, float64, int64
from pentad.runtime import dlpack
from pentad.runtime.device import Device
from pentad.targets import get_device, list_devices
from pentad.tensor.handle import Tensor, apply, from_host, wrap

DeviceLike = str | Device | None
ShapeLike = int | Sequence[int]


def hashable(option: Any) -> Any:
    return tuple(option) if isinstance(option, list) else option


def _dtype(dtype: Any) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


def asarray(obj: Any, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor with the elements of a tensor, a NumPy array, a number or nested lists.

    Later changes to `obj` never show in it. Python floats become float32, and Python integers int64.
    """
    if isinstance(obj, Tensor):
        return astype(obj.to_device(device or obj.device), dtype or obj.dtype)
    return from_host(obj, _dtype(dtype), get_device(device))


def from_dlpack(x: Any, /) -> Tensor:
    """A tensor that borrows the memory of a NumPy or PyTorch array, on that array's device.

    Changes that the owner makes show in it. Writing to the tensor copies it first, and leaves the owner's alone.
    """
    if not hasattr(x, "__dlpack__"):
        raise ArgumentError(f"from_dlpack takes an array with __dlpack__, not {type(x).__name__}. Use asarray.")
    if isinstance(x, Tensor):
        return asarray(x)
    place = tuple(map(int, x.__dlpack_device__()))
    device = next((device for device in list_devices() if device.dlpack == place), None)
    if device is None:
        raise DeviceError(f"The array is on DLPack's device {place}, which Pentad does not have.")
    stream = None if device.shares_host_memory else 1  # DLPack's number for the default stream.
    return wrap(dlpack.borrow(x.__dlpack__(stream=stream, max_version=(1, 0)), device))


def astype(x: Tensor, dtype: DType, /) -> Tensor:
    """`x` converted to `dtype`."""
    return apply(cast, (x,), as_dtype(dtype))


def _full(value: Number, shape: Shape, dtype: DType | None) -> Node:
    return views.full(shape, value, dtype or result_dtype(value))


def full(shape: ShapeLike, fill_value: float, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor with `fill_value` in every element."""
    if isinstance(fill_value, Tensor):
        raise ArgumentError("full takes a Python number. To repeat a tensor, use broadcast_to.")
    return apply(_full, (fill_value,), hashable(shape), _dtype(dtype), device=get_device(device))


def zeros(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor of zeros, float32 by default."""
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor of ones, float32 by default."""
    return full(shape, 1.0, dtype=dtype, device=device)


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Zeros with the shape, dtype and device of `x`."""
    return zeros(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Ones with the shape, dtype and device of `x`."""
    return ones(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def _whole_range(count: int, start: int, step: int, dtype: DType) -> Node:
    if not dtype.is_integer:
        return cast(Iota((count,), int64, start, step)(), dtype)
    for end in (start, start + (count - 1) * step) if count else ():
        encode(end, dtype)
    return Iota((count,), dtype, start, step)()


def _fractional_range(start: Number, step: Number, count: int, dtype: DType) -> Node:
    return cast(cast(Iota((count,), int64)(), float64) * step + start, dtype)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """The numbers from `start` up to, but without, `stop`; from 0 if only one bound is given."""
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise ArgumentError("arange needs a step that is not 0.")
    if all(hasattr(number, "__index__") for number in (start, stop, step)):
        numbers = range(*map(operator.index, (start, stop, step)))  # type: ignore[arg-type]
        options = (len(numbers), numbers.start, numbers.step, _dtype(dtype) or int64)
        return apply(_whole_range, (), *options, device=get_device(device))
    count = max(0, math.ceil((stop - start) / step))
    return apply(_fractional_range, (start, step), count, _dtype(dtype) or float32, device=get_device(device))
