"""A launch is a kernel with its grid and arguments. A schedule is launches with their memory laid out."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from pentad.ir.program import Kernel
from pentad.runtime.arena import Arena
from pentad.runtime.origin import Origin
from pentad.runtime.view import Memory, Scalar, View

# A view stands for its address or, where the kernel's parameter is a tensor map, for that map.
Argument: TypeAlias = View | Scalar


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, int, int]
    arguments: tuple[Argument, ...]
    origin: Origin | None = field(default=None, compare=False)

    @property
    def programs(self) -> int:
        return math.prod(self.grid)

    def memories(self) -> Iterator[Memory]:
        for argument in self.arguments:
            if isinstance(argument, View) and isinstance(argument.source, Memory):
                yield argument.source


class Word(NamedTuple):
    """A 64-bit argument: entry `entry` of a run's table, plus `addend`."""

    entry: int
    addend: int


# A run's table starts with these entries, and goes on with the schedule's bindings.
ZERO, ARENA, REPORT, FIRST_BINDING = range(4)
_ARENA_ALIGNMENT = 256


class Schedule:
    """Launches in order, with every argument reduced to a `Word`.

    `bindings` are the memories and scalars that the caller gives at each run. Every other memory is a
    temporary, and gets a place in one arena, which it shares with those that are not alive at the same time.
    """

    def __init__(self, launches: Sequence[Launch], bindings: Sequence[Memory | Scalar]) -> None:
        self.launches = [launch for launch in launches if launch.programs]
        self.bindings = list(bindings)
        self._places = {source: Word(FIRST_BINDING + i, 0) for i, source in enumerate(bindings)}
        self.arena_bytes = self._place_temporaries()

    def word(self, argument: Argument) -> Word:
        if isinstance(argument, Scalar):
            if argument.value is None:
                return self._places[argument]
            return Word(ZERO, argument.dtype.encode(argument.value))
        assert isinstance(argument.source, Memory)
        entry, start = self._places[argument.source]
        return Word(entry, start + argument.offset * argument.dtype.itemsize)

    def arguments(self, arena: int, bindings: Sequence[int]) -> Iterator[list[int]]:
        """For a back end that launches from Python: each launch's addresses, and the bits of its scalars."""
        table = (0, arena, 0, *bindings)
        return ([table[entry] + addend for entry, addend in map(self.word, x.arguments)] for x in self.launches)

    def only(self, position: int) -> tuple[Schedule, list[int]]:
        """One launch, with its temporaries where they are here, and the positions of the bindings that it needs."""
        part, launch = copy.copy(self), self.launches[position]
        entries = sorted({entry for entry, _ in map(self.word, launch.arguments) if entry >= FIRST_BINDING})
        needed = [entry - FIRST_BINDING for entry in entries]
        part.launches, part.bindings = [launch], [self.bindings[i] for i in needed]
        part._places = {memory: self._places[memory] for memory in launch.memories()}
        part._places |= {source: Word(FIRST_BINDING + i, 0) for i, source in enumerate(part.bindings)}
        return part, needed

    def _place_temporaries(self) -> int:
        last_use = {memory: i for i, launch in enumerate(self.launches) for memory in launch.memories()}
        arena, dying = Arena(), dict[int, list[tuple[int, int]]]()
        for now, launch in enumerate(self.launches):
            for memory in launch.memories():
                if memory not in self._places:
                    size = -(-memory.nbytes // _ARENA_ALIGNMENT) * _ARENA_ALIGNMENT
                    start = arena.take(size)
                    self._places[memory] = Word(ARENA, start)
                    dying.setdefault(last_use[memory], []).append((start, size))
            for block in dying.pop(now, ()):
                arena.give_back(*block)
        return arena.size
