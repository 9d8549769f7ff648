"""The memory behind one parameter or allocation. Every access passes through here, and is checked."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pentad.errors import KernelError
from pentad.ir import DType, Instruction
from pentad.ir.types import Shape
from pentad.targets.emulator.idioms import is_same_everywhere
from pentad.targets.emulator.ordering import AGENT, Array
from pentad.targets.emulator.shadow import Clash, Shadow, Touch
from pentad.targets.emulator.wave import Unit, Wave, error

LONGEST_ACCESS = 16  # Elements.
_UNFINISHED = {
    Unit.COPY: "Wait for the copy first, and then put a barrier before any other thread's access.",
    Unit.TENSOR_CORE: "A wgmma reads its factors until wgmma_wait has returned.",
    Unit.STORE_READING: "The copy engine reads its box until tma_wait has returned.",
    Unit.STORE_WRITING: "The copy engine's stores are certain only when the kernel has ended.",
    Unit.LOAD: "Wait for the phase of the mbarrier that counts the box's bytes.",
}


@dataclass(frozen=True)
class Access:
    """Each of `threads` reaches `count` neighbours, from its offset."""

    instruction: Instruction
    threads: Array
    offsets: Array
    count: int = 1
    agents: Array | None = None  # Who acts for each thread, if not itself.
    blocks: Array | None = None  # Whose shared memory each reaches, if not its own.


@dataclass(eq=False)
class Memory:
    """A pointer counts elements from `origin` in `data`. Shared and local memory have a copy every `pitch`."""

    name: str
    space: str
    dtype: DType
    data: Array
    valid: range  # The offsets that may be reached.
    shape: Shape  # These two are for messages, and for tensor maps.
    strides: Shape
    origin: int = 0
    pitch: int = 0
    address: int = 0  # Of offset 0, in its space.
    shadow: Shadow | None = None  # Memory that nobody writes has none.
    cell_bytes: int = 1
    first_cell: int = 0  # That of data[0]. Arguments that overlap share a shadow.

    def read(self, wave: Wave, access: Access) -> Array:
        """A row of `count` elements for each thread."""
        index = self._index(wave, access, "reads")
        self._note(wave, access, index, "updates" if access.instruction in wave.run.guesses else "reads")
        return self.data.reshape(-1, access.count).take(_divide(index, access.count), axis=0)

    def write(self, wave: Wave, access: Access, values: Array) -> None:
        index = self._index(wave, access, "writes")
        rows, at = self.data.reshape(-1, access.count), _divide(index, access.count)
        if wave.watches_stores and rows[at].tobytes() != values.tobytes():
            wave.changes += 1

        def store() -> None:
            rows[at] = values

        def harmless(positions: Array, stamps: Array) -> Array:
            """One line may store the same bits twice from one block, or from any if all threads would store them."""
            positions, line = positions // self._cells_in(access), access.instruction
            times, inverse = np.unique(stamps >> 32, return_inverse=True)
            same_line = np.array([wave.run.events[time].location == line.location for time in times])[inverse]
            same_block = (stamps & AGENT) // wave.width == wave.agents[access.threads[positions]] // wave.width
            old, new = (np.ascontiguousarray(x).view(np.uint8) for x in (rows[at[positions]], values[positions]))
            constant = all(is_same_everywhere(wave.run.kernel, value) for value in line.operands[2:])
            scattered = same_block & (wave.run.by_tiles and self.space == "global")  # Either element may stay.
            return same_line & (scattered | (old == new).all(axis=1) & (same_block | constant))

        self._note(wave, access, index, "writes", store, harmless if access.instruction.op == "store" else None)

    def update(self, wave: Wave, access: Access) -> Array:
        """Checks an atomic, and returns its places in `data`."""
        index = self._index(wave, access, "updates")
        self._note(wave, access, index, "updates")
        return index

    def touch(self, wave: Wave, access: Access, index: Array | None = None) -> Touch:
        """The access's cells, at the present time."""
        index = self._place(wave, access) if index is None else index
        cells = _divide(index * self.dtype.itemsize, self.cell_bytes) + self.first_cell
        threads = access.threads
        agents = wave.agents[access.threads] if access.agents is None else access.agents
        if (count := self._cells_in(access)) > 1:
            cells = (cells[:, None] + np.arange(count)).ravel()
            threads, agents = threads.repeat(count), agents.repeat(count)
        return Touch(cells, threads, agents, wave.time)

    def _cells_in(self, access: Access) -> int:
        return access.count * self.dtype.itemsize // self.cell_bytes

    def _place(self, wave: Wave, access: Access) -> Array:
        if self.space == "shared":
            return access.offsets + self.pitch * (
                wave.block_of[access.threads] if access.blocks is None else access.blocks
            )
        return access.offsets + (self.pitch * access.threads if self.space == "local" else self.origin)

    def _index(self, wave: Wave, access: Access, verb: str) -> Array:
        instruction = access.instruction
        threads = access.threads
        offsets = access.offsets
        count = access.count
        first, last = self.valid.start, self.valid.stop - count
        if offsets.size and (offsets.min() < first or offsets.max() > last):
            i = np.argmax((offsets < first) | (offsets > last))
            offset = offsets[i] if offsets[i] < first else max(offsets[i], self.valid.stop)
            reach = f"offsets {first:,} to {self.valid.stop - 1:,}" if self.valid else "no elements"
            problem = f"{wave.name(threads[i])} {verb} offset {offset:,} of {self.name}, which has {reach}"
            raise error(f"out of bounds: {problem}.", instruction)
        if count > 1 and (astray := (offsets + self.address // self.dtype.itemsize) & (count - 1)).any():
            i, nbytes = np.argmax(astray != 0), count * self.dtype.itemsize
            problem = f"{wave.name(threads[i])} {verb} {nbytes} bytes at {self.element(offsets[i])}"
            raise error(f"misaligned access: {problem}, whose address is no multiple of {nbytes}.", instruction)
        for counters in wave.run.counters if access.agents is None or instruction.op == "copy_async" else ():
            addresses = self.address + offsets * self.dtype.itemsize
            counters._count_access(instruction, self.space, threads, addresses, count * self.dtype.itemsize)
        return self._place(wave, access)

    def _note(
        self,
        wave: Wave,
        access: Access,
        index: Array,
        verb: str,
        store: Callable[[], Any] = tuple,
        harmless: Callable[[Array, Array], Array] | None = None,
    ) -> None:
        if self.shadow is None:
            store()
            return
        wave.tick(access.instruction)
        touch, private = self.touch(wave, access, index), self.space == "local"
        if not private and (clash := self.shadow.clash(wave.knowledge, touch, verb, harmless)):
            raise self._race(wave, access, touch, verb, clash)
        needs_value = verb != "writes" and access.instruction.attributes.get("combine") != "exchange"
        if needs_value and self.space != "global" and (blank := self.shadow.unwritten(touch.cells)).size:
            who = wave.run.name(int(touch.agents[blank[0]]))
            problem = f"{who} {verb} {self._element_at(access, int(blank[0]))}, which nothing has written"
            advice = "Write it first." if private else "Write it first, with pl.sync_threads() after another's write."
            raise error(f"unwritten {self.space} memory: {problem}.", access.instruction, advice=advice)
        store()
        if (verb == "writes" or not private) and (clash := self.shadow.enter(wave.knowledge, touch, verb, harmless)):
            raise self._race(wave, access, touch, verb, clash)

    def _race(self, wave: Wave, access: Access, touch: Touch, verb: str, clash: Clash) -> KernelError:
        run = wave.run
        agents = (int(touch.agents[clash.position]), clash.stamp & AGENT)
        one_block = agents[0] // wave.width == agents[1] // wave.width
        own, other = (run.name(agent, with_thread=one_block) for agent in agents)
        if unit := agents[1] // run.agents:
            advice = _UNFINISHED[Unit(unit)]
        elif agents[0] >= run.agents:
            advice = "Put a barrier between them."
        elif not one_block and run.by_tiles:
            advice = "Programs run in any order. Give each its own elements, or use atomics."
        elif not one_block:
            advice = "Blocks run in any order. Give each its own elements, or use atomics, with pl.thread_fence()."
        elif clash.stamp >> 32 == touch.time:
            advice = "Let one thread write it, or use an atomic."
        else:
            advice = "Put pl.sync_threads() between them."
        problem = f"{self._element_at(access, clash.position)}: {own} {verb} it while {other} {clash.verb} it"
        return error(f"data race on {problem}.", access.instruction, run.events[clash.stamp >> 32], advice=advice)

    def _element_at(self, access: Access, position: int) -> str:
        which, cell = divmod(position, self._cells_in(access))
        return self.element(access.offsets[which] + cell * self.cell_bytes // self.dtype.itemsize)

    def element(self, offset: int) -> str:
        """For messages: `x[2, 3]`."""
        rest, index = int(offset) - self.valid.start, [0] * len(self.shape)
        for axis in sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])):
            if stride := self.strides[axis]:
                steps, rest = divmod(rest, abs(stride))
                index[axis] = steps if stride > 0 else self.shape[axis] - 1 - steps
        text = f"[{', '.join(map(str, index))}]"
        return f"{self.name[:-1]}{text}`" if self.name.endswith("`") else f"element {text} of {self.name}"


def padded(elements: int) -> int:
    return math.ceil(elements / LONGEST_ACCESS) * LONGEST_ACCESS


def _divide(numbers: Array, power_of_two: int) -> Array:
    return numbers >> (power_of_two.bit_length() - 1) if power_of_two > 1 else numbers
