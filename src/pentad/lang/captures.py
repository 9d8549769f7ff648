"""Notices when a global, a closure's variable or an imported helper that a function uses has been replaced."""

from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_MISSING: Any = object()


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_users(name: str | None) -> bool:
    return (name or "").partition(".")[0] not in ("pentad", "numpy", "math", "builtins")


class Captures:
    """The objects that some functions reach by name, through other functions and modules too.

    Only those that `matters` accepts are watched. Lists and dictionaries are watched item by item.
    """

    def __init__(self, roots: Iterable[Any], matters: Callable[[Any], bool] = lambda _: True) -> None:
        self._items: list[tuple[Any, Any, Any]] = []  # A dictionary or list, a key, and its value.
        self._cells: list[tuple[CellType, Any]] = []
        self._lengths: list[tuple[Any, int]] = []
        self._matters, self._seen = matters, set[int]()
        self._pending: list[tuple[Any, set[str]]] = [(root, set()) for root in roots]
        while self._pending:
            self._visit(*self._pending.pop())

    def _watch(self, holder: Any, keys: Iterable[Any], names: set[str]) -> None:
        for key in keys:
            if self._matters(holder[key]):
                self._items.append((holder, key, holder[key]))
            self._pending.append((holder[key], names))

    def _visit(self, x: Any, names: set[str]) -> None:
        """`names` are those in the code that reached `x`: the attributes that it could read."""
        if isinstance(x, ModuleType):
            fresh = [name for name in names & vars(x).keys() if hash((id(x), name)) not in self._seen]
            self._seen.update(hash((id(x), name)) for name in fresh)
            return self._watch(vars(x), fresh if _is_users(x.__name__) else [], names)
        if id(x) in self._seen:
            return None
        self._seen.add(id(x))
        if isinstance(x, MethodType):
            self._pending += [(x.__func__, names), (x.__self__, set(_names(x.__func__.__code__)))]
        elif hasattr(x, "__dict__") and "__wrapped__" in vars(x):
            self._pending.append((x.__wrapped__, names))
        elif isinstance(x, FunctionType):
            names = set(_names(x.__code__))
            if _is_users(x.__globals__.get("__name__")):
                self._watch(x.__globals__, names & x.__globals__.keys(), names)
            for cell in x.__closure__ or ():
                if self._matters(cell_value(cell)):
                    self._cells.append((cell, cell_value(cell)))
                self._pending.append((cell_value(cell), names))
        elif isinstance(x, tuple):
            self._pending += [(item, names) for item in x]
        elif isinstance(x, list | dict) and len(x) <= 4096:
            self._watch(x, range(len(x)) if isinstance(x, list) else list(x), names)
            if any(map(self._matters, x if isinstance(x, list) else x.values())):
                self._lengths.append((x, len(x)))
        elif hasattr(x, "__dict__") and _is_users(x.__module__ if isinstance(x, type) else type(x).__module__):
            self._watch(vars(x), names & vars(x).keys(), names)
        return None

    def current(self) -> bool:
        """Whether every watched name still has its object, or an equal number."""
        try:
            for holder, key, value in self._items:
                if holder[key] is not value and not _equal_numbers(holder[key], value):
                    return False
        except LookupError:
            return False
        for cell, value in self._cells:
            if cell_value(cell) is not value and not _equal_numbers(cell_value(cell), value):
                return False
        return all(len(holder) == length for holder, length in self._lengths)


def _equal_numbers(a: Any, b: Any) -> bool:
    return isinstance(a, int | float) and repr(a) == repr(b)
