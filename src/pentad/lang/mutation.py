"""Catches a Python object being changed under run-time control flow.

The body of a run-time loop is run once while compiling, however often the device runs it. An `append` there
would happen once, so it has to be an error.
"""

import dataclasses
import functools
import gc
import operator
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from pentad.errors import KernelError
from pentad.ir.builder import Value
from pentad.ir.types import DType
from pentad.lang.captures import Captures, cell_value, global_names

_PLAIN = {Value, DType, int, float, bool, str, type(None)}  # Most of what variables reach. They hold nothing.


def read_by(function: Callable[..., Any]) -> dict[str, Any]:
    """The globals and the closure's variables that a function's code names."""
    code, namespace = function.__code__, function.__globals__
    cells = zip(code.co_freevars, map(cell_value, function.__closure__ or ()), strict=True)
    return {name: namespace[name] for name in global_names(code) & namespace.keys()} | dict(cells)


@functools.lru_cache
def _fields(kind: type) -> list[str] | None:
    return [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else None


def _contents(x: Any) -> list[Any] | None:
    if isinstance(x, dict):
        return [*x, *x.values()]
    if isinstance(x, (tuple, list, set, deque)):
        return list(x)
    if isinstance(x, np.ndarray):
        return [x.tobytes()]
    if isinstance(x, Iterator):  # Its place shows in what it has left, or in the variables that it holds.
        return [operator.length_hint(x), *(item for item in gc.get_referents(x) if not isinstance(item, dict))]
    if isinstance(x, FunctionType):
        return [cell_value(cell) for cell in x.__closure__ or ()]
    if isinstance(x, type | ModuleType | Captures):
        return None
    if (fields := _fields(x.__class__)) is not None:  # These alone, since a cached property may be filled at any time.
        return [getattr(x, name, None) for name in fields]
    attributes = getattr(x, "__dict__", None)  # An object that answers to every name may give anything.
    return list(attributes.values()) if isinstance(attributes, dict) else None


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, int | bytes) and type(a) is type(b) and a == b)


@contextmanager
def unchanged(variables: dict[str, Any]) -> Iterator[None]:
    """Raises unless every container that `variables` reach holds the same objects afterwards."""
    seen: dict[int, tuple[str, Any, list[Any]]] = {}
    pending = list(variables.items())
    while pending:
        name, x = pending.pop()
        if id(x) not in seen and (contents := _contents(x)) is not None:
            seen[id(x)] = name, x, contents
            pending += [(name, item) for item in contents if type(item) not in _PLAIN]
    yield
    for name, x, before in seen.values():
        if isinstance(x, tuple):
            continue
        after = _contents(x) or []
        if len(before) != len(after) or not all(map(_same, before, after)):
            raise KernelError(
                f"`{name}` is a Python object that changes inside this run-time loop or branch, which is "
                f"compiled once. Build a new value and assign it to `{name}`, or loop with pl.static_range."
            )
