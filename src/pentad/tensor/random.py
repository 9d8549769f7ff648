"""Random tensors. The same seed and the same calls give the same numbers on every device, with or without `jit`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph import random
from pentad.graph.views import checked_shape
from pentad.ir.types import DType, as_dtype, float32, int64
from pentad.runtime.device import Device
from pentad.targets import get_device
from pentad.tensor import arguments, streams
from pentad.tensor.creation import DeviceLike, ShapeLike
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.trace import active

__all__ = ["categorical", "integers", "normal", "permutation", "seed", "uniform"]


def seed(value: int, /) -> None:
    """Starts every device's numbers again from `value`; under `jit` or `grad`, those of the function's device.

    Without it, each process starts from a random seed.
    """
    value = arguments.integer("seed", "the value", value)
    if not 0 <= value < 1 << 64:
        raise ArgumentError(f"A seed is an integer from 0 to 2**64 - 1, not {value!r}.")
    if trace := active.trace:
        streams.restart(trace.device or get_device(), value)
    else:
        streams.restore({"seed": value, "devices": {}})


def _draw(
    function: Callable[..., Any], operands: Sequence[Any], shape: ShapeLike, device: DeviceLike, *options: Any
) -> Tensor:
    sizes = checked_shape(function.__name__, arguments.integers(function.__name__, "shape", shape))
    return streams.draw(
        get_device(device), math.prod(sizes), lambda *state: apply(function, (*state, *operands), sizes, *options)
    )


def for_dropout(shape: tuple[int, ...], device: Device) -> Tensor:
    """Internal: `uniform`, but on a mesh from the rank's own stream."""
    return streams.draw(device, math.prod(shape), lambda *state: apply(random.uniform, state, shape, float32), True)


def seeds_for_dropout(shape: tuple[int, ...], device: Device) -> Tensor:
    """Internal: likewise, 64 random bits for each element."""
    return streams.draw(device, math.prod(shape), lambda *state: apply(random.bits, state, shape), True)


def _float(name: str, dtype: DType | None) -> DType:
    if not (dtype := as_dtype(dtype or float32)).is_float:
        raise DTypeError(f"{name} draws floats, not {dtype}.")
    return dtype


def uniform(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Numbers spread evenly over [0, 1)."""
    return _draw(random.uniform, (), shape, device, _float("uniform", dtype))


def normal(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Numbers from the normal distribution with mean 0 and variance 1."""
    return _draw(random.normal, (), shape, device, _float("normal", dtype))


def integers(
    low: int, high: int, /, shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """Integers from `low` up to, but without, `high`, each as likely. They are int64 by default."""
    low, high = arguments.integer("integers", "low", low), arguments.integer("integers", "high", high)
    if not (dtype := as_dtype(dtype or int64)).is_integer:
        raise DTypeError(f"integers draws integers, not {dtype}.")
    if not (dtype.limits[0] <= low < high <= dtype.limits[1] + 1 and high - low < 1 << 64):
        raise ArgumentError(f"integers cannot draw {dtype} from {low} up to {high}.")
    return _draw(random.integers, (low, high - low), shape, device, dtype)


def permutation(n: int, /, *, device: DeviceLike = None) -> Tensor:
    """The integers below `n`, in a random order."""
    return _draw(random.permutation, (), arguments.integer("permutation", "n", n), device)


def categorical(logits: Tensor, /) -> Tensor:
    """For each row along the last axis, an index that is drawn with the probabilities of its softmax."""
    (logits,) = arguments.tensors("categorical", logits)
    if not logits.dtype.is_float:
        raise DTypeError(f"categorical takes logits that are floats, not {logits.dtype}.")
    if not logits.ndim or not logits.shape[-1]:
        raise ShapeError(f"categorical needs at least one logit along the last axis, not the shape {logits.shape}.")
    return _draw(random.categorical, (logits,), logits.shape, logits.device)
