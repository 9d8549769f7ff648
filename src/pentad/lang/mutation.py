"""Catches a Python object being changed under run-time control flow.

The body of a run-time loop is run once while compiling, however often the device runs it. An `append` there
would happen once, so it has to be an error.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from pentad.errors import KernelError
from pentad.lang.captures import cell_value


def _contents(x: Any) -> list[Any] | None:
    if isinstance(x, dict):
        return [*x, *x.values()]
    if isinstance(x, tuple | list | set):
        return list(x)
    if isinstance(x, np.ndarray):
        return [x.tobytes()]
    if isinstance(x, FunctionType):
        return [cell_value(cell) for cell in x.__closure__ or ()]
    frozen = getattr(getattr(x, "__dataclass_params__", None), "frozen", False)
    if hasattr(x, "__dict__") and not frozen and not isinstance(x, type | ModuleType):
        return list(vars(x).values())
    return None


@contextmanager
def unchanged(variables: dict[str, Any]) -> Iterator[None]:
    """Raises unless every container that `variables` reach holds the same objects afterwards."""
    seen: dict[int, tuple[str, Any, list[Any]]] = {}
    pending = list(variables.items())
    while pending:
        name, x = pending.pop()
        if id(x) not in seen and (contents := _contents(x)) is not None:
            seen[id(x)] = name, x, contents
            pending += [(name, item) for item in contents]
    yield
    for name, x, before in seen.values():
        after = _contents(x) or []
        same = before == after if isinstance(x, np.ndarray) else list(map(id, before)) == list(map(id, after))
        if not same:
            raise KernelError(
                f"`{name}` is a Python object that changes inside this run-time loop or branch, which is "
                f"compiled once. Build a new value and assign it to `{name}`, or loop with pl.static_range."
            )
