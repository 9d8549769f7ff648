"""Random tensors. The same seed and the same calls give the same numbers on every device, with or without `jit`."""

import math
import secrets
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph import random
from pentad.graph.views import checked_shape
from pentad.ir.types import DType, as_dtype, float32, int64, uint64
from pentad.runtime.device import Device
from pentad.targets import get_device
from pentad.tensor import arguments
from pentad.tensor.creation import DeviceLike, ShapeLike, asarray
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.trace import active, tracing

__all__ = ["categorical", "integers", "normal", "permutation", "seed", "uniform"]

_first_seed = [secrets.randbits(64)]
# Each device's seed and its count of numbers drawn. They are tensors, so `jit` reads and advances them.
_states: dict[str, tuple[Tensor, Tensor]] = {}
_resumed: dict[str, list[int]] = {}  # The same from a checkpoint, since a device may not be open yet.
# The ranks of a mesh draw the same numbers, but for dropout. Its masks have a count of their own, and a seed that
# differs by these: the rank's place in the mesh, and its place within a layer that is split.
_rank_salt: list[int | None] = [None]
_layer_salt = ContextVar("layer_salt", default=0)
# Ranks that must drop the same values may have drawn masks of different sizes before, so every mask counts the same.
# The multiples of this golden section of 2**64 stay far apart, however often they wrap around.
_MASK_STRIDE = 0x61C8864680B583EB


def _start(name: str) -> list[int]:
    return _resumed.get(name, [_first_seed[0], 0])


def _state(device: Device, stream: str = "") -> tuple[Tensor, Tensor]:
    if (name := device.name + stream) not in _states:
        with tracing(None):
            key, counter = (asarray(start, dtype=uint64, device=device) for start in _start(name))
        _states[name] = key, counter
    return _states[name]


def seed(value: int, /) -> None:
    """Starts every device's numbers again from `value`; under `jit` or `grad`, those of the function's device.

    Without it, each process starts from a random seed.
    """
    value = arguments.integer("seed", "the value", value)
    if not 0 <= value < 1 << 64:
        raise ArgumentError(f"A seed is an integer from 0 to 2**64 - 1, not {value!r}.")
    if trace := active.trace:
        for stream in ("", *["/dropout"] * (_rank_salt[0] is not None)):
            key, counter = _state(trace.device or get_device(), stream)
            key[...], counter[...] = value, 0
    else:
        _restore({"seed": value, "devices": {}})


def _snapshot() -> dict[str, Any]:
    live = {name: [int(x) for x in state] for name, state in _states.items()}
    return {"seed": _first_seed[0], "devices": _resumed | live}


def _restore(snapshot: dict[str, Any]) -> None:
    _first_seed[0] = snapshot["seed"]
    _resumed.clear()
    _resumed.update(snapshot["devices"])
    for name, (key, counter) in _states.items():
        key[...], counter[...] = _start(name)


def _draw(
    function: Callable[..., Any], operands: Sequence[Any], shape: ShapeLike, device: DeviceLike, *options: Any
) -> Tensor:
    sizes = checked_shape(function.__name__, arguments.integers(function.__name__, "shape", shape))
    key, counter = _state(get_device(device))
    result = apply(function, (key, counter, *operands), sizes, *options)
    counter += math.prod(sizes)
    return result


def _for_dropout(shape: tuple[int, ...], device: Device) -> Tensor:
    if _rank_salt[0] is None:
        return uniform(shape, device=device)
    key, counter = _state(device, "/dropout")
    salt = (1 + _rank_salt[0] + _layer_salt.get()) * 0x9E3779B97F4A7C15 % (1 << 64)  # Far from any nearby seed.
    result = apply(random.uniform, (key ^ salt, counter), shape, float32)
    counter += _MASK_STRIDE
    return result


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
