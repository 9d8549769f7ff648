"""Modules that hold others under names: of your choice, or 0, 1, 2 and so on."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any, Self

from pentad.errors import ArgumentError, IndexingError
from pentad.nn.module import Module


class _Container(Module):
    def _names(self) -> list[str]:
        """As in PyTorch, a module that is set as an attribute takes the next place."""
        return [name for name, value in vars(self).items() if isinstance(value, Module)]

    def __len__(self) -> int:
        return len(self._names())

    def _checked(self, module: Module) -> Module:
        if not isinstance(module, Module):
            raise ArgumentError(f"{type(self).__name__} holds modules, not {module!r}.")
        return module

    def _put(self, name: str, module: Module) -> None:
        self._checked(module)
        is_name = isinstance(name, str) and name and "." not in name
        if not is_name or (hasattr(self, name) and name not in self._names()):
            raise ArgumentError(f"{name!r} cannot name a module. A name is text without dots, and no method's name.")
        setattr(self, name, module)


class _Ordered(_Container):
    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._of({name: getattr(self, name) for name in self._names()[index]})
        return getattr(self, self._name(index))

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(self._name(index), module)

    def __delitem__(self, index: int | slice) -> None:
        gone = self._names()[index] if isinstance(index, slice) else [self._name(index)]
        self._renumber([getattr(self, name) for name in self._names() if name not in gone])

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def insert(self, index: int, module: Module) -> Self:
        """Adds a module before that index. All are then named by their places."""
        modules = list(self)
        modules.insert(index, self._checked(module))
        self._renumber(modules)
        return self

    def pop(self, index: int) -> Any:
        """Removes a module, and returns it. The others are then named by their places."""
        module = self[index]
        del self[index]
        return module

    def _renumber(self, modules: list[Module]) -> None:
        for name in self._names():
            delattr(self, name)
        self.extend(modules)

    def append(self, module: Module) -> Self:
        """Adds a module at the end."""
        self._put(next(name for name in map(str, count(len(self))) if name not in vars(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Adds modules at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def _name(self, index: int) -> str:
        if not hasattr(index, "__index__") or not -len(self) <= index < len(self):
            raise IndexingError(f"This {type(self).__name__} of {len(self)} modules has no index {index!r}.")
        return self._names()[index]

    def _of(self, modules: dict[str, Module]) -> Module:
        raise NotImplementedError


class ModuleList(_Ordered):
    """A list of modules, with indexing, `len`, iteration, `del` and `+=`."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def _of(self, modules: dict[str, Module]) -> Module:
        return ModuleList(modules.values())


class Sequential(_Ordered):
    """Applies modules one after another, and holds them as a `ModuleList` does.

    Given one dictionary of them, it takes their names from that.
    """

    # Of a slice, for a pipeline: the whole's name for each parameter that is shared with an earlier layer.
    _first_names: Mapping[str, str] = {}

    def __init__(self, *modules: Any) -> None:
        is_named = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if is_named else ((str(i), x) for i, x in enumerate(modules)):
            self._put(name, module)

    def _of(self, modules: dict[str, Module]) -> Module:
        part, first = Sequential(modules), {x: name for name, x in self.named_parameters()}
        names = {name: self._first_names.get(first[x], first[x]) for name, x in part.named_parameters()}
        part._first_names = {name: other for name, other in names.items() if other.partition(".")[0] not in modules}
        return part

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleDict(_Container):
    """A dictionary of modules, with indexing, `len`, `in` and `del`."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        self.update(modules or {})

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Adds or replaces modules."""
        for name, module in dict(modules).items():
            self._put(name, module)

    def __getitem__(self, name: str) -> Any:
        return dict(self.items())[name]

    def __setitem__(self, name: str, module: Module) -> None:
        self._put(name, module)

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def pop(self, name: str) -> Any:
        """Removes a module, and returns it."""
        module = self[name]
        delattr(self, name)
        return module

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def keys(self) -> list[str]:
        """The names, in order."""
        return self._names()

    def values(self) -> list[Any]:
        """The modules, in order."""
        return [getattr(self, name) for name in self._names()]

    def items(self) -> list[tuple[str, Any]]:
        """Each name with its module."""
        return list(zip(self.keys(), self.values(), strict=True))
