"""Numbers that depend on the sizes of the dynamic axes, and the search for the formula behind some samples of one."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Sizes: TypeAlias = tuple[int, ...]  # One for each dynamic axis.

MOST_AXES = 64
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": min,
    "**": lambda base, exponent: base**exponent if base > 0 else math.nan,
}


@dataclass(frozen=True)
class Formula:
    """An operation on two numbers or formulas. An "axis" is the size of the one with that position and name."""

    operation: str
    left: Any
    right: Any

    def __add__(self, other: Any) -> Any:
        if self.operation == "+" and isinstance(self.right, int) and isinstance(other, int):
            return self.left + (self.right + other)
        return self if other == 0 else Formula("+", self, other)

    def __mul__(self, other: Any) -> Any:
        return self if other == 1 else Formula("*", self, other)

    def __sub__(self, other: Any) -> Any:
        return self + other * -1

    def __rsub__(self, other: Any) -> Any:
        return self * -1 + other

    def __floordiv__(self, other: int) -> Any:
        return self if other == 1 else Formula("//", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __str__(self) -> str:
        if self.operation == "min":
            return f"min({self.left}, {self.right})"
        return self.right if self.operation == "axis" else f"({self.left} {self.operation} {self.right})"


def at(x: Any, sizes: Sizes) -> Any:
    if not isinstance(x, Formula):
        return x
    return sizes[x.left] if x.operation == "axis" else _OPERATIONS[x.operation](at(x.left, sizes), at(x.right, sizes))


def is_whole(x: Any) -> bool:
    if isinstance(x, Formula):
        return x.operation == "axis" or (is_whole(x.left) and is_whole(x.right))
    return isinstance(x, int)


def period(x: Any) -> int:
    """After how many sizes its roundings repeat."""
    if not isinstance(x, Formula) or x.operation == "axis":
        return 1
    return period(x.left) * x.right if x.operation == "//" else math.lcm(period(x.left), period(x.right))


def same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are equal at all sizes. Formulas that differ do not agree at many random points."""
    return len(first) == len(second) and all(
        a == b or _signature(a) == _signature(b) for a, b in zip(first, second, strict=True)
    )


@functools.lru_cache(maxsize=1024)
def _signature(x: Any) -> list[Any]:
    return [at(x, sizes) for sizes in _random_points()]


@functools.cache
def _random_points() -> list[Sizes]:
    draw = random.Random(0).randrange
    return [tuple(draw(1, 2 << i % 20) for _ in range(MOST_AXES)) for i in range(200)]


class Fitter:
    """Finds the simplest formula that gives the samples, one at each of `points`. Each is a part of later ones."""

    def __init__(self, names: Sequence[str], points: Sequence[Sizes]) -> None:
        self._points = points
        self._axes = [Formula("axis", *pair) for pair in enumerate(names)]
        self._samples: dict[Formula, tuple[Any, ...]] = {}
        self.known = dict.fromkeys(self._axes)

    def samples(self, formula: Formula) -> tuple[Any, ...]:
        if formula not in self._samples:
            self._samples[formula] = tuple(at(formula, point) for point in self._points)
        return self._samples[formula]

    def fit(self, values: Sequence[Any], near: Iterable[Any]) -> Any:
        """None if nothing fits. `near` are the sizes of the op's operands, which are the likeliest parts."""
        if len(set(values)) == 1:
            return values[0]
        close = list(dict.fromkeys(x for x in near if isinstance(x, Formula)))
        if all(float(value).is_integer() for value in values):
            values = tuple(map(int, values))
            found = next((x for x in self._whole(values, close) if self.samples(x) == values), None)
            self.known |= {} if found is None else {found: None}
            return found
        candidates = self._real(values, close)
        is_close = functools.partial(math.isclose, rel_tol=1e-13)
        return next((x for x in candidates if all(map(is_close, self.samples(x), values))), None)

    def _terms(self, close: list[Formula]) -> list[Formula]:
        parts = list(dict.fromkeys([*close, *self.known]))
        groups = [group for count in (2, 3, 4) for some in (close, self._axes) for group in _groups(some, count)]
        return [*parts, *map(math.prod, [*groups, *_groups(parts[-12:], 2)])]  # type: ignore[list-item]

    def _whole(self, values: Sequence[int], close: list[Formula]) -> Iterator[Formula]:
        yield from (*close, *self.known)
        terms = self._terms(close)
        for term in terms:
            yield from self._linear(values, term)
        for term, sign in itertools.product(dict.fromkeys([*close, *self.known]), (1, -1)):
            rest = [value - sign * x for value, x in zip(values, self.samples(term), strict=True)]
            yield from (term * sign + found for other in terms for found in self._linear(rest, other))
        for term in terms:
            yield Formula("min", term, max(values))
            yield from self._rounded(values, term)

    def _linear(self, values: Sequence[int], term: Formula) -> Iterator[Formula]:
        (x0, y0), *_, (x1, y1) = sorted(zip(self.samples(term), values, strict=True))
        if x0 != x1 and (slope := (y1 - y0) // (x1 - x0)):
            yield term * slope + (y0 - slope * x0)

    def _rounded(self, values: Sequence[int], term: Formula) -> Iterator[Formula]:
        """(term + shift) // divisor, perhaps scaled, as after a stride or when a length is rounded up."""
        xs, scale = self.samples(term), math.gcd(*(value - values[0] for value in values))
        for divisor in range(2, 65):
            rests = [value // scale * divisor - x for value, x in zip(values, xs, strict=True)]
            if max(rests) - min(rests) < divisor:
                # Where several shifts fit, the model takes only multiples, or later traces will decide.
                whole, shift = divmod(max(rests), divisor)
                yield ((term + shift) // divisor + whole) * scale + values[0] % scale

    def _real(self, values: Sequence[float], close: list[Formula]) -> Iterator[Formula]:
        """A multiple of a term, of its root or of their inverses, and the n / (n - 1) of a variance."""
        for term in self._terms(close):
            if (first := self.samples(term)[0]) > 0:
                for exponent in (1.0, -1.0, 0.5, -0.5):
                    yield Formula("**", term, exponent) * (values[0] / first**exponent)
                yield term * Formula("**", term - 1, -1.0)


def _groups(parts: Sequence[Formula], count: int) -> Iterable[tuple[Formula, ...]]:
    return (itertools.combinations_with_replacement if count == 2 else itertools.combinations)(parts, count)
