"""A *wave* is the blocks that run together. A *strand* is those of its threads that stand at one instruction.

Threads are numbered through the wave, with each block padded to whole warps. A register holds an array with an
element for every thread, or one scalar for all. Arithmetic ignores the strand, and leaves rubbish outside it.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pentad.errors import KernelError
from pentad.ir import Instruction, Kernel, Value
from pentad.ir.instructions.thread import WARP
from pentad.ir.lazy import lazy
from pentad.targets.emulator.ordering import Array, Clock, Knowledge

if TYPE_CHECKING:
    from pentad.runtime.report import Report
    from pentad.targets.emulator.counters import Counters
    from pentad.targets.emulator.memory import Memory

Part = TypeVar("Part")
Function = TypeVar("Function", bound=Callable[..., Any])

# Both take the wave, the strand, the instruction and its operands. An action returns the results, and a gate the
# mask of the threads that may go on to the action.
ACTIONS: dict[str, Callable[..., Any]] = {}
GATES: dict[str, Callable[..., Array]] = {}


def _enter(table: dict[str, Any], names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return register


def action(names: str) -> Callable[[Function], Function]:
    return _enter(ACTIONS, names)


def gate(names: str) -> Callable[[Function], Function]:
    return _enter(GATES, names)


def at(value: Any, threads: Array) -> Array:
    """A register's elements for these threads, which are in rising order."""
    if not value.ndim:
        return np.full(len(threads), value)
    return value if len(value) == len(threads) else value[threads]


def error(problem: str, *instructions: Instruction, advice: str = "") -> KernelError:
    lines = [f"  {instruction.location}" for instruction in instructions if instruction.location]
    return KernelError("\n".join(filter(None, [problem, *dict.fromkeys(lines), advice])))


class Unit(enum.IntEnum):
    """Each thread has an agent of each kind, for the work that it starts."""

    THREAD, COPY, TENSOR_CORE, STORE_READING, STORE_WRITING, LOAD = range(6)


@dataclass
class Run:
    """What the waves of a launch share."""

    kernel: Kernel
    grid: tuple[int, int, int]
    by_tiles: bool  # Whether the user wrote programs, and not threads.
    report: Report
    counters: list[Counters]
    guesses: set[Instruction]  # Loads that count as atomics.
    events: list[Any] = field(default_factory=lambda: [None])  # The instruction of each time.
    carried: dict[int, Clock] = field(default_factory=dict)  # See `Fences.atomics`.

    @lazy
    def width(self) -> int:
        return -(-math.prod(self.kernel.threads) // WARP) * WARP

    @lazy
    def agents(self) -> int:
        """Of each unit."""
        return math.prod(self.grid) * self.width

    def block_name(self, block: int) -> str:
        return f"{'program' if self.by_tiles else 'block'} {_place(block, self.grid)}"

    def name(self, agent: int, with_thread: bool = True) -> str:
        unit = agent // self.agents
        block, thread = divmod(agent % self.agents, self.width)
        if unit == Unit.LOAD:
            return "the copy engine"
        own = f"thread {_place(thread, self.kernel.threads)}"
        if self.by_tiles or self.agents > self.width:
            own = f"{own} of {self.block_name(block)}" if with_thread or not self.by_tiles else self.block_name(block)
        return own if unit == Unit.THREAD else f"{'a wgmma' if unit == Unit.TENSOR_CORE else 'a copy'} started by {own}"


def _place(number: int, sizes: tuple[int, int, int]) -> str:
    rank = max((axis + 1 for axis, size in enumerate(sizes) if size > 1), default=1)
    place = tuple(map(int, np.unravel_index(number, sizes[:rank], order="F")))
    return str(place if rank > 1 else place[0])


class Wave:
    def __init__(self, run: Run, blocks: range, watches_stores: bool) -> None:
        self.run, self.blocks, self.width = run, blocks, run.width
        self.size = len(blocks) * self.width
        self.agents = np.arange(self.size) + blocks.start * self.width
        self.block_of, self.thread_of = np.divmod(np.arange(self.size), self.width)
        self.exists = self.thread_of < math.prod(run.kernel.threads)
        self.running = self.exists.copy()
        self.knowledge = Knowledge(self.agents, self.width)
        self.memories: dict[Value, Memory] = {}
        # Counts what could end a wait. Only a `while` can wait for a store, and comparing values takes time.
        self.changes, self.watches_stores = 0, watches_stores
        self._parts: dict[Any, Any] = {}

    @property
    def time(self) -> int:
        return len(self.run.events) - 1

    def tick(self, instruction: Instruction) -> int:
        self.run.events.append(instruction)
        return self.time

    def part(self, make: Callable[[Wave], Part]) -> Part:
        """The state that only some instructions need, made when it is first asked for."""
        if make not in self._parts:
            self._parts[make] = make(self)
        return self._parts[make]

    def part_if_made(self, make: Callable[[Wave], Part]) -> Part | None:
        return self._parts.get(make)

    def agents_of(self, threads: Array, unit: Unit) -> Array:
        return self.agents[threads] + unit * self.run.agents

    def name(self, thread: int, with_thread: bool = False) -> str:
        return self.run.name(int(self.agents[thread]), with_thread)

    def spread(self, threads: Array, values: Array, elsewhere: Any) -> Array:
        """Registers, from a row of values for each, and an element in each row for each of `threads`."""
        if len(threads) == self.size:
            return np.ascontiguousarray(values)
        registers = np.empty((len(values), self.size), values.dtype)
        registers[:], registers[:, threads] = elsewhere, values
        return registers

    def stack(self, registers: Any, threads: Array) -> Array:
        """The reverse of `spread`."""
        stacked = np.empty((len(registers), self.size), registers[0].dtype)
        for row, register in zip(stacked, registers, strict=True):
            row[:] = register
        return stacked if len(threads) == self.size else stacked[:, threads]


class Strand:
    def __init__(self, mask: Array, registers: list[Any]) -> None:
        self.mask, self.registers = mask, registers
        self.rests = False  # Whether it should let the others run before its loop goes round again.

    @lazy
    def threads(self) -> Array:
        return np.flatnonzero(self.mask)

    def where(self, condition: Any) -> Array:
        """Its threads for which `condition` holds."""
        if condition.ndim:
            return np.flatnonzero(self.mask & condition)
        return self.threads if condition else self.threads[:0]

    def split(self, condition: Any) -> tuple[Strand | None, Strand | None]:
        """The threads for which `condition` holds, and the rest."""
        if not condition.ndim:
            return (self, None) if condition else (None, self)
        taken = self.mask & condition
        if (count := np.count_nonzero(taken)) in (0, len(self.threads)):
            return (self, None) if count else (None, self)
        return Strand(taken, self.registers), Strand(self.mask ^ taken, self.registers.copy())

    def merge(self, other: Strand, live: tuple[int, ...]) -> Strand:
        registers = self.registers
        for slot in live:
            own, theirs = registers[slot], other.registers[slot]
            if own is not theirs and (own.ndim or theirs.ndim or own.tobytes() != theirs.tobytes()):
                registers[slot] = np.where(other.mask, theirs, own)
        return Strand(self.mask | other.mask, registers)
