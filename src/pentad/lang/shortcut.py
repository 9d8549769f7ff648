"""Finds the `Call` of a launch without a loop in Python, where its arguments have the types of an earlier one's."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from pentad.lang.call import PLAIN, Call, is_array
from pentad.lang.signature import NARROW


def _picker(places: Sequence[int]) -> Callable[[Any], tuple[Any, ...]]:
    """`itemgetter` gives a tuple only for a slice, or for several places."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class Shortcut:
    """Each of its pickers takes the arguments in the order in which they were given."""

    def __init__(self, arrays: Sequence[int], numbers: Sequence[int], integers: Sequence[int], rest: Sequence[int]):
        self.arrays, self.numbers, self.constants = map(_picker, (arrays, numbers, rest))
        self.integers = _picker(integers) if integers else None
        self.calls: dict[Any, Call] = {}  # By the block and the constants.

    @staticmethod
    def of(kinds: Sequence[type], places: Sequence[Any], are_const: Sequence[bool]) -> "Shortcut | None":
        """`places` has the position of each parameter's argument. None unless all are given, and all are simple."""
        if not all(isinstance(i, int) and i < len(kinds) for i in places):
            return None
        varying = [i for i, is_const in zip(places, are_const, strict=True) if not is_const]
        arrays = [i for i in varying if is_array(kinds[i])]
        numbers = [i for i in varying if kinds[i] in (int, float)]
        rest = [i for i in range(len(kinds)) if i not in arrays and i not in numbers]
        if not PLAIN.issuperset(kinds[i] for i in rest):
            return None
        return Shortcut(arrays, numbers, [i for i in numbers if kinds[i] is int], rest)

    def suits(self, given: tuple[Any, ...]) -> bool:
        """A large integer changes the call."""
        return self.integers is None or max(map(abs, self.integers(given))) < NARROW
