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
from pentad.tensor.creation import DeviceLike, ShapeLike, asarray, hashable
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.trace import tracing

__all__ = ["normal", "seed", "uniform"]

_first_seed = [secrets.randbits(64)]
# Each device's seed and its count of numbers drawn. They are tensors, so `jit` reads and advances them.
_states: dict[Device, tuple[Tensor, Tensor]] = {}


def seed(value: int, /) -> None:
    """Starts every device's numbers again from `value`. Without it, each process starts from a random seed."""
    if not isinstance(value, int) or not 0 <= value < 1 << 64:
        raise ArgumentError(f"A seed is an integer from 0 to 2**64 - 1, not {value!r}.")
    _first_seed[0] = value
    for key, counter in _states.values():
        key[...], counter[...] = value, 0


def _draw(function: Callable[..., Any], shape: ShapeLike, dtype: DType | None, device: DeviceLike) -> Tensor:
    sizes, dtype, device = (
        checked_shape(function.__name__, hashable(shape)),
        as_dtype(dtype or float32),
        get_device(device),
    )
    if not dtype.is_float:
        raise DTypeError(f"{function.__name__} draws floats, not {dtype}.")
    if device not in _states:
        with tracing(None):
            _states[device] = (
                asarray(_first_seed[0], dtype=uint64, device=device),
                asarray(0, dtype=uint64, device=device),
            )
    key, counter = _states[device]
    result = apply(function, (key, counter), sizes, dtype)
    counter += math.prod(sizes)
    return result


def uniform(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Numbers spread evenly over [0, 1)."""
    return _draw(random.uniform, shape, dtype, device)


def normal(shape: ShapeLike, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Numbers from the normal distribution with mean 0 and variance 1."""
    return _draw(random.normal, shape, dtype, device)
