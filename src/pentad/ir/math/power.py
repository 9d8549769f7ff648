"""pow, as exp(y log|x|) with C's rules for signs and special values.

The product's absolute error becomes the result's relative error, and the product can pass 700. So the
logarithm needs some ten bits more than the result has.
"""

import math

from pentad.ir.builder import Value, as_value, elementwise, where
from pentad.ir.math.exponential import exp, exp_of_pair
from pentad.ir.math.floats import copysign, exact_product, fma
from pentad.ir.math.logarithm import log, log_as_pair
from pentad.ir.types import float32, float64


def pow(x: Value, y: Value) -> Value:
    size = where((y == 0) | (abs(x) == 1), 1, _positive_power(abs(x), y))
    whole = _is_whole(y)
    result = where(whole & ~_is_whole(0.5 * y), copysign(size, x), size)
    return where(~whole & (x < 0) & (x > -math.inf), math.nan, result)


def integer_pow(x: Value, y: Value) -> Value:
    """By squaring, and it wraps. A negative exponent gives the true power rounded towards zero, and of 0 gives 0."""
    result, square = as_value(1, x.dtype), x
    for bit in range(y.dtype.bits):
        result, square = where((y >> bit) & 1 == 1, result * square, result), square * square
    return where((y < 0) & (abs(x) != 1), 0, result)


def _positive_power(x: Value, y: Value) -> Value:
    if x.dtype is float32:
        return exp(y.to(float64) * log(x.to(float64))).to(float32)
    head, tail = log_as_pair(x)
    product, lost = exact_product(y, head)
    return exp_of_pair(product, fma(y, tail, lost))


def _is_whole(x: Value) -> Value:
    return elementwise("trunc", x) == x
