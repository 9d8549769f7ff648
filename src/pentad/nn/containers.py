"""Modules that hold others in order, under the names 0, 1, 2 and so on."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, Self

from pentad.errors import ArgumentError, IndexingError
from pentad.nn.module import Module


class _Ordered(Module):
    def __init__(self, modules: Iterable[Module]) -> None:
        for module in modules:
            self.append(module)

    def _names(self) -> list[str]:
        """As in PyTorch, a module that is set as an attribute takes the next place."""
        return [name for name, value in vars(self).items() if isinstance(value, Module)]

    def __len__(self) -> int:
        return len(self._names())

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._of(list(self)[index])
        return getattr(self, self._name(index))

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(self._name(index), module)

    def append(self, module: Module) -> Self:
        """Adds a module at the end."""
        self._put(next(name for name in map(str, count(len(self))) if name not in vars(self)), module)
        return self

    def _name(self, index: int) -> str:
        if not hasattr(index, "__index__") or not -len(self) <= index < len(self):
            raise IndexingError(f"This {type(self).__name__} of {len(self)} modules has no index {index!r}.")
        return self._names()[index]

    def _put(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise ArgumentError(f"{type(self).__name__} holds modules, not {module!r}.")
        setattr(self, name, module)

    def _of(self, modules: list[Module]) -> Module:
        raise NotImplementedError


class ModuleList(_Ordered):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(() if modules is None else modules)

    def _of(self, modules: list[Module]) -> Module:
        return ModuleList(modules)


class Sequential(_Ordered):
    """Applies modules one after another."""

    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def _of(self, modules: list[Module]) -> Module:
        return Sequential(*modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
