"""Who last touched each *cell* of a memory. A cell is as large as the kernel's smallest access to that memory.

Of a cell's many readers two are kept, those with the lowest and the highest number. If any reader is in another
thread, warp or block than a later writer, one of those two is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pentad.targets.emulator.ordering import AGENT, Array, Knowledge

_MOST_DEFERRED = 1 << 21  # Cells.


class Touch(NamedTuple):
    """One instruction's accesses. Each is in the order of one of `threads`, even if another agent makes it."""

    cells: Array
    threads: Array
    agents: Array
    time: int

    @property
    def stamps(self) -> Array:
        return self.agents + (self.time << 32)


class Clash(NamedTuple):
    position: int  # In the touch.
    stamp: int  # Of the other access.
    verb: str


class Shadow:
    """With `by_block`, each cell is reached by one block's threads alone, so a barrier settles all that came before."""

    def __init__(self, cells: int, by_block: bool) -> None:
        self.writer, self.updater, self._low_reader, self._high_reader = np.zeros((4, cells), np.int64)
        self._by_block = by_block
        self._latest = dict.fromkeys(("reads", "writes", "updates"), 0)
        # Most reads are settled by a barrier before the next write, and then never need to be entered.
        self._deferred: list[Touch] = []
        self._deferred_cells = 0

    def _horizon(self, knowledge: Knowledge) -> int:
        return knowledge.floor if self._by_block else 0

    def unwritten(self, cells: Array) -> Array:
        blank = np.flatnonzero(self.writer[cells] == 0)
        return blank[self.updater[cells[blank]] == 0]

    def clash(
        self, knowledge: Knowledge, touch: Touch, verb: str, harmless: Callable[[Array, Array], Array] | None = None
    ) -> Clash | None:
        """An earlier access that races with `touch`. `harmless(positions, stamps)` may excuse other writes."""
        rivals = [("writes", self.writer)]
        if verb != "updates":
            rivals.append(("updates", self.updater))
        if verb != "reads":
            self.settle(knowledge)
            rivals += [("reads", self._low_reader), ("reads", self._high_reader)]
        for other, table in rivals:
            if self._latest[other] > self._horizon(knowledge):
                stamps = table[touch.cells]
                at = knowledge.unordered(stamps, touch.threads)
                if at.size and harmless and other == "writes":
                    at = at[~harmless(at, stamps[at])]
                if at.size:
                    return Clash(int(at[0]), int(stamps[at[0]]), other)
        return None

    def enter(
        self, knowledge: Knowledge, touch: Touch, verb: str, harmless: Callable[[Array, Array], Array] | None = None
    ) -> Clash | None:
        """Remembers `touch`, and returns a race among its own writes."""
        self._latest[verb] = touch.time
        if verb == "reads":
            self._deferred.append(touch)
            self._deferred_cells += len(touch.cells)
            if self._deferred_cells > _MOST_DEFERRED:
                self.settle(knowledge)
        elif verb == "updates":  # The atomics on an element form a chain, so the last stands for all.
            self.updater[touch.cells] = touch.stamps
        else:
            self.writer[touch.cells] = stamps = touch.stamps
            winners = self.writer[touch.cells]
            at = np.flatnonzero(winners != stamps)
            if at.size and harmless:
                at = at[~harmless(at, winners[at])]
            if at.size:
                return Clash(int(at[0]), int(winners[at[0]]), verb)
        return None

    def settle(self, knowledge: Knowledge) -> None:
        """Enters the deferred reads. An earlier reader stays only if it lies further out and is not ordered."""
        for touch in self._deferred:
            if touch.time <= self._horizon(knowledge):
                continue
            # Of several assignments to one element the last stays, and the agents are in rising order.
            for table, further, step in ((self._low_reader, np.less, -1), (self._high_reader, np.greater, 1)):
                earlier, stamps = table[touch.cells], touch.stamps
                at = np.flatnonzero(further(earlier & AGENT, touch.agents) & (earlier >> 32 > self._horizon(knowledge)))
                at = at[knowledge.unordered(earlier[at], touch.threads[at])]
                stamps[at] = earlier[at]
                table[touch.cells[::step].copy()] = stamps[::step].copy()
        self._deferred, self._deferred_cells = [], 0
