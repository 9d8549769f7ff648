"""What the math functions share: the fields of a float, polynomials, and arithmetic without rounding."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from pentad.ir.builder import Number, Value, as_value, elementwise, where
from pentad.ir.types import float32, float64, signed

FRACTION_BITS = {float32: 23, float64: 52}
BIAS = {float32: 127, float64: 1023}

# A number held to twice the precision, as the unrounded sum of a head and a far smaller tail.
Pair: TypeAlias = tuple[Value, Value]


def bits_of(x: Value) -> Value:
    return x.to(signed(x.dtype.itemsize), bitcast=True)


def fma(a: Number, b: Number, c: Number) -> Value:
    """Rounds twice on some targets, so no function here counts on it to recover a product's low half."""
    return elementwise("fma", a, b, c)


def copysign(size: Number, sign: Value) -> Value:
    return elementwise("copysign", size, sign)


def is_negative(x: Value) -> Value:
    """By the sign bit, so -0 is."""
    return bits_of(x) < 0


def sqrt(x: Value) -> Value:
    return elementwise("sqrt", x)


def nextafter(x: Value, towards: Value) -> Value:
    """Floats of one sign are in the order of their bits. It takes the 16-bit floats too."""
    bits = bits_of(x)
    step = where((x < towards) == (x > 0), bits + 1, bits - 1)
    step = where(x == 0, (bits_of(towards) & bits.dtype.limits[0]) | 1, step).to(x.dtype, bitcast=True)
    return where((x < towards) | (x > towards), step, where(x == x, towards, x))


def safe_scale(size: Value) -> tuple[Value, Value]:
    """A power of four that brings `size` to where its square is a normal number, and its inverse."""
    half = (BIAS[size.dtype] + 1) // 2
    large, small, factor = size > 2.0 ** (half - 8), size < 2.0 ** (24 - half), 2.0 ** (half * 3 // 2)
    one, up, down = (as_value(number, size.dtype) for number in (1, factor, 1 / factor))
    return where(large, down, where(small, up, one)), where(large, up, where(small, down, one))


def hypot(x: Value, y: Value) -> Value:
    scale, back = safe_scale(elementwise("max", abs(x), abs(y)))
    a, b = x * scale, y * scale
    return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, sqrt(fma(a, a, b * b)) * back)


def at_most(x: Value, limit: float) -> Value:
    """Keeps NaN. With the constant first this is one instruction, on x86 too."""
    return elementwise("min", limit, x)


def clamp(x: Value, lowest: float, highest: float) -> Value:
    return elementwise("max", lowest, at_most(x, highest))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    total = as_value(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def exact_sum(large: Number, small: Value) -> Pair:
    """The rounded sum and what rounding lost. `large` must be zero, or the larger in magnitude."""
    head = large + small
    return head, (large - head) + small


def exact_product(a: Value, b: Value) -> Pair:
    """The rounded product and what rounding lost, found from products of halves, which fit in a float."""
    (a_high, a_low), (b_high, b_low), head = halves(a), halves(b), a * b
    return head, fma(a_low, b_low, fma(a_low, b_high, fma(a_high, b_low, fma(a_high, b_high, -head))))


def halves(x: Value) -> Pair:
    high = (bits_of(x) & (-1 << (FRACTION_BITS[x.dtype] // 2 + 1))).to(x.dtype, bitcast=True)
    return high, x - high
