"""Functions of z = a + bi, from its two parts to those of the result.

Branch cuts, signed zeros, infinities and NaN are those of the array API, which takes them from Annex G of C.
`tanh` and the inverse functions are in Kahan's forms, which do not cancel.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from pentad.ir.builder import Value, elementwise, where
from pentad.ir.math import angles, exponential, floats, hyperbolic, logarithm, trigonometric
from pentad.ir.math.exponential import LN2
from pentad.ir.math.floats import copysign, exact_product, fma, hypot, safe_scale

Parts: TypeAlias = tuple[Value, Value]
Function: TypeAlias = Callable[[Value, Value], Parts]


def _is_infinite(x: Value) -> Value:
    return abs(x) == math.inf


def _is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def _times_exp(a: Value, *factors: Value, constant: float = 1) -> list[Value]:
    """A small factor may bring a product back from overflow, so a large exp(a) comes in four parts."""
    large = hyperbolic.is_near_overflow(a)
    first = exponential.exp(where(large, 0.25 * a, a))
    later = where(large, first, 1)
    return [factor * (constant * first) * later * later * later for factor in factors]


def exp(a: Value, b: Value) -> Parts:
    u, v = _times_exp(a, trigonometric.cos(b), trigonometric.sin(b))
    lost = _is_infinite(a) & ~_is_finite(b)  # The angle is unknown, but the size is 0 or infinite.
    return where(lost, where(a < 0, 0, a), u), where(b == 0, b, where(lost & (a < 0), 0, v))


def expm1(a: Value, b: Value) -> Parts:
    (u, v), half = exp(a, b), trigonometric.sin(0.5 * b)
    near = exponential.expm1(a) * trigonometric.cos(b) - 2 * half * half + 0.0  # Adding 0 makes -0 positive.
    return where(abs(a) < 1, near, u - 1), v


def sqrt(a: Value, b: Value) -> Parts:
    scale, back = safe_scale(elementwise("max", abs(a), abs(b)))
    larger = floats.sqrt(0.5 * (abs(a) * scale + hypot(a * scale, b * scale))) * floats.sqrt(back)
    smaller = where(larger == 0, 0, abs(b) / (2 * larger))
    u, v = where(a < 0, smaller, larger), copysign(where(a < 0, larger, smaller), b)
    return where(_is_infinite(b), math.inf, u), where(_is_infinite(b), b, v)


def _log_size(a: Value, b: Value) -> Value:
    """log |z|, even where |z| itself would overflow or lose bits."""
    scale, back = safe_scale(elementwise("max", abs(a), abs(b)))
    shift = (floats.bits_of(back) >> floats.FRACTION_BITS[a.dtype]) - floats.BIAS[a.dtype]
    return fma(shift.to(a.dtype), LN2, logarithm.log(hypot(a * scale, b * scale)))


def log(a: Value, b: Value) -> Parts:
    larger, smaller = elementwise("max", abs(a), abs(b)), elementwise("min", abs(a), abs(b))
    (p, p_lost), (q, q_lost) = exact_product(larger, larger), exact_product(smaller, smaller)
    near = 0.5 * logarithm.log1p((p - 1 + q) + (p_lost + q_lost))  # Around the unit circle, |z|² - 1 cancels.
    return where((p >= 0.5) & (p <= 2), near, _log_size(a, b)), angles.atan2(b, a)


def log1p(a: Value, b: Value) -> Parts:
    near = 0.5 * logarithm.log1p(fma(a, 2 + a, b * b))
    return where((abs(a) < 0.5) & (abs(b) < 0.5), near, _log_size(1 + a, b)), angles.atan2(b, 1 + a)


def _logarithm_to(base: float) -> Function:
    def function(a: Value, b: Value) -> Parts:
        u, v = log(a, b)
        return u / math.log(base), v / math.log(base)

    return function


def _hyperbolic_times(a: Value, of_cosh: Value, of_sinh: Value) -> Parts:
    """cosh(a) and sinh(a), each times a factor."""
    large = hyperbolic.is_near_overflow(abs(a))
    far_cosh, far_sinh = _times_exp(abs(a), of_cosh, where(a < 0, -of_sinh, of_sinh), constant=0.5)
    return where(large, far_cosh, hyperbolic.cosh(a) * of_cosh), where(large, far_sinh, hyperbolic.sinh(a) * of_sinh)


def cosh(a: Value, b: Value) -> Parts:
    sine = trigonometric.sin(b)
    u, v = _hyperbolic_times(a, trigonometric.cos(b), sine)
    zero = copysign(0, a) * where(_is_finite(b), sine, 1)
    return where(_is_infinite(a) & ~_is_finite(b), math.inf, u), where((a == 0) | (b == 0), zero, v)


def sinh(a: Value, b: Value) -> Parts:
    v, u = _hyperbolic_times(a, trigonometric.sin(b), trigonometric.cos(b))
    return where(((a == 0) | _is_infinite(a)) & ~_is_finite(b), a, u), where(b == 0, b, v)


def tanh(a: Value, b: Value) -> Parts:
    t, s = trigonometric.tan(b), hyperbolic.sinh(a)
    secant_squared, flat = fma(t, t, 1), abs(a) > 19  # There the real part rounds to ±1, and s² may overflow.
    divisor, decay = fma(secant_squared, s * s, 1), exponential.exp(-abs(a))
    u = where(flat & _is_finite(b), copysign(1, a), secant_squared * floats.sqrt(fma(s, s, 1)) * s / divisor)
    v = where(flat, 4 * t / secant_squared * decay * decay, t / divisor)
    u = where(_is_infinite(a), copysign(1, a), where(a == 0, a, u))
    return u, where(_is_infinite(a) | (b == 0), copysign(0, b), v)


def _is_far(a: Value, b: Value) -> Value:
    return hyperbolic.swamps_one(abs(a)) | hyperbolic.swamps_one(abs(b))


def _arcs(a: Value, b: Value) -> tuple[Value, Value, Value]:
    """The real parts of asin(z) and acos(z), and the size of their imaginary parts."""
    (p, q), (r, s), far = sqrt(1 - a, -b), sqrt(1 + a, b), _is_far(a, b)
    of_sine = angles.atan2(a, where(far, abs(b), p * r - q * s))
    of_cosine = angles.atan2(where(far, abs(b), p), where(far, a, r))
    size = where(far, _log_size(a, b) + LN2, hyperbolic.asinh(abs(p * s - q * r)))
    return where(a == 0, a, of_sine), where(a == 0, math.pi / 2, where(far, of_cosine, 2 * of_cosine)), size


def asin(a: Value, b: Value) -> Parts:
    angle, _, size = _arcs(a, b)
    return angle, copysign(size, b)


def acos(a: Value, b: Value) -> Parts:
    _, angle, size = _arcs(a, b)
    return angle, -copysign(size, b)


def acosh(a: Value, b: Value) -> Parts:
    _, angle, size = _arcs(a, b)
    return size, copysign(angle, b)


def atanh(a: Value, b: Value) -> Parts:
    x, far = abs(a), _is_far(a, b)
    distance = hypot(1 - x, b)  # From the pole at 1.
    ratio = 4 * (x / distance) / distance
    u = where(distance < 2.0**-60, 0.5 * (LN2 - logarithm.log(distance)), 0.25 * logarithm.log1p(ratio))
    u = where(_is_infinite(a) | _is_infinite(b) | (a == 0), 0, u)
    v = 0.5 * angles.atan2(2 * b, (1 - x) * (1 + x) - b * b)
    return copysign(u, a), where(far & (b == b) & ((a == a) | _is_infinite(b)), copysign(math.pi / 2, b), v)


def _turned(function: Function) -> Function:
    """-i f(iz), which leads between a function and its hyperbolic twin."""

    def turned(a: Value, b: Value) -> Parts:
        u, v = function(-b, a)
        return v, -u

    return turned


FUNCTIONS: dict[str, Function] = {
    **{f.__name__: f for f in (exp, expm1, log, log1p, sqrt, sinh, cosh, tanh, asin, acos, acosh, atanh)},
    "log2": _logarithm_to(2),
    "log10": _logarithm_to(10),
    "sin": _turned(sinh),
    "cos": lambda a, b: cosh(-b, a),
    "tan": _turned(tanh),
    "asinh": _turned(asin),
    "atan": _turned(atanh),
}
