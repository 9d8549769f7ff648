"""Cuts float32 operands into the narrow pieces that Tensor Cores multiply. docs/precision.md has the errors.

With a = a₀ + a₁ + a₂, each piece being what the earlier ones left over, a × b is the sum of the aᵢ × bⱼ. Each of
those is exact in float32, and the smallest can be left out.

bfloat16 has float32's range and 8 of its 24 bits, so three pieces hold any number. float16 has 11 bits, so two
pieces nearly do, but it has little range: each row is first scaled by a power of two, and the result is scaled back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pentad import lang as pl
from pentad.errors import ArgumentError
from pentad.ir.types import DType, bfloat16, float16, float32, int32
from pentad.library import fused
from pentad.library.operands import Function, Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

Terms = tuple[tuple[int, int], ...]
_HUGE, _TINY = 2.0**127, 2.0**-110  # Outside these, the first bfloat16 piece could overflow, or the last underflow.
_SCALED_EXPONENT = 14  # Of a row's largest element, once it is scaled. float16 ends at 15.


@dataclass(frozen=True, eq=False)  # Each eager product hashes one, and by identity that is quick.
class Method:
    dtype: DType  # Of the pieces. float32 stands for TF32.
    terms: Terms  # Which pieces are multiplied, the smallest products first.
    scales: bool = False

    def pieces(self, side: int) -> int:
        return 1 + max(term[side] for term in self.terms)

    @property
    def is_refined(self) -> bool:
        return len(self.terms) > 1


EXACT = Method(bfloat16, ((2, 0), (1, 1), (0, 2), (1, 0), (0, 1), (0, 0)))
METHODS = {
    "float32": EXACT,
    "refined": Method(float16, ((1, 0), (0, 1), (0, 0)), scales=True),
    "refined_a": Method(float16, ((1, 0), (0, 0)), scales=True),
    "tf32": Method(float32, ((0, 0),)),
    "float16": Method(float16, ((0, 0),)),
    "fma": None,
}


def method_named(name: str, precision: object) -> Method | None:
    """None for plain cores."""
    if not (isinstance(precision, str) and precision in METHODS):
        raise ArgumentError(f"{name}: precision is one of {', '.join(map(repr, METHODS))}, not {precision!r}.")
    return METHODS[precision]


def _power_of_two(exponent: pl.Value) -> pl.Value:
    return ((exponent + 127) << 23).to(float32, bitcast=True)


def _excess(largest: pl.Value) -> pl.Value:
    """The power of two by which a row with this largest magnitude is divided."""
    exponent = (largest.to(int32, bitcast=True) >> 23 & 255) - 127
    return pl.maximum(exponent - _SCALED_EXPONENT, -126)


def _times_power(x: pl.Value, exponent: pl.Value) -> pl.Value:
    """In two steps, since the power itself may be out of range."""
    return x * _power_of_two(exponent >> 1) * _power_of_two(exponent - (exponent >> 1))


def _to_tf32(x: pl.Value) -> pl.Value:
    """To nearest, ties to even. The Tensor Cores would only drop the 13 bits."""
    bits = x.to(int32, bitcast=True)
    rounded = ((bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFF).to(float32, bitcast=True)
    return pl.where(x == x, rounded, float("nan"))


@dataclass(frozen=True)
class Cut:
    """An element's pieces and, if there can be several terms, whether pieces cannot stand for it."""

    method: Method
    side: int

    def pieces(self, x: pl.Value, *largest: pl.Value) -> list[pl.Value]:
        if self.method.dtype is float32:
            return [_to_tf32(x)]
        rest, pieces = x * _power_of_two(-_excess(*largest)) if largest else x, []
        for _ in range(self.method.pieces(self.side)):
            pieces.append(rest.to(self.method.dtype))
            rest = rest - pieces[-1].to(float32)
        return pieces

    def is_unfit(self, x: pl.Value) -> pl.Value:
        size = abs(x)
        if self.method.scales:
            return ~(size < float("inf"))
        return ~(size < _HUGE) | (size < _TINY) & (size > 0)

    def __call__(self, x: pl.Value, *largest: pl.Value) -> Sequence[pl.Value]:
        return [*self.pieces(x, *largest), *([self.is_unfit(x)] if self.method.is_refined else [])]


