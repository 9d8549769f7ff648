"""Random tensors. The same seed and the same calls give the same numbers on every device, with or without `jit`."""

import math
import secrets
from collections.abc import Callable
from typing import Any

from pentad.errors import ArgumentError, DTypeError
from pentad.graph import random
from pentad.graph.views import checked_shape
from pentad.ir.types import DType, as_dtype, float32, uint64
from pentad.runtime.device import Device
from pentad.targets import get_device
from pentad.tensor.arguments import integer, integers
from pentad.tensor.creation import DeviceLike, ShapeLike, asarray
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.trace import active, tracing

__all__ = ["normal", "seed", "uniform"]

_first_seed = [secrets.randbits(64)]
# Each device's seed and its count of numbers drawn. They are tensors, so `jit` reads and advances them.
_states: dict[Device, tuple[Tensor, Tensor]] = {}


def _state(device: Device) -> tuple[Tensor, Tensor]:
    if device not in _states:
        with tracing(None):
            key, counter = (asarray(start, dtype=uint64, device=device) for start in (_first_seed[0], 0))
        _states[device] = key, counter
    return _states[device]


def seed(value: int, /) -> None:
    """Starts every device's numbers again from `value`; under `jit` or `grad`, those of the function's device.

    Without it, each process starts from a random seed.
    """
    value = integer("seed", "the value", value)
    if not 0 <= value < 1 << 64:
        raise ArgumentError(f"A seed is an integer from 0 to 2**64 - 1, not {value!r}.")
    if trace := active.trace:
        states = [_state(trace.device or get_device())]
    else:
        _first_seed[0], states = value, list(_states.values())
    for key, counter in states:
        key[...], counter[...] = value, 0


def _draw(function: Callable[..., Any], shape: ShapeLike, dtype: DType | None, device: DeviceLike) -> Tensor:
    name = function.__name__
    sizes, dtype = checked_shape(name, integers(name, "shape", shape)), as_dtype(dtype or float32)
    if not dtype.is_float:
        raise DTypeError(f"{name} draws floats, not {dtype}.")
    key, counter = _state(get_device(device))
    result = apply(function, (key, counter), sizes, dtype)
    counter += math.prod(sizes)
    return result


def uniform(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Numbers spread evenly over [0, 1)."""
    return _draw(random.uniform, shape, dtype, device)


def normal(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Numbers from the normal distribution with mean 0 and variance 1."""
    return _draw(random.normal, shape, dtype, device)
