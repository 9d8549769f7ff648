"""A Python number in a loop's carry has to be a tensor. It still promotes as the number that it was.

So with a counter `i`, `x / (i + 1)` has the dtype and the device of `x`, as it has in Python's own loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pentad.graph.elementwise import astype
from pentad.graph.node import OPERATORS, Node
from pentad.graph.piecewise import clip
from pentad.graph.promotion import common_dtype
from pentad.ir.types import DType

# These compare exactly, whatever the dtypes.
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def is_arithmetic(function: Callable[..., Node]) -> bool:
    return function is clip or function in OPERATORS.values()


def fits(number: DType, dtype: DType) -> bool:
    """Whether a Python number of the kind of `number` takes `dtype` when it meets it."""
    kind = complex if number.is_complex else float if number.is_float else int if number.is_integer else bool
    return common_dtype([dtype], [kind]) is dtype


def promoted(function: Callable[..., Node], operands: Sequence[Any], are_numbers: Sequence[bool]) -> list[Any]:
    """The operands, with those that stand for numbers in the float dtype of the others.

    Among integers a counter stays int64, since no error could tell that it has outgrown a narrower one.
    """
    pairs = list(zip(operands, are_numbers, strict=True))
    dtype = common_dtype([x.dtype for x, is_number in pairs if isinstance(x, Node) and not is_number], [])
    if not dtype.part.is_float or any(function is OPERATORS[name] for name in _COMPARISONS):
        return list(operands)
    return [
        astype(x, dtype) if is_number and x.dtype.kind != "bool" and fits(x.dtype, dtype) else x
        for x, is_number in pairs
    ]
