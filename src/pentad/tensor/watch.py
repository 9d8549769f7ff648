"""How `jit` follows modules and optimizers: it notes the attributes of those that a function touches.

A compiled function is used again only while they are the same, so `eval()`, freezing or a new layer traces
again, and going back to `train()` finds the first trace.
"""

from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, ClassVar, Self

from pentad.tensor.handle import Tensor
from pentad.tensor.trace import active


class Watched:
    _changes: ClassVar[list[int]] = [0]  # Counts writes to every watched object, so that most calls check nothing.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if active.trace:  # Setting up a module that the traced function makes is no change to follow.
            active.trace.made[id(self)] = self
        return self

    def __getattribute__(self, name: str) -> Any:
        trace = active.trace
        if trace is not None and trace.compiling and id(self) not in trace.watched and id(self) not in trace.made:
            trace.watched[id(self)] = Snapshot(self)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._changes[0] += 1
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        self._changes[0] += 1
        object.__delattr__(self, name)

    def _trainable(self) -> dict[str, Tensor] | None:
        """The tensors that `grad` differentiates by, by name; None if this is nothing to differentiate by."""
        return None


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return isinstance(a, int | float | str) and repr(a) == repr(b)


def _items(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _containers(values: Iterable[Any], seen: set[int]) -> Iterator[Any]:
    """The lists and dictionaries among `values`, at any depth."""
    for x in values:
        if isinstance(x, tuple | list | dict) and id(x) not in seen:
            seen.add(id(x))
            yield from () if isinstance(x, tuple) else (x,)
            yield from _containers(_items(x), seen)


class Contents:
    """What the lists and dictionaries among some values hold now, at any depth."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.containers = [(x, _items(x)) for x in _containers(values, set())]

    def changed(self) -> list[Any]:
        return [x for x, items in self.containers if not _same(_items(x), items)]


def methods(snapshots: Iterable["Snapshot"]) -> list[FunctionType]:
    """Those of the watched objects' classes. They may name global tensors, as the traced function itself may."""
    classes = {base for snapshot in snapshots for base in type(snapshot.watched).__mro__}
    return [x for base in classes for x in vars(base).values() if isinstance(x, FunctionType)]


class Snapshot:
    def __init__(self, watched: Watched) -> None:
        self.watched = watched
        attributes = object.__getattribute__(watched, "__dict__")
        self.attributes = (attributes, _items(attributes))
        # A list can change without its owner knowing.
        self.containers = Contents(attributes.values()).containers


class Guard:
    def __init__(self, snapshots: Iterable[Snapshot]) -> None:
        self._snapshots = list(snapshots)
        self._containers = [pair for snapshot in self._snapshots for pair in snapshot.containers]
        self._checked_at = -1

    def holds(self) -> bool:
        if (now := Watched._changes[0]) != self._checked_at:
            if not all(_same(_items(held), items) for held, items in (s.attributes for s in self._snapshots)):
                return False
            self._checked_at = now
        return not self._containers or all(_same(_items(container), items) for container, items in self._containers)
