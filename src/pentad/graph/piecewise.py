"""Elementwise functions with steps or corners: rounding, signs, clipping, and the tests for special values."""

import math

from pentad.graph.complex import Complex, by_parts, parts
from pentad.graph.elementwise import ANY, apply, astype, equal, function, maximum, not_equal, register, where, widely
from pentad.graph.node import OPERATORS, Elementwise, Node, Partials, Result, op
from pentad.graph.promotion import result_dtype
from pentad.graph.sources import Operand
from pentad.graph.views import stop_gradient
from pentad.ir.builder import Value, elementwise
from pentad.ir.builder import where as select
from pentad.ir.math import floats
from pentad.ir.types import bool_


@op
class Rounded(Elementwise):
    name: str  # ceil, floor, trunc or round, which sends halves to the even neighbour.

    def label(self) -> str:
        return self.name

    def emit(self, x: Value) -> Value:
        return elementwise(self.name, x) if x.dtype.is_float else x

    def of_complex(self, z: Node) -> Node:
        return by_parts(self, z) if self.name == "round" else super().of_complex(z)


for _name in ("ceil", "floor", "trunc", "round"):
    register(_name, Rounded(_name), ANY)


@function("sign")
class Sign(Elementwise):
    def emit(self, x: Value) -> Value:
        return select(x == x, (x > 0).to(x.dtype) - (x < 0).to(x.dtype), x)

    def of_complex(self, z: Node) -> Node:
        # First by the larger part, because abs(z) could overflow, or lose bits among the subnormals.
        (a, b), zero = parts(z), equal(z, 0)
        larger = stop_gradient(where(zero, 1, maximum(abs(a), abs(b))))
        a, b = a / larger, b / larger
        size = where(zero, 1, apply("hypot", a, b))
        return Complex()(where(zero, 0, a / size), where(zero, 0, b / size))


@function("signbit", "float")
class Signbit(Elementwise):
    def infer(self, x: Node) -> Result:
        return x.shape, bool_

    def emit(self, x: Value) -> Value:
        return floats.is_negative(x)


@function("copysign", "float")
class Copysign(Elementwise):
    def emit(self, size: Value, sign: Value) -> Value:
        return widely(floats.copysign, size, sign)

    def derivative(self, size: Node, sign: Node, result: Node) -> Partials:
        return apply("sign", size) * apply("sign", result), None


@function("nextafter", "float")
class Nextafter(Elementwise):
    def emit(self, x: Value, towards: Value) -> Value:
        return floats.nextafter(x, towards)

    def derivative(self, x: Node, towards: Node, result: Node) -> Partials:
        return 1, None


def isnan(x: Node) -> Node:
    return not_equal(x, x)


def isinf(x: Node) -> Node:
    if x.dtype.is_complex:
        return apply("bitwise_or", *map(isinf, parts(x)))
    return equal(abs(x), math.inf) if x.dtype.is_float else isnan(x)


def isfinite(x: Node) -> Node:
    if x.dtype.is_complex:
        return apply("bitwise_and", *map(isfinite, parts(x)))
    return abs(x) < math.inf if x.dtype.is_float else equal(x, x)


def clip(x: Node, lowest: Operand | None, highest: Operand | None) -> Node:
    """An element that equals a bound keeps the whole gradient, as in PyTorch."""
    result = x
    for bound, passes in ((lowest, "less"), (highest, "greater")):
        if bound is not None:
            # A bound of the same kind takes the dtype of x, but only after the comparison, since it may not fit.
            is_alike = x.dtype.is_float or (x.dtype.is_integer and not _is_float(bound))
            new = astype(bound, result.dtype if is_alike else result_dtype(result, bound))
            result = where(apply(passes, result, bound) | isnan(new), new, result)
    return result


def _is_float(x: Operand) -> bool:
    return result_dtype(x).part.is_float


OPERATORS.update(isnan=isnan, isinf=isinf, isfinite=isfinite)
