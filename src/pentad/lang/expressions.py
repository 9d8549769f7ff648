"""What a kernel's expressions call in place of `and`, `or`, `not`, `a if c else b`, and some built-ins.

Each has Python's meaning on Python values, and the same meaning, short circuits included, on run-time ones.
"""

import builtins
import functools
from collections.abc import Callable
from typing import Any, NoReturn

from pentad.errors import KernelError
from pentad.ir.builder import Value, as_value
from pentad.ir.types import float32
from pentad.lang import flow, syntax
from pentad.lang.context import context
from pentad.lang.flow import truth
from pentad.lang.mutation import read_by, unchanged
from pentad.lang.printing import print_
from pentad.lang.scalars import maximum, minimum

Delayed = Callable[[], Any]


def _choose(condition: Any, then: Delayed, otherwise: Delayed) -> Any:
    if not isinstance(condition, Value):
        return then() if condition else otherwise()
    with unchanged(read_by(then) | read_by(otherwise)):
        return flow.branch(truth(condition), lambda: {"": then()}, lambda: {"": otherwise()})[""]


def _and(left: Any, right: Delayed) -> Any:
    return _choose(left, right, lambda: left)


def _or(left: Any, right: Delayed) -> Any:
    return _choose(left, lambda: left, right)


def _not(x: Any) -> Any:
    return ~truth(x) if isinstance(x, Value) else not x


def _chain(left: Any, compare: Callable[[Any, Any], Any], right: Delayed, *links: Any) -> Any:
    middle = right()
    return _and(compare(left, middle), lambda: _chain(middle, *links)) if links else compare(left, middle)


def _refuse(reason: str) -> NoReturn:
    raise KernelError(reason)


def _extreme(name: str, pairwise: Callable[[Any, Any], Value]) -> Callable[..., Any]:
    def extreme(*arguments: Any, **options: Any) -> Any:
        items = list(arguments[0]) if len(arguments) == 1 else arguments
        if options or not any(isinstance(item, Value) for item in items):
            return getattr(builtins, name)(items, **options)
        return functools.reduce(pairwise, items)

    return extreme


def _conversion(python: Any) -> Callable[..., Any]:
    """What to call in place of `int`, `float` or `bool`. The names themselves stay Python's types."""

    def convert(*arguments: Any, **options: Any) -> Any:
        if python not in (int, float, bool) or len(arguments) != 1 or not isinstance(x := arguments[0], Value):
            return python(*arguments, **options)
        if python is int:
            return x if x.dtype.is_integer else x.to(context().index)
        return truth(x) if python is bool else x if x.dtype.is_float else as_value(x, float32)

    return convert


HELPERS: dict[str, Any] = {
    syntax.AND: _and,
    syntax.OR: _or,
    syntax.NOT: _not,
    syntax.CHOOSE: _choose,
    syntax.CHAIN: _chain,
    syntax.REFUSE: _refuse,
    syntax.CONVERSION: _conversion,
    "min": _extreme("min", minimum),
    "max": _extreme("max", maximum),
    "print": print_,
}
