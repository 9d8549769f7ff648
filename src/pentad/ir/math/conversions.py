"""Conversions between float32 and the 16-bit floats in integer arithmetic, for targets that lack them."""

from pentad.ir.builder import Value, where
from pentad.ir.types import DType, bfloat16, float32, float64, uint16, uint32


def widen(x: Value) -> Value:
    """A float16 or bfloat16 as a float32."""
    bits = x.to(uint16, bitcast=True).to(uint32)
    if x.dtype is bfloat16:
        return (bits << 16).to(float32, bitcast=True)
    moved = (bits & 0x7FFF) << 13
    # Multiplying corrects the exponent's bias, and normalises subnormals on the way.
    finite = (moved.to(float32, bitcast=True) * 2.0**112).to(uint32, bitcast=True)
    magnitude = where(moved >= 0x7C00 << 13, moved | 0x7F800000, finite)
    return (magnitude | ((bits & 0x8000) << 16)).to(float32, bitcast=True)


def narrow(x: Value, dtype: DType) -> Value:
    """A float32 as the nearest float16 or bfloat16, ties to even."""
    bits = x.to(uint32, bitcast=True)
    if dtype is bfloat16:
        rounded = where(x != x, 0x7FC0, _shift_to_nearest(bits, 16))
    else:
        size = abs(x)
        normal = _shift_to_nearest((bits & 0x7FFFFFFF) - (112 << 23), 13)
        # The last place of 0.5 is float16's smallest step, so adding 0.5 lets the hardware round.
        subnormal = (size + 0.5).to(uint32, bitcast=True) - 0x3F000000
        magnitude = where(size < 2.0**-14, subnormal, where(size >= 65520.0, 0x7C00, normal))
        rounded = where(x != x, 0x7E00, magnitude) | ((bits >> 16) & 0x8000)
    return rounded.to(uint16).to(dtype, bitcast=True)


def _shift_to_nearest(bits: Value, places: int) -> Value:
    return (bits + ((1 << (places - 1)) - 1) + ((bits >> places) & 1)) >> places


def round_to_odd(x: Value) -> Value:
    """A float64 as a float32 whose last bit is set if it is inexact, so that rounding again is harmless."""
    nearest = x.to(float32)
    back = nearest.to(float64)
    truncated = nearest.to(uint32, bitcast=True) - (abs(back) > abs(x)).to(uint32)
    return (truncated | (back != x).to(uint32)).to(float32, bitcast=True)
