"""Elementwise instructions in NumPy, for the simulated devices. An operand is a flat array or one scalar."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_SPLITTER = 2.0**27 + 1  # Multiplying by it helps to cut a float64 into two halves.
_DROPPED, _HALFWAY = (1 << 29) - 1, 1 << 28  # The bits of a float64 that a float32 lacks, and a tie in them.


def _quotient(a: Any, b: Any) -> Any:
    floor = a // b
    if a.min() >= 0 and b.min() >= 0:
        return floor
    return floor + ((floor * b != a) & ((a < 0) != (b < 0)))


def _select(condition: Any, a: Any, b: Any) -> Any:
    if condition.ndim:
        return np.where(condition, a, b)
    return a if condition else b


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _add_to_odd(a: Any, b: Any) -> Any:
    """An inexact sum gets an odd last bit, so that it cannot pass for a tie when it is rounded again."""
    total, lost = _two_sum(a, b)
    inexact_and_even = (abs(lost) > 0) & (total.view(np.int64) & 1 == 0)
    return _select(inexact_and_even, np.nextafter(total, np.copysign(np.inf, lost)), total)


def _fma32(a: Any, b: Any, c: Any) -> Any:
    product = np.multiply(a, b, dtype=np.float64)  # Exact.
    total = product + c
    is_subnormal = (abs(total) < 2.0**-126) & (total != 0)  # Those drop more bits, so their ties lie elsewhere.
    if (tied := (total.view(np.int64) & _DROPPED == _HALFWAY) | is_subnormal).any():
        if not total.ndim:
            return _add_to_odd(product, np.float64(c)).astype(np.float32)
        at = np.flatnonzero(tied)
        total[at] = _add_to_odd(*(x[at] if x.ndim else x for x in (product, c)))
    return total.astype(np.float32)


def _fma64(a: Any, b: Any, c: Any) -> Any:
    """Rounded once, unless a partial product overflows or underflows."""
    a_high, b_high = (x * _SPLITTER - (x * _SPLITTER - x) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    product_lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, sum_lost = _two_sum(c, product)
    correction = _add_to_odd(sum_lost, product_lost)
    return _select(np.isfinite(correction) & (correction != 0), total + correction, total)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor", "lt", "le", "eq", "ne")},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
    "and": operator.and_,
    "or": operator.or_,
    "div": operator.truediv,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "quot": _quotient,
    "rem": lambda a, b: a - _quotient(a, b) * b,
    "min": np.minimum,
    "max": np.maximum,
    "round": np.rint,
    "select": _select,
    "fma": lambda a, b, c: (_fma32 if c.itemsize == 4 else _fma64)(a, b, c),
}
