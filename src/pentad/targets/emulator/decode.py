"""Turns a thread kernel, once, into *segments*: straight lists of steps on a strand's registers, each with its exit.

A segment starts wherever threads can join or may have to wait. Values share registers once they are dead, since
each holds an array as long as the wave.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pentad.ir import Block, Instruction, Kernel
from pentad.targets.emulator import accesses, hopper, matrix, warps  # noqa: F401  (They fill the tables.)
from pentad.targets.emulator.arithmetic import function_for
from pentad.targets.emulator.wave import ACTIONS, GATES, Strand, Wave, at

Step: TypeAlias = Callable[[Wave, Strand, list[Any]], None]
_ROUNDS_A_TURN = 64  # Of a loop that polls, before other strands may run.


class Jump(NamedTuple):
    target: Segment
    sources: Sequence[Any] = ()  # For the target's arguments.


@dataclass(eq=False)
class Segment:
    """Fields that name values hold any keys while the kernel is read, and registers' numbers afterwards."""

    arguments: Sequence[Any] = ()
    number: int = 0  # Its place in the program.
    live: tuple[int, ...] = ()
    instruction: Instruction | None = None  # The gate or the `while` at its start, at which strands may wait.
    gate_operands: Sequence[Any] = ()
    operations: list[_Operation] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    branch: Instruction | None = None
    condition: Any = None
    jumps: list[Jump] = field(default_factory=list)  # None at the end; or one; or for true and for false.


class _Operation(NamedTuple):
    function: Callable[..., Any]
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    instruction: Instruction | None = None  # If there is one, `function` is an action.


class Code(NamedTuple):
    segments: list[Segment]
    registers: int


def decode(kernel: Kernel) -> Code:
    reader = _Reader()
    reader.start(Segment(kernel.parameters))
    reader.block(kernel.body)
    return Code(reader.segments, reader.assign_registers())


def polls(loop: Instruction) -> bool:
    """Whether a loop could be waiting for another thread. Watching it with a plain load is a race."""
    return loop.op == "while" and any(inner.op == "atomic" for inner in loop.inside())


class _Reader:
    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.position = 0  # Counts segments' starts, operations and exits.
        self.born: dict[Hashable, int] = {}
        self.dies: dict[Hashable, int] = {}
        self.aliases: dict[Hashable, Hashable] = {}
        self.loops: list[tuple[int, set[Hashable]]] = []  # Each open loop's start, and the older values that it uses.

    def define(self, keys: Sequence[Hashable]) -> None:
        self.position += 1
        for key in keys:
            self.born[key] = self.dies[key] = self.position

    def use(self, values: Sequence[Hashable]) -> list[Hashable]:
        keys = [self.aliases.get(value, value) for value in values]
        for key in keys:
            self.dies[key] = self.position + 1
            if loop := next((loop for loop in self.loops if loop[0] > self.born[key]), None):
                loop[1].add(key)
        return keys

    def start(self, segment: Segment) -> None:
        segment.number = len(self.segments)
        self.segments.append(segment)
        self.define(segment.arguments)

    def add(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any], action: Any = None) -> None:
        self.segments[-1].operations.append(_Operation(function, self.use(inputs), outputs, action))
        self.define(outputs)

    def leave(self, *jumps: Jump, branch: Instruction | None = None, condition: Any = None) -> None:
        segment = self.segments[-1]
        segment.jumps = [Jump(jump.target, self.use(jump.sources)) for jump in jumps]
        if branch:
            segment.branch = branch
            (segment.condition,) = self.use([condition])
        self.define(())

    def block(self, block: Block) -> None:
        for instruction in block.instructions:
            op, operands = instruction.op, instruction.operands
            if instruction.blocks:
                {"if": self.if_, "for": self.for_, "while": self.while_}[op](instruction)
            elif function := function_for(instruction):
                self.add(function, operands, instruction.results)
            elif op != "yield":
                if op in GATES:
                    self.leave(Jump(gated := Segment(instruction=instruction)))
                    self.start(gated)
                    gated.gate_operands = self.use(operands)
                self.add(ACTIONS[op], operands, instruction.results, instruction)

    def if_(self, instruction: Instruction) -> None:
        arms, after = (Segment(), Segment()), Segment(instruction.results)
        self.leave(*map(Jump, arms), branch=instruction, condition=instruction.operands[0])
        for arm, block in zip(arms, instruction.blocks, strict=True):
            self.start(arm)
            self.block(block)
            self.leave(Jump(after, block.yielded))
        self.start(after)

    def loop(
        self,
        instruction: Instruction,
        head: Segment,
        initial: Sequence[Any],
        test: Callable[[], Any],
        advance: Callable[[], Sequence[Any]],
    ) -> None:
        inside, after, body = Segment(), Segment(), instruction.blocks[-1]
        carried = head.arguments[len(head.arguments) - len(instruction.results) :]
        self.aliases.update(zip(instruction.results, carried, strict=True))
        self.leave(Jump(head, initial))
        self.loops.append((self.position + 1, set()))
        self.start(head)
        self.leave(Jump(inside), Jump(after), branch=instruction, condition=test())
        self.start(inside)
        self.block(body)
        self.leave(Jump(head, advance()))
        self.dies.update(dict.fromkeys(self.loops.pop()[1], self.position))
        self.start(after)

    def for_(self, instruction: Instruction) -> None:
        start, stop, step, *initial = instruction.operands
        (body,) = instruction.blocks
        index, going, following = body.arguments[0], object(), object()

        def test() -> Hashable:
            self.add(_in_range, [index, stop, step], [going])
            return going

        def advance() -> Sequence[Any]:
            self.add(_next_index, [index, stop, step], [following])
            return [following, *body.yielded]

        self.loop(instruction, Segment(body.arguments), [start, *initial], test, advance)

    def while_(self, instruction: Instruction) -> None:
        """The loop also carries the count of the wave's changes, and of its own rounds."""
        first, body = instruction.blocks
        before, carried, after = ([object(), object()] for _ in range(3))
        self.aliases.update(zip(body.arguments, first.arguments, strict=True))
        self.add(_start_watching, [], before, instruction)
        steering = [i for i, steers in enumerate(_steering(instruction)) if steers]

        def test() -> Hashable:
            self.block(first)
            return first.yielded[0]

        def advance() -> Sequence[Any]:
            compared = [values[i] for i in steering for values in (first.arguments, body.yielded)]
            self.add(_watcher(polls(instruction)), [*carried, *compared], after, instruction)
            return [*after, *body.yielded]

        head = Segment([*carried, *first.arguments], instruction=instruction)
        self.loop(instruction, head, [*before, *instruction.operands], test, advance)

    def assign_registers(self) -> int:
        dying: dict[int, list[Hashable]] = {}
        for key, position in self.dies.items():
            dying.setdefault(position, []).append(key)
        registers: dict[Hashable, int] = {}
        alive: set[int] = set()
        free: list[int] = []
        position = 0

        def place(keys: Sequence[Hashable]) -> list[int]:
            """Moves on as `define` did."""
            nonlocal position
            for key in dying.get(position, ()):
                alive.remove(registers[key])
                free.append(registers[key])
            position += 1
            for key in keys:
                registers[key] = free.pop() if free else len(alive)
                alive.add(registers[key])
            return find(keys)

        def find(keys: Sequence[Hashable]) -> list[int]:
            return [registers[key] for key in keys]

        for segment in self.segments:
            segment.arguments = place(segment.arguments)
            segment.live, segment.gate_operands = tuple(alive), find(segment.gate_operands)
            for function, inputs, outputs, instruction in segment.operations:
                segment.steps.append(_step(function, find(inputs), place(outputs), instruction))
            segment.jumps = [Jump(jump.target, find(jump.sources)) for jump in segment.jumps]
            segment.condition, segment.operations = registers.get(segment.condition), []
            place(())
        return len(alive) + len(free)


