"""Making tensors. Names and arguments are those of the Python array API standard."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pentad.errors import ArgumentError
from pentad.graph import views
from pentad.graph.elementwise import astype as cast
from pentad.graph.node import Node
from pentad.graph.promotion import result_dtype
from pentad.graph.sources import Iota, Number, Unwritten
from pentad.ir.types import DType, Shape, float32, float64, int64, tensor_dtype
from pentad.runtime.array import Array
from pentad.runtime.device import Device
from pentad.runtime.view import Form
from pentad.targets import borrow, get_device
from pentad.tensor.arguments import integers, number, tensors
from pentad.tensor.handle import Tensor, apply, from_host, wrap
from pentad.tensor.trace import active

DeviceLike = str | Device | None
ShapeLike = int | Sequence[int]


def _dtype(dtype: Any) -> DType | None:
    return None if dtype is None else tensor_dtype(dtype)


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
    array = borrow(x)
    # The owner has ordered its work before the current queue's, so to the other queues that one wrote the elements.
    with array.device.using(array.device.current_queue(), (), [array.buffer]):
        pass
    return wrap(array)


def astype(x: Tensor, dtype: DType, /) -> Tensor:
    """`x` converted to `dtype`."""
    return apply(cast, tensors("astype", x), tensor_dtype(dtype))


def _full(value: Number, name: str, shape: Shape, dtype: DType | None) -> Node:
    return views.full(views.checked_shape(name, shape), value, dtype or result_dtype(value))


def _filled(name: str, shape: ShapeLike, value: Any, dtype: DType | None, device: DeviceLike) -> Tensor:
    return apply(_full, (value,), name, integers(name, "shape", shape), _dtype(dtype), device=get_device(device))


def full(shape: ShapeLike, fill_value: complex, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor with `fill_value` in every element."""
    if not isinstance(fill_value, int | float | complex | np.generic):
        raise ArgumentError(
            f"full takes a Python number, not {type(fill_value).__name__}. To repeat a tensor, use broadcast_to."
        )
    return _filled("full", shape, fill_value, dtype, device)


def zeros(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor of zeros, float32 by default."""
    return _filled("zeros", shape, 0.0, dtype, device)


def ones(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor of ones, float32 by default."""
    return _filled("ones", shape, 1.0, dtype, device)


def empty(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor whose elements are whatever its memory held, for a kernel to write."""
    sizes, chosen = views.checked_shape("empty", integers("empty", "shape", shape)), get_device(device)
    form = Form.dense(sizes, _dtype(dtype) or float32)
    if active.trace and active.trace.compiling:
        return apply(Unwritten(sizes, form.dtype), (), device=chosen)
    buffer = chosen.allocate(math.prod(sizes) * form.dtype.itemsize)
    return wrap(Array(chosen, buffer, buffer.address, form))


def empty_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """`empty` with the shape, dtype and device of `x`."""
    (x,) = tensors("empty_like", x)
    return empty(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Zeros with the shape, dtype and device of `x`."""
    (x,) = tensors("zeros_like", x)
    return zeros(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Ones with the shape, dtype and device of `x`."""
    (x,) = tensors("ones_like", x)
    return ones(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def _whole_range(count: int, start: int, step: int, dtype: DType) -> Node:
    counter = dtype if dtype.is_integer else int64
    lowest, highest = counter.limits
    if count and not all(lowest <= end <= highest for end in (start, start + (count - 1) * step)):
        raise ArgumentError(f"arange: {count} numbers from {start} in steps of {step} do not fit in {counter}.")
    return cast(Iota((count,), counter, start, step)(), dtype)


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
    given: dict[str, Any] = {"start": start, "stop": stop, "step": step}
    whole = all(hasattr(x, "__index__") for x in given.values())
    start, stop, step = (operator.index(x) if whole else number("arange", what, x) for what, x in given.items())
    if step == 0 or not (stop - start) / step < 1 << 63:
        raise ArgumentError(f"arange cannot count from {start} to {stop} in steps of {step}.")
    if whole:
        count = max(0, -((start - stop) // step))
        return apply(_whole_range, (), count, start, step, _dtype(dtype) or int64, device=get_device(device))
    count = math.ceil(max(0, (stop - start) / step))
    return apply(_fractional_range, (start, step), count, _dtype(dtype) or float32, device=get_device(device))
