"""Python's % and // on floats. The remainder is exact, however far apart the operands' sizes are."""

import math

from pentad.ir.builder import Value, elementwise, where
from pentad.ir.math.floats import FRACTION_BITS, bits_of, copysign
from pentad.ir.types import float32, float64

# How many low bits of a difference of exponents take a squaring each. A shift does the rest at once.
_SQUARINGS = {float32: 4, float64: 6}


def remainder(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    return where(rest == 0, copysign(rest, y), where((rest < 0) != (y < 0), rest + y, rest))


def floor_divide(x: Value, y: Value) -> Value:
    """The floor of the exact quotient, which the rounded one may have passed. An infinity divides as with /."""
    rest, rough = fmod(x, y), x / y
    whole = elementwise("round", (x - rest) / y) - ((rest != 0) & ((rest < 0) != (y < 0))).to(x.dtype)
    return where((abs(rough) < math.inf) & (abs(y) < math.inf), copysign(whole, rough), rough)


def fmod(x: Value, y: Value) -> Value:
    """C's: with |x| = a 2^i and |y| = m 2^j for whole a and m, it is (a 2^(i - j) mod m) 2^j.

    The power of two is found modulo m by repeated squaring, so the steps are few, and the same for all operands.
    """
    places, (a, i), (m, j) = FRACTION_BITS[x.dtype], _fields(x), _fields(y)
    distance, inverse = elementwise("max", i - j, 0), 1 / m.to(x.dtype)

    def reduced(n: Value, rounded: Value) -> Value:
        """Nearly the smallest residue of n, which may have wrapped: the difference wraps back."""
        return n - elementwise("round", rounded * inverse).to(m.dtype) * m

    def product(p: Value, q: Value) -> Value:
        rough = reduced(p * q, p.to(x.dtype) * q.to(x.dtype))
        return reduced(rough, rough.to(x.dtype))

    power = 1 << (distance >> _SQUARINGS[x.dtype])
    power = reduced(power, power.to(x.dtype))
    for bit in reversed(range(_SQUARINGS[x.dtype])):
        power = product(power, where(distance & (1 << bit) == 0, power, power + power))
    rest = product(power, reduced(a, a.to(x.dtype)))
    size = where(rest < 0, rest + m, rest).to(x.dtype) * 2.0**-places * (j << places).to(x.dtype, bitcast=True)
    result = where(abs(x) < abs(y), x, copysign(size, x))
    return where((abs(x) < math.inf) & (abs(y) > 0), result, math.nan)


def _fields(x: Value) -> tuple[Value, Value]:
    """The significand as an integer, and the biased exponent, which for a subnormal number counts as 1."""
    places, bits = FRACTION_BITS[x.dtype], bits_of(abs(x))
    exponent = elementwise("max", bits >> places, 1)
    return bits - ((exponent - 1) << places), exponent