def _step(function: Callable[..., Any], inputs: list[int], outputs: list[int], instruction: Instruction | None) -> Step:
    def act(wave: Wave, strand: Strand, registers: list[Any]) -> None:
        results = function(wave, strand, instruction, *[registers[i] for i in inputs])
        for position, output in enumerate(outputs):
            registers[output] = results[position]

    def compute(wave: Wave, strand: Strand, registers: list[Any]) -> None:
        registers[outputs[0]] = function(*[registers[i] for i in inputs])

    def compute_from_two(wave: Wave, strand: Strand, registers: list[Any]) -> None:
        registers[outputs[0]] = function(registers[inputs[0]], registers[inputs[1]])

    return act if instruction else compute_from_two if len(inputs) == 2 else compute


def _in_range(index: Any, stop: Any, step: Any) -> Any:
    if not step.ndim and step > 0:
        return index < stop
    return (step > 0) & (index < stop) | (step < 0) & (stop < index)


def _next_index(index: Any, stop: Any, step: Any) -> Any:
    following = index + step
    wrapped = (following < index) != (step < 0)
    return np.where(wrapped, stop, following)[()] if wrapped.any() else following


def _steering(loop: Instruction) -> list[bool]:
    """For each value that a `while` carries, whether it bears on what the loop does. A count of tries may not."""
    first, body = loop.blocks
    feeds: dict[Any, list[Any]] = {}
    for early, late, following in zip(first.arguments, body.arguments, body.yielded, strict=True):
        feeds[early], feeds[late] = [following], [early]
    pending, found = [first.yielded[0]], set()
    for inner in loop.inside():
        yielded = [block.yielded for block in inner.blocks]
        if inner.op == "if":
            feeds.update({result: [arm[i] for arm in yielded] for i, result in enumerate(inner.results)})
        else:
            feeds.update({result: list(inner.operands) for result in inner.results})
            pending += [value for values in yielded for value in values]
        if inner.definition.effect == "acts" and inner.op != "yield":
            pending += inner.operands
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += feeds.get(value, ())
    return [argument in found for argument in first.arguments]


def _start_watching(wave: Wave, strand: Strand, loop: Instruction) -> list[Any]:
    return [np.int64(wave.changes), np.int64(0)]


def _watcher(takes_turns: bool) -> Callable[..., list[Any]]:
    def watch(wave: Wave, strand: Strand, loop: Instruction, changes: Any, rounds: Any, *pairs: Any) -> list[Any]:
        """After a round that changed nothing, the next would be the same. So the strand rests until something has."""
        threads = strand.threads
        strand.rests = bool((at(changes, threads) == wave.changes).all()) and all(
            at(old, threads).tobytes() == at(new, threads).tobytes()
            for old, new in zip(pairs[::2], pairs[1::2], strict=True)
        )
        if takes_turns and not strand.rests and rounds.max() >= _ROUNDS_A_TURN:
            wave.changes += 1
            strand.rests, rounds = True, np.int64(0)
        return [np.int64(wave.changes), rounds + 1]

    return watch
