"""sinh, cosh and the inverse hyperbolic functions, in forms that neither cancel near 0 nor overflow early."""

import math

from pentad.ir.builder import Value, where
from pentad.ir.math.exponential import LN2, exp, expm1
from pentad.ir.math.floats import BIAS, FRACTION_BITS, copysign, fma, sqrt
from pentad.ir.math.logarithm import log1p


def is_near_overflow(x: Value) -> Value:
    """Whether exp(x) may overflow where a multiple of it does not. It is then taken as exp(x / 2), twice."""
    return x > (BIAS[x.dtype] - 1) * LN2


def sinh(x: Value) -> Value:
    large = is_near_overflow(abs(x))
    t = expm1(where(large, 0.5 * abs(x), abs(x)))
    return copysign(where(large, 0.5 * t * t, 0.5 * (t + t / (t + 1))), x)


def cosh(x: Value) -> Value:
    large = is_near_overflow(abs(x))
    t = exp(where(large, 0.5 * abs(x), abs(x)))
    return where(large, 0.5 * t * t, fma(0.5, t, 0.5 / t))


def swamps_one(x: Value) -> Value:
    """Whether x + 1 rounds to x, by a margin."""
    return x > 2.0 ** (FRACTION_BITS[x.dtype] + 3)


def asinh(x: Value) -> Value:
    return copysign(_log1p_or_doubled(abs(x), abs(x) + x * x / (1 + sqrt(fma(x, x, 1)))), x)


def acosh(x: Value) -> Value:
    t = x - 1
    return where(t < 0, math.nan, _log1p_or_doubled(x, t + sqrt(fma(t, t, 2 * t))))


def _log1p_or_doubled(x: Value, moderate: Value) -> Value:
    """log1p(moderate), which tends to log(2x), and is that where a square of x could overflow."""
    result = log1p(where(swamps_one(x), x, moderate))
    return where(swamps_one(x), result + LN2, result)


def atanh(x: Value) -> Value:
    return where(abs(x) > 1, math.nan, copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x))