class Rounded(Cut):
    """The sum of an element's pieces, as a float32."""

    def __call__(self, x: pl.Value, *largest: pl.Value) -> Sequence[pl.Value]:
        first, *others = (piece.to(float32) for piece in self.pieces(x, *largest))
        total = sum(others, first)
        if not largest:
            return [total]
        return [pl.where(largest[0] < float("inf"), total * _power_of_two(_excess(*largest)), x)]


@dataclass(frozen=True)
class _ScaledBack:
    """An epilogue whose first two inputs are the largest magnitudes of the operands' rows."""

    function: Function

    def __call__(self, sums: pl.Value, of_a: pl.Value, of_b: pl.Value, *inputs: pl.Value) -> Sequence[pl.Value]:
        return self.function(_times_power(sums, _excess(of_a) + _excess(of_b)), *inputs)


class Split(NamedTuple):
    pieces: tuple[View, ...]
    largest: tuple[View, ...]  # Of each row, if the method scales.
    launches: list[Launch]


def magnitude(x: pl.Value) -> Sequence[pl.Value]:
    return [abs(x)]


def _largest(target: Target, view: View, method: Method, axes: Sequence[int]) -> tuple[tuple[View, ...], list[Launch]]:
    if not method.scales:
        return (), []
    out = View.empty([1 if axis in axes else size for axis, size in enumerate(view.shape)], float32)
    return (out,), fused.reduce(target, Fused(magnitude, (view,), (out,)), axes, "max")


def new_alarm(target: Target) -> tuple[View, list[Launch]]:
    """A flag that `split` raises for an element that pieces cannot stand for."""
    alarm = View.empty((1,), int32)
    return alarm, fused.clear(target, alarm)


def scaled_back(epilogue: Fused, *largest: View) -> Fused:
    inputs = (*(view.broadcast_to(epilogue.outputs[0].shape) for view in largest), *epilogue.inputs)
    return Fused(_ScaledBack(epilogue.function), inputs, epilogue.outputs)


def split(
    target: Target, view: View, method: Method, side: int, alarm: View | None, by_rows: bool, axes: Sequence[int]
) -> Split:
    """The pieces lie as `view` does, or else `by_rows`, in aligned lines. What shares a scale runs along `axes`."""
    source = view.without_repeats()
    largest, launches = _largest(target, source, method, axes)
    by_columns = not by_rows and view.strides[-2] == 1

    def new_piece() -> View:
        if by_columns:
            return View.empty_rows(source.mT.shape, method.dtype).mT
        return View.empty_rows(source.shape, method.dtype)

    pieces = tuple(new_piece() for _ in range(method.pieces(side)))
    inputs = (source, *(x.broadcast_to(source.shape) for x in largest))
    launches += fused.elementwise(target, Fused(Cut(method, side), inputs, pieces), alarm)
    return Split(tuple(piece.broadcast_to(view.shape) for piece in pieces), largest, launches)


def rounded(target: Target, view: View, method: Method, side: int, axes: Sequence[int]) -> tuple[View, list[Launch]]:
    """For plain cores: a copy with only the bits that its pieces would have. `axes` are as for `split`."""
    source = view.without_repeats()
    largest, launches = _largest(target, source, method, axes)
    out = View.empty(source.shape, float32, source.order)
    inputs = (source, *(x.broadcast_to(source.shape) for x in largest))
    launches += fused.elementwise(target, Fused(Rounded(method, side), inputs, (out,)))
    return out.broadcast_to(view.shape), launches
