"""exp, expm1 and tanh. Each takes a multiple of ln 2 out of x, and leaves a small rest to a polynomial."""

import math

from pentad.ir.builder import Value, where
from pentad.ir.math.floats import (
    BIAS,
    FRACTION_BITS,
    Pair,
    at_most,
    bits_of,
    clamp,
    copysign,
    exact_sum,
    fma,
    polynomial,
)
from pentad.ir.types import float32, float64

LN2 = math.log(2)
# ln 2 in two parts. The first ends in enough zeros that its product with any exponent is exact.
LN2_PARTS = {
    float32: (float.fromhex("0x1.62e4p-1"), 1.4286068203094173e-06),
    float64: (float.fromhex("0x1.62e42fefa4p-1"), -1.7239444525614835e-13),
}

# fmt: off
# exp(r) = 1 + r + r² P(r) for |r| <= ln 2. Remez fits of degree 5 and 11, relative errors 2^-26 and 2^-56.
_EXP = {
    float32: (0.50000036, 0.16666614, 0.04166126, 0.008336116, 0.0014104671, 0.00019610624),
    float64: (
        0.4999999999999993, 0.1666666666666694, 0.04166666666670236, 0.008333333333269409,
        0.0013888888883543977, 0.00019841269893115001, 2.480159084665818e-05, 2.755730055726003e-06,
        2.7556154339072105e-07, 2.5055043879322322e-08, 2.1062629731401976e-09, 1.5935296894837897e-10,
    ),
}
# expm1(r) = r + r² P(r) for |r| <= ln 2 / 2. Remez fits of degree 4 and 10, relative errors 2^-26 and 2^-61.
_EXPM1 = {
    float32: (0.49999997, 0.16666543, 0.0416672, 0.00836658, 0.001388253),
    float64: (
        0.5, 0.16666666666666677, 0.041666666666666505, 0.008333333333321606, 0.001388888888896287,
        0.00019841269886209005, 2.480158717187807e-05, 2.7557244103196808e-06, 2.755740292079319e-07,
        2.510908172402112e-08, 2.0875332543052554e-09,
    ),
}
# fmt: on


def exp(x: Value) -> Value:
    """With x = n ln 4 + r, this is exp(r) × 2^n × 2^n.

    Each factor is a normal number even if the result is not, so the last product overflows or underflows
    just as it should. Steps of ln 2 would save one term, but splitting their n in two costs more.
    """
    x = clamp(x, -exp_limit(x), exp_limit(x))
    n, scale = _nearest_multiple(x, 2 * LN2)
    high, low = LN2_PARTS[x.dtype]
    r = fma(n, -2 * low, fma(n, -2 * high, x))
    return polynomial(r, (1, 1, *_EXP[x.dtype])) * scale * scale


def exp_limit(x: Value) -> float:
    """Beyond this, exp is infinite or zero. It is well clear of the subnormals, which slow x86 down."""
    return 1.25 * BIAS[x.dtype]


def exp_of_pair(head: Value, tail: Value) -> Value:
    """exp(head + tail), with so little error before the last rounding that exact powers come out exact."""
    tail = where(abs(head) < exp_limit(head), tail, 0)
    head = clamp(head, -exp_limit(head), exp_limit(head))
    n, scale = _nearest_multiple(head, 2 * LN2)
    high, low = LN2_PARTS[head.dtype]
    r, r_tail = exact_sum(fma(n, -2 * high, head), fma(n, -2 * low, tail))
    linear, lost = exact_sum(1, r)
    rest = fma(r * r, polynomial(r, _EXP[head.dtype]), fma(r_tail, linear, lost))
    return (linear + rest) * scale * scale


def expm1(x: Value) -> Value:
    """With x = n ln 2 + r, this is 2^n expm1(r) + (2^n - 1), in which little cancels."""
    bounded = clamp(x, -40, (BIAS[x.dtype] + 1.25) * LN2)
    # Working with halves keeps 2^n finite wherever the result is.
    n, half = _nearest_multiple(bounded, LN2, offset=-1)
    high, low = LN2_PARTS[x.dtype]
    result = 2 * fma(half, _expm1_near_zero(fma(n, -low, fma(n, -high, bounded))), half - 0.5)
    return where(abs(x) < 2.0**-60, x, result)


def tanh(x: Value) -> Value:
    """t / (t + 2) for t = expm1(2|x|). Unlike a rational fit, it never passes 1."""
    t = moderate_expm1(2 * at_most(abs(x), 20))
    return copysign(t / (t + 2), x)


def moderate_expm1(x: Value) -> Value:
    """expm1 for functions that level off as |x| grows. It has no guards, and its error grows with x."""
    n, scale = _nearest_multiple(x, LN2)
    return fma(scale, _expm1_near_zero(fma(n, -LN2, x)), scale - 1)


def _expm1_near_zero(r: Value) -> Value:
    return fma(r * r, polynomial(r, _EXPM1[r.dtype]), r)


def _nearest_multiple(x: Value, step: float, offset: int = 0) -> Pair:
    """The whole number n nearest to x / step, and 2^(n + offset), which must be a normal number."""
    # The last place of `magic` is worth 1, so adding it rounds, and leaves a biased exponent in the low bits.
    magic = 1.5 * 2 ** FRACTION_BITS[x.dtype] + BIAS[x.dtype] + offset
    rounded = fma(x, 1 / step, magic)
    return rounded - magic, (bits_of(rounded) << FRACTION_BITS[x.dtype]).to(x.dtype, bitcast=True)
