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
from pentad.lang.scalars import maximum, minimum

Delayed = Callable[[], Any]


def _choose(condition: Any, then: Delayed, otherwise: Delayed) -> Any:
    if not isinstance(condition, Value):
        return then() if condition else otherwise()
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


def _conversion(python: type, convert: Callable[[Value], Value]) -> type:
    """A stand-in for `int`, `float` or `bool` that converts run-time values too, and suits `isinstance`."""

    class StandIn(type):
        def __call__(cls, *arguments: Any) -> Any:
            late = arguments and isinstance(arguments[0], Value)
            return convert(*arguments) if late else python(*arguments)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, python)

        def __getattr__(cls, name: str) -> Any:
            return getattr(python, name)

    return StandIn(python.__name__, (), {})


def _print(*arguments: Any, **options: Any) -> NoReturn:
    raise KernelError("print is not available in a kernel. Store the value in an array, and print that.")


HELPERS: dict[str, Any] = {
    syntax.AND: _and,
    syntax.OR: _or,
    syntax.NOT: _not,
    syntax.CHOOSE: _choose,
    syntax.CHAIN: _chain,
    syntax.REFUSE: _refuse,
    "min": _extreme("min", minimum),
    "max": _extreme("max", maximum),
    "int": _conversion(int, lambda x: x if x.dtype.is_integer else x.to(context().index)),
    "float": _conversion(float, lambda x: x if x.dtype.is_float else as_value(x, float32)),
    "bool": _conversion(bool, truth),
    "print": _print,
}
