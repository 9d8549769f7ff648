"""sin, cos and tan. Each takes whole quarter turns out of x, and leaves the rest to a polynomial.

The reduction is Payne and Hanek's, for small and huge angles alike. A float is an integer times 2^e. The
early bits of 1 / 2pi make only whole turns of it and the late ones next to nothing, so three words suffice.
"""

import math

from pentad.ir.builder import Value, const, where
from pentad.ir.math.floats import BIAS, FRACTION_BITS, exact_sum, fma, halves, is_negative, polynomial
from pentad.ir.types import DType, float32, float64, signed, uint64, unsigned

# 1 / 2pi, times 2^_PLACES and rounded down.
_PLACES = 1184
_TURNS_PER_RADIAN = int(
    "28be60db9391054a7f09d5f47d4d377036d8a5664f10e4107f9458eaf7aef1586dc91b8e909374b801924bba827464873f87"
    "7ac72c4a69cfba208d7d4baed1213a671c09ad17df904e64758e60d4ce7d272117e2ef7e4a0ec7fe25fff7816603fbcbc462"
    "d6829b47db4d9fb3c9f2c26dd3d18fd9a797fa8b5d49eeb1faf97c5ecf41ce7de294a4ba9afed7ec47e357421580cc11",
    16,
)
# What each type drops from pi / 2.
HALF_PI_TAIL = {float32: -4.3711390001862426e-08, float64: 6.123233995736766e-17}
_SHORT_HALF_PI = 3217 / 2048  # Its first 12 bits.
_SHORT_HALF_PI_TAIL = math.pi / 2 - _SHORT_HALF_PI + HALF_PI_TAIL[float64]

# fmt: off
# sin(r) = r + r³ P(r²) for |r| <= 1. Remez fits of degree 3 and 6, relative errors 2^-34 and 2^-63.
_SIN = {
    float32: (-0.16666667, 0.008333316, -0.00019836116, 2.69481e-06),
    float64: (
        -0.16666666666666666, 0.008333333333333134, -0.0001984126984109975, 2.755731915504013e-06,
        -2.505209341113121e-08, 1.6057253444390497e-10, -7.535984546787074e-13,
    ),
}
# cos(r) = 1 + r² P(r²) for |r| <= 1. Remez fits of degree 3 and 6, relative errors 2^-30 and 2^-58.
_COS = {
    float32: (-0.49999997, 0.04166646, -0.0013882959, 2.4118646e-05),
    float64: (
        -0.49999999999999983, 0.04166666666666284, -0.001388888888857233, 2.4801587176382473e-05,
        -2.7557292587462223e-07, 2.087362789220473e-09, -1.1279349469927143e-11,
    ),
}
# fmt: on


def sin(x: Value) -> Value:
    quadrant, r = _reduce(abs(x))
    result = _sine(quadrant, r)
    return where(is_negative(x), -result, result)


def cos(x: Value) -> Value:
    quadrant, r = _reduce(abs(x))
    return _sine(quadrant + 1, r)


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


def _sine(quadrant: Value, r: Value) -> Value:
    """sin(quadrant × pi / 2 + r)."""
    square = r * r
    sine = fma(r * square, polynomial(square, _SIN[r.dtype]), r)
    cosine = polynomial(square, (1, *_COS[r.dtype]))
    result = where((quadrant & 1) == 0, sine, cosine)
    return where((quadrant & 2) == 0, result, -result)


def _reduce(x: Value) -> tuple[Value, Value]:
    """The quadrant, and the rest r with |r| < 1, of an angle that is not negative."""
    width = x.dtype.bits
    high, low = _turns(x)
    quadrant = (high + (1 << (width - 3))) >> (width - 2)
    high = (high - (quadrant << (width - 2))).to(signed(x.dtype.itemsize))
    # Near a multiple of pi / 2, all of `high` may cancel. So the words become three floats, each exactly.
    quarter, half = width // 4, width // 2
    middle = ((high & ((1 << quarter) - 1)) << half) | (low >> half).to(high.dtype)
    head, tail = exact_sum((high & (-1 << quarter)).to(x.dtype), middle.to(x.dtype) * 2.0**-half)
    tail = fma((low & ((1 << half) - 1)).to(high.dtype).to(x.dtype), 2.0**-width, tail)
    unit = 2.0 ** (2 - width)  # The last place of `high`, in quarter turns.
    # The main product is exact, so r is rounded once even where `fma` rounds twice.
    upper, lower = halves(head)
    rest = fma(lower + tail, unit * math.pi / 2, upper * (unit * _SHORT_HALF_PI_TAIL))
    r = fma(upper, unit * _SHORT_HALF_PI, rest)
    return where(x < 1, 0, quadrant), where(x < 1, x, where(x < math.inf, r, math.nan))


def _turns(x: Value) -> tuple[Value, Value]:
    """The first two words of the fraction of x / 2pi, for x >= 1."""
    places, bits = FRACTION_BITS[x.dtype], x.to(unsigned(x.dtype.itemsize), bitcast=True)
    significand = (bits & ((1 << places) - 1)) | (1 << places)
    first, second, third = _window((bits >> places) - BIAS[x.dtype], x.dtype)
    partial = significand * second
    low = partial + _high_product(significand, third)
    return significand * first + _high_product(significand, second) + (low < partial), low


def _window(exponent: Value, dtype: DType) -> list[Value]:
    """The first three words of the fraction of u / 2pi, where u is the last place of 2^exponent."""
    width, count = dtype.bits, (BIAS[dtype] + 1) // dtype.bits
    point = _PLACES + FRACTION_BITS[dtype]
    words = [const(_TURNS_PER_RADIAN >> (point - width * (i + 1)), exponent.dtype) for i in range(count + 3)]
    # A barrel shifter, in place of a table in memory: each high bit of the exponent may skip some words.
    while count := count // 2:
        stay = (exponent & (count * width)) == 0
        words = [where(stay, near, far) for near, far in zip(words, words[count:], strict=False)]
    shift = exponent & (width - 1)
    return [(words[i] << shift) | (words[i + 1] >> 1 >> (shift ^ (width - 1))) for i in range(3)]


def _high_product(a: Value, b: Value) -> Value:
    """The upper word of a × b."""
    if a.dtype is not uint64:
        return ((a.to(uint64) * b.to(uint64)) >> 32).to(a.dtype)
    mask = 0xFFFFFFFF
    a_high, a_low, b_high, b_low = a >> 32, a & mask, b >> 32, b & mask
    cross = a_high * b_low + ((a_low * b_low) >> 32)
    return a_high * b_high + (cross >> 32) + ((a_low * b_high + (cross & mask)) >> 32)
