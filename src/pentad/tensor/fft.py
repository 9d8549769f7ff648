"""Discrete Fourier transforms of any length, with the names and arguments of the Python array API standard.

`n`, or `s` for several axes, crops the input or pads it with zeros. `norm` names the direction that is divided by the
length, "backward" or "forward"; with "ortho", both are divided by its square root. 16-bit floats are transformed as
float32, and integers as float64. Every transform has gradients.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import ArgumentError, DTypeError
from pentad.graph import fourier
from pentad.ir.types import DType, as_dtype, float32
from pentad.targets import get_device
from pentad.tensor.arguments import integer, integer_tuple, named, number, tensors
from pentad.tensor.creation import DeviceLike
from pentad.tensor.handle import Tensor, apply

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Axes = Sequence[int] | None


def _tuple(name: str, what: str, value: Any) -> tuple[int, ...] | None:
    return None if value is None else integer_tuple(name, what, value)


def _transform(name: str, x: Tensor, lengths: Any, axes: Any, norm: str) -> Tensor:
    if not isinstance(norm, str) or norm not in fourier.NORMS:
        raise ArgumentError(f"{name}: norm is one of {', '.join(map(repr, fourier.NORMS))}, not {norm!r}.")
    return apply(
        fourier.transform, tensors(name, x), name, _tuple(name, "s", lengths), _tuple(name, "axes", axes), norm
    )


def _of_one_axis(name: str, meaning: str) -> Callable[..., Tensor]:
    def function(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
        return _transform(name, x, None if n is None else _length(name, n), integer(name, "axis", axis), norm)

    return named(function, name, meaning)


def _of_axes(name: str, meaning: str) -> Callable[..., Tensor]:
    def function(x: Tensor, /, *, s: Axes = None, axes: Axes = None, norm: str = "backward") -> Tensor:
        return _transform(name, x, s, axes, norm)

    return named(function, name, meaning)


def _length(name: str, n: int) -> int:
    if (n := integer(name, "n", n)) < 1:
        raise ArgumentError(f"{name}: n is at least 1, not {n}.")
    return n


fft = _of_one_axis("fft", "The transform along one axis.")
ifft = _of_one_axis("ifft", "The inverse of `fft`.")
rfft = _of_one_axis("rfft", "The transform of a real signal: only its first n // 2 + 1 frequencies.")
irfft = _of_one_axis("irfft", "The inverse of `rfft`. By default, the signal's length is even.")
hfft = _of_one_axis("hfft", "The real transform of a signal with Hermitian symmetry, from its first half.")
ihfft = _of_one_axis("ihfft", "The inverse of `hfft`.")
fftn = _of_axes("fftn", "The transform along several axes: by default all, or as many of the last as `s` has.")
ifftn = _of_axes("ifftn", "The inverse of `fftn`.")
rfftn = _of_axes("rfftn", "`rfft` along the last of `axes`, and `fft` along the others.")
irfftn = _of_axes("irfftn", "The inverse of `rfftn`.")


def _frequencies(name: str, n: int, d: float, dtype: DType | None, device: DeviceLike) -> Tensor:
    if not (dtype := as_dtype(dtype or float32)).is_float:
        raise DTypeError(f"{name} gives floats, not {dtype}.")
    options = _length(name, n), name == "rfftfreq", dtype
    return apply(fourier.frequencies, (number(name, "d", d),), *options, device=get_device(device))


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """The frequency of each result of `fft`, for n samples at a spacing of d."""
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """The frequency of each result of `rfft`, for n samples at a spacing of d."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def fftshift(x: Tensor, /, *, axes: int | Axes = None) -> Tensor:
    """Rolls the zero frequency to the middle of `axes`, by default all."""
    return apply(fourier.shifted, tensors("fftshift", x), "fftshift", _tuple("fftshift", "axes", axes))


def ifftshift(x: Tensor, /, *, axes: int | Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return apply(fourier.shifted, tensors("ifftshift", x), "ifftshift", _tuple("ifftshift", "axes", axes))
