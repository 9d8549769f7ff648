"""atan2, and the inverse trigonometric functions that follow from it."""

import math

from pentad.ir.builder import Number, Value, as_value, where
from pentad.ir.math.floats import copysign, fma, is_negative, polynomial, sqrt
from pentad.ir.math.trigonometric import HALF_PI_TAIL
from pentad.ir.types import float32, float64

# fmt: off
# atan(t) = t + t³ P(t²) for |t| <= 1. Remez fits of degree 7 and 19, relative errors 2^-25 and 2^-57.
_ATAN = {
    float32: (-0.33333153, 0.19993773, -0.14211053, 0.10665996, -0.075521976, 0.04321169, -0.016367834, 0.0029206707),
    float64: (
        -0.3333333333333307, 0.1999999999995149, -0.1428571428257674, 0.11111111007072917, -0.09090907003797309,
        0.07692279848468656, -0.06666404130901407, 0.05880528242775298, -0.05253520430403517, 0.047223285140992055,
        -0.04219195300076674, 0.036642241197612814, -0.0299043786431653, 0.021985488931985188, -0.013901156093565114,
        0.007196923650231772, -0.0028851342358363146, 0.0008313978483019716, -0.00015217728727348666,
        1.322671636825713e-05,
    ),
}
# fmt: on


def atan2(y: Value, x: Number) -> Value:
    """Mirrors the point into the first eighth of a turn, and its angle back."""
    x = as_value(x, y.dtype)
    steep = abs(y) > abs(x)
    t = where(steep, abs(x), abs(y)) / where(steep, abs(y), abs(x))
    t = where(abs(x) == abs(y), (x != 0).to(y.dtype), t)  # Two zeros, or two infinities.
    angle = fma(t * (t * t), polynomial(t * t, _ATAN[y.dtype]), t)
    quarters = where(steep, 1, where(is_negative(x), 2, 0)).to(y.dtype)
    angle = fma(quarters, HALF_PI_TAIL[y.dtype], where(steep != is_negative(x), -angle, angle))
    return copysign(fma(quarters, math.pi / 2, angle), y)


def atan(x: Value) -> Value:
    return atan2(x, 1)


def asin(x: Value) -> Value:
    return atan2(x, _other_side(x))


def acos(x: Value) -> Value:
    return atan2(_other_side(x), x)


def _other_side(x: Value) -> Value:
    """sqrt(1 - x²), without the cancellation near 1."""
    return sqrt((1 - x) * (1 + x))
