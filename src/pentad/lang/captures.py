"""Notices when a global, a closure's variable or an imported helper that a function uses has been replaced."""

import dis
import functools
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_MISSING: Any = object()
# pytest rewrites each `assert` to name its own modules, from which every imported package can be reached.
_LIBRARIES = sys.stdlib_module_names | {"pentad", "numpy", "ml_dtypes", "torch", "pytest", "_pytest"}
_LONGEST = 4096  # A longer list or dictionary is data, and watching it would slow every call.


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


@functools.lru_cache(maxsize=4096)
def global_names(code: CodeType) -> frozenset[str]:
    own = {i.argval for i in dis.get_instructions(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return frozenset(own).union(*(global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _names(code: CodeType) -> set[str]:
    """The attributes that the code could read. Its strings count, for `getattr`."""
    own = {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))}
    return own.union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_users(name: str | None) -> bool:
    return (name or "").partition(".")[0] not in _LIBRARIES


class _Slots:
    """Lets the attributes of an object with `__slots__` be watched as a dictionary's items are."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getitem__(self, name: str) -> Any:
        return getattr(self.owner, name, _MISSING)


class Captures:
    """The objects that some functions reach by name, through other functions, modules and objects too.

    Only those that `matters` accepts are watched. Lists and dictionaries are watched item by item.
    """

    def __init__(self, roots: Iterable[Any], matters: Callable[[Any], bool] = lambda _: True) -> None:
        self._items: list[tuple[Any, Any, Any]] = []  # A dictionary or list, a key, and its value.
        self._cells: list[tuple[CellType, Any]] = []
        self._summaries: list[tuple[Callable[[Any], Any], Any, Any]] = []  # Such as len, a list, and its length.
        self._matters, self._seen = matters, dict[int, Any]()
        self._pending = list(roots)
        # Any function may be handed any object, so an attribute is watched if any of them names it.
        self._names = {"__call__", "__getitem__"}
        self._namespaces: list[tuple[Any, set[str]]] = []  # Each with its names that are not watched yet.
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for namespace, unwatched in self._namespaces:
                self._watch(namespace, unwatched & self._names)
                unwatched -= self._names
        del self._seen, self._namespaces

    def _watch(self, holder: Any, keys: Iterable[Any]) -> None:
        for key in keys:
            if self._matters(holder[key]):
                self._items.append((holder, key, holder[key]))
            self._pending.append(holder[key])

    def _summarize(self, x: Any, summary: Callable[[Any], Any]) -> None:
        self._summaries.append((summary, x, summary(x)))

    def _visit(self, x: Any) -> None:
        if id(x) in self._seen:
            return
        self._seen[id(x)] = x
        if isinstance(x, FunctionType):
            self._visit_function(x)
        elif isinstance(x, MethodType):
            self._pending += [x.__func__, x.__self__]
        elif isinstance(x, functools.partial):
            self._pending += [x.func, x.args, x.keywords]
        elif isinstance(x, property):
            self._pending.append(x.fget)
        elif isinstance(x, staticmethod | classmethod):
            self._pending.append(x.__func__)
        elif isinstance(x, np.ndarray | set):
            if self._matters(x):
                self._summarize(x, np.ndarray.tobytes if isinstance(x, np.ndarray) else set.copy)
        elif isinstance(x, tuple):
            self._pending += [*x, type(x)]
        elif isinstance(x, list | dict):
            if len(x) <= _LONGEST:
                self._watch(x, range(len(x)) if isinstance(x, list) else list(x))
                if any(map(self._matters, [x, *(x if isinstance(x, list) else x.values())])):
                    self._summarize(x, len)
        else:
            self._visit_object(x)

    def _visit_function(self, function: FunctionType) -> None:
        if _is_users(function.__globals__.get("__name__")):
            self._names |= _names(function.__code__)
            self._watch(function.__globals__, global_names(function.__code__) & function.__globals__.keys())
        self._pending += [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            if self._matters(cell_value(cell)):
                self._cells.append((cell, cell_value(cell)))
            self._pending.append(cell_value(cell))

    def _visit_object(self, x: Any) -> None:
        attributes: Mapping[str, Any] = vars(x) if hasattr(x, "__dict__") else {}
        self._pending.append(attributes.get("__wrapped__"))
        if isinstance(x, ModuleType | type):
            if not _is_users(x.__name__ if isinstance(x, ModuleType) else x.__module__):
                return
            self._pending += getattr(x, "__bases__", ())
        elif _is_users(type(x).__module__) or isinstance(x, SimpleNamespace | Namespace):
            members = (item for kind in type(x).__mro__ for item in vars(kind).items())
            slots = {name for name, member in members if isinstance(member, MemberDescriptorType)}
            self._namespaces.append((_Slots(x), slots - {"__dict__"}))
            self._pending.append(type(x))
        else:
            return
        self._namespaces.append((attributes, set(attributes)))

    def __bool__(self) -> bool:
        """Whether it watches anything."""
        return bool(self._items or self._cells or self._summaries)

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
        return not self._summaries or all(summary(x) == before for summary, x, before in self._summaries)


def _equal_numbers(a: Any, b: Any) -> bool:
    return isinstance(a, int | float) and repr(a) == repr(b)
