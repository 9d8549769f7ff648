"""Runs a grid of programs. Program p goes to core p modulo the cores, which runs until it must wait for another."""

import math
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from pentad.errors import KernelError
from pentad.targets.dlp.assembly import show
from pentad.targets.dlp.core import Core, Machine
from pentad.targets.dlp.memory import Fault
from pentad.targets.dlp.races import Races
from pentad.targets.dlp.trace import BARRIER, Meeting, Trace
from pentad.targets.dlp.translation import FILE, Translation

_HOST = ThreadpoolController()
_MOST_REPEATS = 100  # A core that comes to so many atomics in a row with nothing new in its registers may wait.


class Launch:
    """`fail` is told the code of a TRAP. Each core may spill `spill_bytes` to DRAM, and issue `limit` instructions."""

    def __init__(
        self,
        machine: Machine,
        program: Translation,
        trace: Trace,
        fail: Callable[[int], None],
        spill_bytes: int = 0,
        limit: float = math.inf,
    ) -> None:
        self._machine = machine
        self._program = program
        self._trace = trace
        self._fail = fail
        self._spill_bytes, self._limit = spill_bytes, limit
        self._counts = [0] * len(program.blocks)
        self._races = Races(machine.chip.all_cores, machine.capacities["sram"])
        self._ready: deque[Core] = deque()
        self._waiting: dict[tuple[str, int], list[tuple[Core, Any]]] = {}  # At each barrier or cluster's multicast.
        self._spins: dict[Core, tuple[int, int]] = {}  # The state at its last atomic, and how many were old in a row.
        self._seen: set[int] = set()  # The hashes of such states.

    def run(self, grid: tuple[int, int, int], arguments: Sequence[int]) -> None:
        count, trace = min(math.prod(grid), self._machine.chip.all_cores), self._trace
        cores = [Core(self._machine, number, trace.figures, self._races) for number in range(count)]
        work = {core: self._programs(core, grid, arguments) for core in cores}
        self._ready.extend(cores)
        # The host's BLAS would spend longer on waking its threads than on a tile, and its sums could depend on them.
        with np.errstate(all="ignore"), _HOST.limit(limits=1, user_api="blas"):
            while self._ready:
                core = self._ready.popleft()
                try:
                    if request := next(work[core], None):
                        getattr(self, f"_at_{request[0]}")(core, *request[1:])
                    if not request or request[0] != "atomic":
                        self._spins.clear()  # It may have written what the others wait for.
                except Fault as fault:
                    raise self._explained(core, fault) from None
        if self._waiting:
            raise self._deadlock()
        trace.events = [core.events for core in cores]
        trace.issued = [core.issued for core in cores]
        for times, block in zip(self._counts, self._program.blocks, strict=True):
            trace.figures.instructions += Counter({group: times * count for group, count in block.items()})

    def _programs(self, core: Core, grid: tuple[int, int, int], arguments: Sequence[int]) -> Iterator[Any]:
        chip, (width, height, _) = self._machine.chip, grid
        spill, _holder = self._machine.dram.reserve(self._spill_bytes) if self._spill_bytes else (0, None)
        core.lines, core.words[: len(arguments)] = self._program.lines, arguments
        for turn, p in enumerate(range(core.number, math.prod(grid), chip.all_cores)):
            core.places = [p % width, p // width % height, p // width // height, *grid]
            core.places += [core.number % chip.cores, core.cluster, chip.cores, chip.clusters, turn, spill]
            core.running = self._program.run(core, self._counts, self._limit)
            core.axes = []
            yield from core.running
            if core.issued > self._limit:
                raise KernelError(
                    f"{self._trace.name} has not ended after {self._limit:,} instructions on core {core.number}. "
                    "Does one of its loops run for ever?"
                )

    def _at_trap(self, core: Core, position: int, code: int) -> None:
        self._fail(code)
        self._ready.append(core)

    def _at_pause(self, core: Core, position: int) -> None:
        self._ready.append(core)

    def _at_barrier(self, core: Core, position: int, operands: tuple[int, int]) -> None:
        meeting = Meeting(*operands)
        if meeting.cores < 1:
            raise Fault(f"it waits for {meeting.cores} cores")
        core.record(position, BARRIER, "BARRIER", 0, (), (), meeting, blocks=True)
        if met := self._meet(("barrier", meeting.id), core, meeting.cores, meeting.cores, "count of cores"):
            self._races.meet([each.number for each in met])

    def _at_multicast(self, core: Core, position: int, source: Any) -> None:
        self._meet(("multicast", core.cluster), core, self._machine.chip.cores, source, "source")

    def _meet(self, place: tuple[str, int], core: Core, count: int, terms: Any, what: str) -> list[Core]:
        """The cores that go on together, if this is the last of them. They must agree on the `terms`."""
        there = self._waiting.setdefault(place, [])
        if there and there[0][1] != terms:
            raise Fault(f"core {there[0][0].number} is at this {place[0]} with another {what}")
        there.append((core, terms))
        if len(there) < count:
            return []
        self._ready.extend(met := [each for each, _ in self._waiting.pop(place)])
        return met

    def _at_atomic(self, core: Core, position: int, registers: tuple[int, ...]) -> None:
        """It is a deadlock if the cores that can run come back to a state in which they have been."""
        state = hash((core.number, registers, *core.places[:3], self._machine.changes))
        self._spins[core] = state, self._spins.get(core, (0, 0))[1] + 1 if state in self._seen else 0
        self._seen.add(state)
        self._ready.append(core)
        if all(self._spins.get(each, (0, 0))[1] > _MOST_REPEATS for each in self._ready):
            # A loop may also count in a tile, or in a scalar that got no register.
            nrams = (zlib.crc32(self._machine.scratchpad("nram", each.number).data) for each in self._ready)
            whole = hash((*nrams, *((self._spins[each][0], *each.words) for each in self._ready)))
            if whole in self._seen:
                raise self._deadlock()
            self._seen.add(whole)
            self._spins.clear()

    def _explained(self, core: Core, fault: Fault) -> KernelError:
        line = core.running.gi_frame and core.running.gi_frame.f_lineno
        step = fault.__traceback__
        while step:
            line = step.tb_lineno if step.tb_frame.f_code.co_filename == FILE else line
            step = step.tb_next
        instruction = core.lines[line]
        source = f"\n  {instruction.location}" if instruction.location else ""
        text = " ".join(show(instruction).split())
        return KernelError(f"In {self._trace.name}, core {core.number} cannot run `{text}`: {fault}.{source}")

    def _deadlock(self) -> KernelError:
        lines = [f"Deadlock in {self._trace.name}: no core can go on."]
        for (kind, number), there in self._waiting.items():
            cores = ", ".join(str(core.number) for core, _ in there)
            first, terms = there[0]
            what, count = (
                (f"Barrier {number}", terms) if kind == "barrier" else ("A multicast", first.machine.chip.cores)
            )
            lines += [f"{what} needs {count} cores, and only these have reached it: {cores}.", f"  {first.location}"]
        for core in self._ready:
            lines += [f"Core {core.number} waits in a loop for memory that no core changes.", f"  {core.location}"]
        lines.append("The other cores have ended, or had no program. Program p runs on core p modulo the chip's cores.")
        return KernelError("\n".join(lines))
