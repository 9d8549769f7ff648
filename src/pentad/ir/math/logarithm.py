"""Logarithms. With x = 2^n (1 + f) for a small f, log(x) = n ln 2 + log(1 + f)."""

import math

from pentad.ir.builder import Value, elementwise, where
from pentad.ir.math.exponential import LN2, LN2_PARTS, exp
from pentad.ir.math.floats import (
    BIAS,
    FRACTION_BITS,
    Pair,
    bits_of,
    exact_product,
    exact_sum,
    fma,
    polynomial,
)
from pentad.ir.types import float32, float64, int32

# fmt: off
# log(1 + f) = f + f² P(f) for sqrt(1/2) <= 1 + f <= sqrt(2). A Remez fit of degree 7, relative error 2^-25.
_LOG1P = (-0.4999999, 0.3333395, -0.25001755, 0.19962074, -0.16570505, 0.14917958, -0.14307545, 0.087349266)
# For s = f / (2 + f) on that interval, log(1 + f) = 2 atanh(s) = 2s + 2s³/3 + s^5 P(s²).
# A Remez fit of degree 6, relative error 2^-66.
_ATANH = (
    0.4000000000000227, 0.2857142857009192, 0.22222222521351018, 0.18181784237181853, 0.1538676352865288,
    0.13256668857476775, 0.13197750243314055,
)
# fmt: on
# In two parts, like `LN2_PARTS`.
_LOG10_OF_2 = {
    float32: (float.fromhex("0x1.344p-2"), 4.605038981195214e-06),
    float64: (float.fromhex("0x1.34413509f7p-2"), 1.42050232272661e-13),
}
_TWO_THIRDS_TAIL = 3.700743415417188e-17  # What float64 drops from 2/3.


def log(x: Value) -> Value:
    return _with_edges(x, _finite_log(x))


def log1p(x: Value) -> Value:
    """What 1 + x rounds away is put back by one term of Taylor's series."""
    rounded = 1 + x
    result = _finite_log(rounded) + (x - (rounded - 1)) / rounded
    return where(x == 0, x, _with_edges(rounded, result))


def log2(x: Value) -> Value:
    n, f = _decompose(x)
    return _with_edges(x, fma(_log1p_near_zero(f), 1 / LN2, n))


def log10(x: Value) -> Value:
    """The large term is added last, and is exact, so that powers of ten give whole numbers."""
    (n, f), (high, low) = _decompose(x), _LOG10_OF_2[x.dtype]
    return _with_edges(x, fma(n, high, fma(_log1p_near_zero(f), math.log10(math.e), n * low)))


def logaddexp(x: Value, y: Value) -> Value:
    gap = where(x == y, 0, abs(x - y))  # Equal infinities have no difference.
    return elementwise("max", x, y) + log1p(exp(-gap))


def log_as_pair(x: Value) -> Pair:
    """The logarithm of a float64 to about 64 bits. The tail means nothing unless the head is finite."""
    n, f = _decompose(x)
    divisor, divisor_tail = exact_sum(2, f)
    s = f / divisor
    product, product_tail = exact_product(s, divisor)
    s_tail = fma(-s, divisor_tail, (f - product) - product_tail) / divisor

    # 2s³/3 is up to a hundredth of the result, so it too needs a tail. The later terms do not.
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    factor, factor_tail = exact_sum(2 / 3, fma(square, polynomial(square, _ATANH), _TWO_THIRDS_TAIL))
    curve, tail = exact_product(cube, factor)
    tail = fma(cube, factor_tail, fma(fma(square_tail, s, cube_tail), factor, tail))
    tail = fma(s_tail, 2 / (1 - square), tail)  # The derivative of 2 atanh(s).

    high, low = LN2_PARTS[x.dtype]
    head, first_lost = exact_sum(n * high, 2 * s)
    head, second_lost = exact_sum(head, curve)
    head, tail = exact_sum(head, fma(n, low, tail + first_lost + second_lost))
    return _with_edges(x, head), tail


def _finite_log(x: Value) -> Value:
    n, f = _decompose(x)
    return fma(n, LN2, _log1p_near_zero(f))


def _log1p_near_zero(f: Value) -> Value:
    if f.dtype is float32:
        return fma(f * f, polynomial(f, _LOG1P), f)
    # A polynomial in f would need 20 terms. As 2s = f - sf, the division's error touches only a small term.
    s = f / (2 + f)
    return fma(s, fma(s * s, polynomial(s * s, (2 / 3, *_ATANH)), -f), f)


def _decompose(x: Value) -> Pair:
    """n and f for a positive, finite x = 2^n (1 + f), with sqrt(1/2) <= 1 + f < sqrt(2)."""
    places, lowest = FRACTION_BITS[x.dtype], x.dtype.encode(math.sqrt(0.5))
    subnormal = x < 2.0 ** (1 - BIAS[x.dtype])
    bits = where(subnormal, bits_of(x * 2.0**places) - (places << places), bits_of(x))
    # Counted from sqrt(1/2), the exponent field steps up at sqrt(2) rather than at 2.
    above = bits - lowest
    significand = ((above & ((1 << places) - 1)) + lowest).to(x.dtype, bitcast=True)
    return (above >> places).to(int32).to(x.dtype), significand - 1


def _with_edges(x: Value, finite: Value) -> Value:
    """`finite` if x is positive and finite, and C's logarithm of x otherwise."""
    result = where(x < math.inf, finite, x)
    return where(x == 0, -math.inf, where(x < 0, math.nan, result))
