"""Elementwise functions. They take scalars at both levels, and tiles at the tile level."""

from collections.abc import Callable, Sequence
from typing import Any

from pentad.ir.builder import Number, Value, as_value, cursor, elementwise, emit_all
from pentad.ir.types import accumulator, bool_, unsigned


def _unary(op: str, meaning: str) -> Callable[[Number], Value]:
    def function(x: Number) -> Value:
        return elementwise(op, x, floating=True)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = meaning
    return function


exp = _unary("exp", "e to the power x.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
sqrt = _unary("sqrt", "The square root.")
tanh = _unary("tanh", "The hyperbolic tangent.")
erf = _unary("erf", "The error function.")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
floor = _unary("floor", "The largest whole number that is at most x, as a float.")
ceil = _unary("ceil", "The smallest whole number that is at least x, as a float.")


def rsqrt(x: Number) -> Value:
    """1 / sqrt(x)."""
    return 1 / sqrt(x)


def sigmoid(x: Number) -> Value:
    """1 / (1 + exp(-x))."""
    dtype = floor(x).dtype
    return (1 / (1 + exp(-as_value(x, accumulator(dtype))))).to(dtype)


def abs_(x: Number) -> Value:
    """The magnitude."""
    return abs(as_value(x))


def fma(a: Number, b: Number, c: Number) -> Value:
    """a * b + c, with one rounding where the device has the instruction."""
    return elementwise("fma", a, b, c, floating=True)


def minimum(a: Number, b: Number) -> Value:
    """The smaller, or NaN if either is."""
    return elementwise("min", a, b)


def maximum(a: Number, b: Number) -> Value:
    """The larger, or NaN if either is."""
    return elementwise("max", a, b)


def cdiv(a: Any, b: Any) -> Any:
    """a / b rounded up, for a positive b. It works outside kernels too, to size a grid."""
    return a // b + (a % b != 0)  # Adding b - 1 first could wrap.


def unravel(position: Number, shape: Sequence[Any]) -> list[Value]:
    """Internal: the coordinates of a row-major position. The first is not wrapped, and no size may be 0."""
    index = as_value(position)
    coordinates, rest = [], index.to(unsigned(index.dtype.itemsize))
    for size in reversed(shape[1:]):
        quotient = elementwise("quot", rest, divisor := as_value(size, rest.dtype))
        coordinates.append(rest - quotient * divisor)
        rest = quotient
    return [coordinate.to(index.dtype) for coordinate in [rest, *reversed(coordinates)]] if shape else []


def check(condition: Number, message: str, error: str = "KernelError") -> None:
    """Internal: makes the host raise `error` after the launch, unless `condition` holds everywhere."""
    if error == "KernelError" and cursor.location:
        message += f"\n  {cursor.location}"
    emit_all("check", as_value(condition, bool_), message=message, error=error)
