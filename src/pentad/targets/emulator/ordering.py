"""Which accesses come before which. A race is two that conflict, of which neither comes before the other.

So a race is found whatever the order in which the emulator happened to run the threads.

An *agent* is a thread, or a unit that works in the background. Time counts a launch's memory instructions, and an
access is remembered as a *stamp*, time << 32 | agent. A thread knows, for each agent, a time up to which that
agent's accesses come before its own. That is kept in three parts, because the first two serve most kernels:

    block    the time of its block's last barrier
    warp     a time for each lane of its warp
    clock    whatever it has learnt through atomics, mbarriers and waits
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from pentad.ir.instructions.thread import WARP

Array: TypeAlias = np.ndarray[Any, Any]
AGENT = (1 << 32) - 1
NOBODY = np.zeros(0, np.int64)


def runs(*columns: Array) -> Iterator[slice]:
    """The stretches over which no column changes."""
    changes = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    edges = [0, *(np.flatnonzero(changes) + 1).tolist(), len(columns[0])]
    return map(slice, edges, edges[1:]) if edges[-1] else iter(())


class Clock:
    """A time for some agents, and for some whole blocks under the key ~block; and all that `parents` hold.

    Few clocks are ever read, so parents are merged only then.
    """

    __slots__ = ("keys", "parents", "times")

    def __init__(self, keys: Any = NOBODY, times: Any = NOBODY, parents: Iterable[Clock | None] = ()) -> None:
        self.keys, self.times = np.asarray(keys, np.int64), np.asarray(times, np.int64)
        self.parents: tuple[Clock, ...] | None = tuple(filter(None, parents))  # None once merged.

    def read(self, keys: Array) -> Array:
        for clock in (*(self.parents or ()), self):  # A parent's merge serves its other children too.
            clock._merge()
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.times[at], 0)

    def _merge(self) -> None:
        if self.parents is None:
            return
        found, pending = set(), [self]
        while pending:
            if (clock := pending.pop()) not in found:
                found.add(clock)
                pending += clock.parents or ()
        keys = np.concatenate([c.keys for c in found])
        times = np.concatenate([c.times for c in found])
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        self.keys = keys[starts]
        self.times = np.maximum.reduceat(times[order], starts)
        self.parents = None


def join(*clocks: Clock | None) -> Clock | None:
    distinct = set(filter(None, clocks))
    return Clock(parents=distinct) if len(distinct) > 1 else next(iter(distinct), None)


class Knowledge:
    """What each thread of a wave knows. `agents` numbers them across the launch, `width` to a block."""

    def __init__(self, agents: Array, width: int) -> None:
        self.agents, self.width = agents, width
        self.block = np.zeros(len(agents), np.int64)
        self.floor = 0  # The least of `block`.
        self.warp: Array | None = None
        self.clock: Array | None = None

    def _warp(self) -> Array:
        if self.warp is None:
            self.warp = np.zeros((len(self.agents), WARP), np.int32)
        return self.warp

    def _clock(self) -> Array:
        if self.clock is None:
            self.clock = np.full(len(self.agents), None)
        return self.clock

    def unordered(self, stamps: Array, threads: Array) -> Array:
        """The positions of the stamps that do not come before the present of the thread beside them."""
        at = np.flatnonzero((stamps != 0) & (stamps & AGENT != self.agents[threads]))
        for covers in (self._block_covers, self._warp_covers, self._clock_covers):
            if not at.size:
                break
            at = at[~covers(stamps[at] & AGENT, stamps[at] >> 32, threads[at])]
        return at

    def _block_covers(self, agents: Array, times: Array, threads: Array) -> Array:
        return (agents // self.width == self.agents[threads] // self.width) & (times <= self.block[threads])

    def _warp_covers(self, agents: Array, times: Array, threads: Array) -> Array:
        if self.warp is None:
            return np.zeros(len(agents), bool)
        return (agents // WARP == self.agents[threads] // WARP) & (times <= self.warp[threads, agents % WARP])

    def _clock_covers(self, agents: Array, times: Array, threads: Array) -> Array:
        known = np.zeros(len(agents), np.int64)
        for run in runs(self.clock[threads]) if self.clock is not None else ():
            if clock := self._clock()[threads[run.start]]:
                known[run] = np.maximum(clock.read(agents[run]), clock.read(~(agents[run] // self.width)))
        return times <= known

    def meet_in_blocks(self, threads: Array, time: int) -> None:
        self.block[threads] = time
        self.floor = int(self.block[:: self.width].min())
        self._pool_clocks(threads, threads // self.width)

    def meet_in_warps(self, threads: Array, time: int) -> None:
        """Those of `threads` that share a warp learn all that any of them knows."""
        warps = threads // WARP
        heard = self._warp()
        if len(threads) == WARP * (1 + np.count_nonzero(np.diff(warps))):
            heard[threads] = time
        else:
            pooled = np.zeros((len(heard) // WARP, WARP), np.int32)
            np.maximum.at(pooled, warps, heard[threads])
            pooled[warps, threads % WARP] = time
            heard[threads] = pooled[warps]
        self._pool_clocks(threads, warps)

    def _pool_clocks(self, threads: Array, groups: Array) -> None:
        if self.clock is not None:
            for run in runs(groups):
                self.clock[threads[run]] = join(*set(self.clock[threads[run]].tolist()))

    def learn(self, threads: Array, news: Clock | None) -> None:
        clocks = self._clock()
        for run in runs(clocks[threads]):
            clocks[threads[run]] = join(clocks[threads[run.start]], news)

    def publish(self, thread: int, time: int) -> Clock:
        """All that `thread` knows, and its own accesses up to `time`."""
        agent = int(self.agents[thread])
        keys, times = [agent, ~(agent // self.width)], [time, self.block[thread]]
        if self.warp is not None:
            keys += range(agent & -WARP, (agent & -WARP) + WARP)
            times += self.warp[thread].tolist()
        return Clock(keys, times, [] if self.clock is None else [self.clock[thread]])

    def copy_from(self, other: Knowledge, threads: Array) -> None:
        self.block[threads] = other.block[threads]
        parts: list[tuple[Callable[[], Array], Array | None]] = [(self._warp, other.warp), (self._clock, other.clock)]
        for own, theirs in parts:
            if theirs is not None:
                own()[threads] = theirs[threads]


class Fences:
    """Passes knowledge from a fence, through the atomics on one element, to a later fence.

    A barrier may stand between a fence and the atomic, on either side. Then one thread's atomic serves its block.
    """

    def __init__(self, knowledge: Knowledge) -> None:
        self._now = knowledge
        self._at_fence = Knowledge(knowledge.agents, knowledge.width)
        self._times = np.zeros(len(knowledge.agents), np.int64)
        self._seen: dict[int, dict[int, Clock]] = {}  # By thread and by address, since the thread's last fence.
        # By block, as of its last barrier: what its threads had fenced, and what their atomics had seen.
        self._block_fenced: dict[int, Clock | None] = {}
        self._block_seen: dict[int, Clock | None] = {}
        self._is_new = np.zeros(len(knowledge.agents), bool)  # Whether a thread has fenced since that barrier.

    def barrier(self, threads: Array) -> None:
        width, known = self._now.width, self._at_fence
        fenced, self._is_new[threads] = threads[self._is_new[threads]], False
        for own in (fenced[run] for run in runs(fenced // width)):
            block = int(own[0]) // width
            clocks = () if known.clock is None else set(known.clock[own].tolist())
            keys = [*known.agents[own], ~(known.agents[own[0]] // width)]
            times = [*self._times[own], known.block[own].max()]
            self._block_fenced[block] = Clock(keys, times, [self._block_fenced.get(block), *clocks])
        for thread in np.intersect1d(threads, list(self._seen)).astype(int).tolist() if self._seen else ():
            self._block_seen[thread // width] = join(
                self._block_seen.get(thread // width), *self._seen.pop(thread).values()
            )

    def fence(self, threads: Array, time: int) -> None:
        for own in (threads[run] for run in runs(threads // self._now.width)) if self._block_seen else ():
            self._now.learn(own, self._block_seen.get(int(own[0]) // self._now.width))
        self._is_new[threads] = True
        for i in np.flatnonzero(np.isin(threads, list(self._seen))):
            self._now.learn(threads[i : i + 1], join(*self._seen.pop(int(threads[i])).values()))
        self._times[threads] = time
        self._at_fence.copy_from(self._now, threads)

    def atomics(self, carried: dict[int, Clock], threads: Array, addresses: Array, wrote: Array) -> None:
        """The threads act in turn. `carried` holds, by address, what the atomics so far have passed on."""
        times = self._times[threads] * wrote
        if not (carried or times.any() or self._block_fenced):
            return
        for thread, address, time, writes in zip(
            *(x.tolist() for x in (threads, addresses, times, wrote)), strict=True
        ):
            if earlier := carried.get(address):
                self._seen.setdefault(thread, {})[address] = earlier
            own = self._at_fence.publish(thread, time) if time else None
            if news := join(own, self._block_fenced.get(thread // self._now.width) if writes else None):
                carried[address] = Clock(parents=[earlier, news])
