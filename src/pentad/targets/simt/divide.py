"""Divides many float32 numbers by few, to the same bits as `div` in half its instructions.

With r the rounded 1 / b and q the rounded a r, one step q - (q b - a) r by fused multiply-adds gives the correctly
rounded quotient (Markstein), provided that nothing overflows or underflows on the way. A GPU's own division takes
the same step, but checks the range, and branches, for each quotient. Here a thread does so once.
"""

import functools
import operator

from pentad.ir.builder import Value, elementwise, emit
from pentad.ir.control import branch
from pentad.ir.types import float32, uint32
from pentad.targets.simt.layout import Registers

_FEWEST_SHARING = 8
_DIVIDEND_RANGE, _DIVISOR_RANGE = 2.0**100, 2.0**24  # Each may lie this far from 1, either way.


def shares_divisors(divisors: Registers) -> bool:
    distinct = set(divisors.values())
    varying = all(b.dtype is float32 and b.constant is None for b in distinct)
    return varying and len(distinct) * _FEWEST_SHARING <= len(divisors)


def divide(dividends: Registers, divisors: Registers) -> Registers:
    pairs = [(dividends[offset], b) for offset, b in divisors.items()]
    # Doubling drops the sign, and taking 1 away makes a zero, which is safe, the largest number of all.
    least = functools.reduce(lambda x, y: elementwise("min", x, y), (_bits(a) + _bits(a) - 1 for a, _ in pairs))
    total = functools.reduce(operator.add, (abs(a) for a, _ in pairs))
    safe = (least >= 2 * float32.encode(1 / _DIVIDEND_RANGE)) & (total < _DIVIDEND_RANGE)
    for b in dict.fromkeys(divisors.values()):  # A negative one would give a zero the wrong sign.
        safe = safe & (b > 1 / _DIVISOR_RANGE) & (b < _DIVISOR_RANGE)
    quotients = branch(safe, lambda: [_corrected(a, b) for a, b in pairs], lambda: [a / b for a, b in pairs])
    return dict(zip(divisors, quotients, strict=True))


def _bits(x: Value) -> Value:
    return x.to(uint32, bitcast=True)


def _corrected(a: Value, b: Value) -> Value:
    reciprocal = 1 / b
    estimate = a * reciprocal
    return emit("fma", -emit("fma", estimate, b, -a), reciprocal, estimate)
