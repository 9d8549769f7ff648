"""Complex arrays as the transforms take them, and the elementwise work between transforms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.types import DType, Shape, int64
from pentad.library import fused
from pentad.library.fft.butterflies import Complex, Pass
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Memory, Positions, Scalar, View

# The real part and the imaginary one. An input without the second is real, and an output without it drops that.
Signal = tuple[View, ...]


class Side(NamedTuple):
    """A kernel's input or output, of shape (..., lines, points)."""

    parts: tuple[Any, ...]
    paired: bool  # There is one array for both parts: each imaginary part follows its real one.


def is_paired(x: Signal) -> bool:
    """Whether each imaginary part follows its real one, in aligned pairs."""
    first, second = x[0], x[-1]
    aligned = isinstance(first.source, Memory) and first.source.aligned
    even = not any(n % 2 for n in (first.offset, *first.strides))
    return aligned and even and second.source is first.source and second.offset == first.offset + 1


def empty(shape: Sequence[int], dtype: DType) -> Signal:
    """Its parts lie apart, which suits elementwise kernels."""
    return View.empty(shape, dtype), View.empty(shape, dtype)


def each(x: Signal, change: Callable[[View], View]) -> Signal:
    return tuple(map(change, x))


def first_points(x: Signal, count: int) -> Signal:
    return each(x, lambda view: view.crop((*view.shape[:-1], count)))


def counter(shape: Shape, axis: int) -> View:
    """Each element's index along an axis."""
    return View(Positions(), int64, shape, tuple(int(i == axis % len(shape)) for i in range(len(shape))))


def number(shape: Shape, value: int) -> View:
    return View.repeat(Scalar(int64, value), shape)


@dataclass(frozen=True)
class _Roots:
    fraction: Callable[..., tuple[Any, Any]]
    sign: int

    def __call__(self, *inputs: pl.Value) -> Sequence[pl.Value]:
        numerator, denominator = self.fraction(*inputs)
        angle = (numerator % denominator).to(pl.float64) / denominator.to(pl.float64) * (self.sign * 2 * math.pi)
        return pl.cos(angle), pl.sin(angle)


def roots(target: Target, fraction: Callable[..., Any], inputs: Sequence[View], sign: int, out: Signal) -> list[Launch]:
    """exp(sign × 2πi a / b), for the integers (a, b) = fraction(*inputs). It is computed in float64."""
    return fused.elementwise(target, Fused(_Roots(fraction, sign), tuple(inputs), out))


@dataclass(frozen=True)
class _Twiddles:
    passes: tuple[Pass, ...]

    def __call__(self, i: pl.Value) -> tuple[Any, Any]:
        numerator, denominator = 0 * i, 0 * i + 1
        for done, radix in self.passes:
            numerator = pl.where(i < done, numerator, i // done * (i % done))
            denominator = pl.where(i < done, denominator, done * radix)
        return numerator, denominator


def twiddles(target: Target, passes: tuple[Pass, ...], sign: int, dtype: DType) -> tuple[View, list[Launch]]:
    """The table of `butterflies`, as pairs. The passes' entries just fill it."""
    n = math.prod(passes[-1])
    table = View.empty((n, 2), dtype)
    if len(passes) == 1:
        return table, []
    return table, roots(target, _Twiddles(passes), [counter((n,), 0)], sign, table.mT.unstack())


@dataclass(frozen=True)
class _Product:
    parts: int  # Of the result.

    def __call__(self, c: pl.Value, s: pl.Value, *x: pl.Value) -> Sequence[pl.Value]:
        z = Complex(*x) * Complex(c, s) if len(x) == 2 else Complex(x[0] * c, x[0] * s)
        return (z.re, z.im)[: self.parts]


def multiply(target: Target, x: Signal, factors: Signal, out: Signal) -> list[Launch]:
    factors = each(factors, lambda view: view.broadcast_to(out[0].shape))
    return fused.elementwise(target, Fused(_Product(len(out)), (*factors, *x), out))
