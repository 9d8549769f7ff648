"""Initialisers, with PyTorch's names and distributions. Each whose name ends in _ fills a tensor, and returns it."""

import math
from typing import TypeVar

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph import random as formulas
from pentad.ir.types import accumulator, float64
from pentad.nn.shards import drawn, placement, whole_shape
from pentad.tensor import random
from pentad.tensor.arguments import number
from pentad.tensor.creation import arange
from pentad.tensor.functions import reshape, sqrt, sum
from pentad.tensor.handle import Tensor, apply, type_name
from pentad.tensor.mixed import autocast

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

Filled = TypeVar("Filled", bound=Tensor)
_LINEAR = ["linear", "sigmoid", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def _check(name: str, tensor: Tensor, axes: int = 0, floats: bool = True) -> None:
    if not isinstance(tensor, Tensor):
        raise DTypeError(f"{name} fills a tensor in place, and cannot fill {type_name(tensor)}.")
    if floats and not tensor.dtype.is_float:
        raise DTypeError(f"{name} fills a tensor of floats, not of {tensor.dtype}.")
    if name in ("eye_", "orthogonal_") and placement(tensor).shard:
        raise ArgumentError(f"{name} cannot fill a parameter that is split over ranks. Load a whole one into it.")
    if tensor.ndim < axes:
        raise ShapeError(f"{name} needs at least {axes} axes, not the shape {tensor.shape}.")


def constant_(tensor: Filled, val: float) -> Filled:
    """`val` in every element."""
    _check("constant_", tensor, floats=False)
    tensor[...] = val
    return tensor


def zeros_(tensor: Filled) -> Filled:
    """0 in every element."""
    return constant_(tensor, 0)


def ones_(tensor: Filled) -> Filled:
    """1 in every element."""
    return constant_(tensor, 1)


def eye_(tensor: Filled) -> Filled:
    """The identity matrix."""
    _check("eye_", tensor, floats=False)
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ fills a matrix, not the shape {tensor.shape}.")
    rows, columns = (arange(size, device=tensor.device) for size in tensor.shape)
    tensor[...] = rows[:, None] == columns
    return tensor


def uniform_(tensor: Filled, a: float = 0.0, b: float = 1.0) -> Filled:
    """Spread evenly from `a` to `b`."""
    _check("uniform_", tensor)
    if not number("uniform_", "a", a) <= number("uniform_", "b", b):
        raise ArgumentError(f"uniform_: a, {a}, is above b, {b}.")
    tensor[...] = a + (b - a) * drawn("uniform", tensor, accumulator(tensor.dtype))
    return tensor


def normal_(tensor: Filled, mean: float = 0.0, std: float = 1.0) -> Filled:
    """From a normal distribution."""
    _check("normal_", tensor)
    if not number("normal_", "std", std) >= 0:
        raise ArgumentError(f"normal_: std is a number that is not negative, not {std}.")
    tensor[...] = mean + std * drawn("normal", tensor, accumulator(tensor.dtype))
    return tensor


def trunc_normal_(tensor: Filled, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Filled:
    """From the part of a normal distribution that lies between `a` and `b`. Those are not multiples of `std`."""
    name = "trunc_normal_"
    _check(name, tensor)
    mean, std, a, b = (number(name, what, x) for what, x in {"mean": mean, "std": std, "a": a, "b": b}.items())
    scale = std * math.sqrt(2)
    low, high = (math.erf((end - mean) / scale) if std > 0 else 0.0 for end in (a, b))
    if not high - low > 1e-10:
        raise ArgumentError(f"{name}: next to nothing of a normal distribution of {mean} ± {std} lies in [{a}, {b}].")
    even = drawn("uniform", tensor, float64)
    tensor[...] = apply(formulas.truncated_normal, (even, low, high, mean, scale, a, b))
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a standard deviation that makes up for a nonlinearity. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else number("calculate_gain", "param", param)) ** 2))
    if nonlinearity not in _GAINS:
        raise ArgumentError(f"There is no gain for {nonlinearity!r}. Choose from leaky_relu, {', '.join(_GAINS)}.")
    return _GAINS[nonlinearity]


def _fans(name: str, tensor: Tensor) -> dict[str, int]:
    """How many inputs feed each output of a layer with these weights, and how many outputs each input feeds."""
    _check(name, tensor, axes=2)
    outputs, inputs, *taps = whole_shape(tensor)
    return {"fan_in": max(inputs * math.prod(taps), 1), "fan_out": max(outputs * math.prod(taps), 1)}


def _xavier(name: str, tensor: Tensor, gain: float) -> float:
    fans = _fans(name, tensor)
    return gain * math.sqrt(2 / (fans["fan_in"] + fans["fan_out"]))


def _kaiming(name: str, tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(name, tensor)):
        raise ArgumentError(f"{name}: mode is 'fan_in' or 'fan_out', not {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def _even(tensor: Filled, std: float) -> Filled:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Filled, gain: float = 1.0) -> Filled:
    """Spread evenly, with a variance of gain² × 2 / (fan_in + fan_out)."""
    return _even(tensor, _xavier("xavier_uniform_", tensor, gain))


def xavier_normal_(tensor: Filled, gain: float = 1.0) -> Filled:
    """Normal, with a variance of gain² × 2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier("xavier_normal_", tensor, gain))


def kaiming_uniform_(tensor: Filled, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Filled:
    """Spread evenly, with a variance of gain² / fan."""
    return _even(tensor, _kaiming("kaiming_uniform_", tensor, a, mode, nonlinearity))


def kaiming_normal_(tensor: Filled, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Filled:
    """Normal, with a variance of gain² / fan."""
    return normal_(tensor, 0.0, _kaiming("kaiming_normal_", tensor, a, mode, nonlinearity))


@autocast(enabled=False)
def orthogonal_(tensor: Filled, gain: float = 1) -> Filled:
    """`gain` times a random matrix whose rows, or if they are fewer its columns, are orthonormal.

    Axes after the first count as one. It cannot run under `jit`.
    """
    _check("orthogonal_", tensor, axes=2)
    if not tensor.size:
        return tensor
    rows, columns = len(tensor), tensor.size // len(tensor)
    x = random.normal(sorted((rows, columns)), dtype=accumulator(tensor.dtype), device=tensor.device)
    # Newton and Schulz's iteration takes every singular value in (0, √3) to 1, with products alone. It keeps the
    # singular vectors, and those of a normal matrix are spread evenly.
    x, identity, last = x / sqrt(sum(x * x)), eye_(x[:, : len(x)]), math.inf
    while (error := float(sum((excess := x @ x.T - identity) ** 2))) > 0.1 or error < last / 4:
        x, last = x - 0.5 * (excess @ x), error
    tensor[...] = gain * reshape(x if rows <= columns else x.T, tensor.shape)
    return tensor
