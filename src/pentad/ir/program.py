"""The structure of a program: a kernel holds a block of instructions, and control flow nests blocks."""

from __future__ import annotations

import ast
import linecache
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pentad.ir.instructions import DEFINITIONS, Definition
from pentad.ir.lazy import lazy

if TYPE_CHECKING:
    from pentad.ir.builder import Value

Level = Literal["tile", "thread"]


class Location(NamedTuple):
    """The line of Python that an instruction came from. With line 0, `file` is the name of a model's layer."""

    file: str
    line: int

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip() if self.line else ""

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}   {self.code}".rstrip() if self.line else self.file


@dataclass(eq=False, slots=True)
class Instruction:
    op: str
    operands: tuple[Value, ...]
    attributes: dict[str, Any]
    blocks: tuple[Block, ...] = ()
    location: Location | None = None
    results: tuple[Value, ...] = ()

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    @property
    def definition(self) -> Definition:
        return DEFINITIONS[self.op]

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    def inside(self) -> Iterator[Instruction]:
        """Every instruction of its blocks, at any depth, in program order."""
        for block in self.blocks:
            yield from block.walk()


@dataclass(eq=False, slots=True)
class Block:
    """Instructions that run in order. A nested block ends in `yield`."""

    arguments: list[Value] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.instructions[-1].operands

    def walk(self) -> Iterator[Instruction]:
        """Every instruction in program order, an instruction before the blocks that it holds."""
        for instruction in self.instructions:
            yield instruction
            for block in instruction.blocks:
                yield from block.walk()


@dataclass(frozen=True, eq=False)
class Kernel:
    """A program that runs once for each point of a grid. Its body's arguments are its parameters."""

    name: str
    level: Level
    body: Block
    threads: tuple[int, int, int] = (1, 1, 1)  # Of one block, on devices that have threads.
    cluster: int = 1  # Neighbouring blocks that run together and reach each other's shared memory.
    # Pairs of parameters, by position, whose memory may overlap. No other written parameter overlaps any.
    overlaps: tuple[tuple[int, int], ...] = ()
    names: tuple[str, ...] = ()  # For each parameter, the argument that it is part of, for messages.
    stages: int = 0  # How many steps of a tile loop have their loads in flight at once. 0 is the back end's choice.

    @property
    def parameters(self) -> list[Value]:
        return self.body.arguments

    @lazy
    def written(self) -> frozenset[int]:
        """The positions of the parameters whose memory the kernel may change."""
        roots = {root for instruction in self.body.walk() for root in written_roots(instruction)}
        return frozenset(i for i, parameter in enumerate(self.parameters) if parameter in roots)

    def describe(self, pointer: Value) -> str:
        """For messages: the array that a pointer was derived from."""
        root = root_of(pointer)
        if root.producer is None:
            names = [name for name, parameter in zip(self.names, self.parameters, strict=False) if parameter is root]
            return f"`{names[0]}`" if names else "an argument"
        location = root.producer.location
        made = [each for each in self.body.walk() if each.op in ("allocate", "constant") and each.location == location]
        names = _arrays_assigned(linecache.getline(*location)) if location else []
        if root.producer in made and len(names) == len(made):
            return f"`{names[made.index(root.producer)]}`"
        return f"a {getattr(root.type, 'space', 'global')} array"

    def overlapping(self, pointer: Value) -> set[Value]:
        """The allocations and parameters through which `pointer`'s memory can be reached."""
        found = {root := root_of(pointer)}
        for pair in self.overlaps:
            both = {self.parameters[i] for i in pair}
            if root in both:
                found |= both
        return found


def _arrays_assigned(line: str) -> list[str]:
    """The names to which a line of a kernel gives new arrays, in order."""
    try:
        (statement,) = ast.parse(line.strip()).body
    except (SyntaxError, ValueError):
        return []
    if not isinstance(statement, ast.Assign):
        return []
    sides = [[*map(ast.unparse, getattr(side, "elts", [side]))] for side in (statement.targets[0], statement.value)]
    new_array = r"[\w.]*(shared|local|constant)\(.*[^]]"  # And not one of its elements.
    return [name for name, value in zip(*sides, strict=False) if re.fullmatch(new_array, value)]


def root_of(pointer: Value) -> Value:
    """The parameter or allocation that a pointer was derived from."""
    while pointer.producer and pointer.producer.op in ("advance", "multiple_of"):
        pointer = pointer.producer.operands[0]
    return pointer


def written_roots(instruction: Instruction) -> list[Value]:
    return [root_of(instruction.operands[i]) for i in instruction.definition.writes]
