"""Making tensors. Names and arguments are those of the Python array API standard."""

import cmath
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pentad.errors import ArgumentError
from pentad.graph import arranging, views
from pentad.graph.elementwise import astype as cast
from pentad.graph.elementwise import equal, where
from pentad.graph.node import OPERATORS, Node
from pentad.graph.promotion import result_dtype
from pentad.graph.sources import Iota, Number, Unwritten
from pentad.ir.types import DType, Shape, complex64, complex128, float32, float64, int64, tensor_dtype
from pentad.runtime.array import Array
from pentad.runtime.device import Device
from pentad.runtime.view import Form
from pentad.targets import borrow, get_device
from pentad.tensor.arguments import integer, integers, number, optional_dtype, tensors
from pentad.tensor.handle import Tensor, apply, from_host, wrap
from pentad.tensor.trace import active

DeviceLike = str | Device | None
ShapeLike = int | Sequence[int]


def unshared(x: Tensor) -> Tensor:
    """What `copy=True` asks for. Tensors are values, so only memory that another library can change needs it."""
    return x.__copy__()


def asarray(obj: Any, /, *, dtype: DType | None = None, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor with the elements of a tensor, a NumPy array, a number or nested lists.

    Later changes to `obj` never show in it, unless `copy` is False: then a tensor is returned as it is, and an array's
    memory is borrowed. Python floats become float32, and Python integers int64.
    """
    if copy is False:
        if not hasattr(obj, "__dlpack__"):
            raise ArgumentError(f"asarray cannot make a tensor of a {type(obj).__name__} without a copy.")
        x = obj if isinstance(obj, Tensor) else from_dlpack(obj, copy=False)
        if (optional_dtype(dtype) or x.dtype) is not x.dtype or get_device(device or x.device) is not x.device:
            raise ArgumentError(f"asarray needs a copy to convert or move a tensor of {x.dtype} on {x.device}.")
        return x
    if isinstance(obj, Tensor):
        return astype(obj, dtype or obj.dtype, device=device)
    return from_host(obj, optional_dtype(dtype), get_device(device))


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor that borrows the memory of a NumPy or PyTorch array, unless `copy` or another `device` is asked for.

    Changes that the owner makes show in it. Writing to the tensor copies it first, and leaves the owner's alone.
    """
    if not hasattr(x, "__dlpack__"):
        raise ArgumentError(f"from_dlpack takes an array with __dlpack__, not {type(x).__name__}. Use asarray.")
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    array = borrow(x)
    # The owner has ordered its work before the current queue's, so to the other queues that one wrote the elements.
    with array.device.using(array.device.current_queue(), (), [array.buffer]):
        pass
    moves = get_device(device or array.device) is not array.device
    if moves and copy is False:
        raise ArgumentError(f"from_dlpack needs a copy to move an array from {array.device} to {device}.")
    return wrap(array).to_device(device or array.device) if moves or copy else wrap(array)


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    """`x` converted to `dtype`. Without `copy`, it is `x` itself if nothing changes."""
    (x,), dtype = tensors("astype", x), tensor_dtype(dtype)
    if device is not None and get_device(device) is not x.device:
        x = x.to_device(device)
    if dtype is x.dtype:
        return unshared(x) if copy else x
    return apply(cast, (x,), dtype)


def _full(value: Number, name: str, shape: Shape, dtype: DType | None) -> Node:
    return views.full(views.checked_shape(name, shape), value, dtype or result_dtype(value))


def _filled(name: str, shape: ShapeLike, value: Any, dtype: DType | None, device: DeviceLike) -> Tensor:
    return apply(
        _full, (value,), name, integers(name, "shape", shape), optional_dtype(dtype), device=get_device(device)
    )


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
    views.require_few_axes(sizes)
    form = Form.dense(sizes, optional_dtype(dtype) or float32)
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


def full_like(x: Tensor, /, fill_value: complex, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """`fill_value`, with the shape, dtype and device of `x`."""
    (x,) = tensors("full_like", x)
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=device or x.device)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """A matrix of zeros, with ones on its diagonal `k`. The main one is 0, and those above it are positive."""
    shape = views.checked_shape("eye", integers("eye", "shape", (n_rows, n_rows if n_cols is None else n_cols)))
    options = *shape, integer("eye", "k", k), optional_dtype(dtype) or float32
    return apply(arranging.eye, (), *options, device=get_device(device))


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
    count = int(max(0, -((start - stop) // step))) if whole else math.ceil(max(0, (stop - start) / step))
    dtype = optional_dtype(dtype) or (int64 if whole else float32)
    if whole and (dtype.is_integer or max(abs(start), abs(stop)) < 1 << 63):
        return apply(_whole_range, (), count, start, step if count > 1 else 1, dtype, device=get_device(device))
    return apply(_fractional_range, (start, step), count, dtype, device=get_device(device))


def _evenly_spaced(start: Number, stop: Number, step: Number, count: int, steps: int, dtype: DType) -> Node:
    """Each half counts from its own end, so that both ends are exact and no distance overflows."""
    places, wide = Iota((count,), int64)(), complex128 if dtype.is_complex else float64
    is_early = 2 * places <= steps
    offsets, ends = where(is_early, places, places - steps), where(is_early, cast(start, wide), cast(stop, wide))
    points = where(equal(offsets, 0), ends, ends + cast(offsets, float64) * cast(step, wide))
    return cast(OPERATORS["floor"](points) if dtype.is_integer else points, dtype)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers, real or complex, from `start` to `stop`, which is the last of them if `endpoint`."""
    if (num := integer("linspace", "num", num)) < 0:
        raise ArgumentError(f"linspace cannot make {num} numbers.")
    is_complex = any(isinstance(end, complex | np.complexfloating) for end in (start, stop))
    start, stop = (complex(end) if is_complex else number("linspace", "each end", end) for end in (start, stop))
    steps, dtype = max(num - bool(endpoint), 1), optional_dtype(dtype) or (complex64 if is_complex else float32)
    step = (stop - start) / steps if cmath.isfinite(stop - start) else stop / steps - start / steps
    return apply(_evenly_spaced, (start, stop, step), num, steps, dtype, device=get_device(device))
