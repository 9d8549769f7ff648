"""The work of each launch of a schedule: what it computes, for which line, and its FLOPs and bytes.

Bytes are the least traffic with the device's memory that the launch could have: each element that it reads or
writes counts once, however often it comes back to it. Caches and shared memory are there to approach that.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pentad.ir.lazy import lazy
from pentad.ir.program import Kernel, Location
from pentad.ir.types import int32
from pentad.profiler import counting
from pentad.profiler.units import joined
from pentad.runtime.launch import Launch
from pentad.runtime.view import View


class Amount(NamedTuple):
    number: int
    bound: str = "exact"  # Or "about", or "at least".


class Work:
    """`flops` is the launch's share of its step's, or None if the IR has to tell."""

    def __init__(self, launch: Launch, flops: int | None, nbytes: int | None) -> None:
        self.launch, kernel = launch, launch.kernel
        self.is_counted = flops is None  # Then its amounts may depend on the numbers that a run is given.
        self.ops = launch.origin.ops if launch.origin else (launch.kernel.name,)
        self.location: Location | None = launch.origin.location if launch.origin else None
        self._counted: dict[tuple[int, ...], dict[Any, tuple[Amount, Amount]]] = {}  # By the scalars that matter.
        if flops is not None:
            every = {key: math.inf for each in kernel.body.walk() for key in counting.accesses(kernel, each)}
            self._counted[()] = {(): (Amount(flops), Amount(self._traffic(every) if nbytes is None else nbytes))}

    @lazy
    def name(self) -> str:
        return joined(self.ops)

    def amounts(self, given: Mapping[int, int]) -> tuple[Amount, Amount]:
        """The FLOPs and the bytes. `given` has the bits of each scalar argument that comes with the run."""
        for used, known in self._counted.items():
            if (key := tuple(map(given.get, used))) in known:
                return known[key]
        amounts, bounds, used = counting.count(self.launch, given)
        flops = Amount(amounts.pop(counting.FLOPS, 0), bounds[counting.FLOPS])
        found = flops, Amount(self._traffic(amounts), bounds[counting.BYTES])
        self._counted.setdefault(used, {})[tuple(map(given.get, used))] = found
        return found

    def _traffic(self, accessed: Mapping[tuple[str, int], float]) -> int:
        """Two parameters may be the same elements, as in x @ x.T."""
        totals: Counter[Any] = Counter()
        for (kind, position), nbytes in accessed.items():
            view = self.launch.arguments[position]
            assert isinstance(view, View)
            totals[kind, view.source, view.offset, _footprint(view)] += nbytes  # type: ignore[assignment]
        return sum(min(nbytes, key[-1]) for key, nbytes in totals.items())


def _footprint(view: View) -> int:
    moving = math.prod(size for size, stride in zip(view.shape, view.strides, strict=True) if stride)
    return min(moving, view.span + 1, view.size) * view.dtype.itemsize


def _densest(kernel: Kernel) -> int:
    """The most FLOPs of one instruction."""
    return max(map(counting.flops_of, kernel.body.walk()), default=0)


def _alarms(step: Sequence[Launch]) -> set[Any]:
    """The words by which a step's kernels call on a slower and safer schedule, which waits behind them."""
    words = set()
    for launch in step:
        written = {
            i for each in launch.kernel.body.walk() for kind, i in counting.accesses(launch.kernel, each) if kind == "w"
        }
        views = (launch.arguments[i] for i in written)
        words |= {x.source for x in views if isinstance(x, View) and x.size == 1 and x.dtype is int32}
    return words


def _shared_out(step: Sequence[Launch], flops: int, nbytes: int | None) -> list[Work]:
    """The FLOPs of a step's definition go to its main kernel. The others repack, or add up partial results.

    Where no kernel does that much, as with Winograd's or Fourier's transforms, each gets what it does itself.
    """
    computing = [_densest(launch.kernel) > 0 for launch in step]
    if sum(computing) < 2:
        return [Work(launch, flops * computes, nbytes) for launch, computes in zip(step, computing, strict=True)]
    alarms, done, unsure, waiting = _alarms(step), [0] * len(step), [], set()
    for i, launch in enumerate(step):
        if computing[i]:
            zeroed = [j for j, x in enumerate(launch.arguments) if isinstance(x, View) and x.source in alarms]
            amounts, bounds, _ = counting.count(launch, {}, zeroed)
            done[i] = amounts[counting.FLOPS]
            if bounds[counting.FLOPS] == "at least":
                unsure.append(i)
            elif zeroed and not done[i]:
                waiting.add(i)
    name = step[done.index(max(done))].kernel.name  # It may be launched for each phase of a stride.
    main = [n * (launch.kernel.name == name) for launch, n in zip(step, done, strict=True)]
    if sum(main) >= max(flops, 1):
        ends = [flops * so_far // sum(main) for so_far in itertools.accumulate(main, initial=0)]
        done = [end - start for start, end in itertools.pairwise(ends)]
    elif unsure and 2 * sum(done) < flops:
        done = [flops * (i == max(unsure, key=lambda j: _densest(step[j].kernel))) for i in range(len(step))]
    # The IR says what is certain of a kernel that waits for an alarm: next to nothing.
    return [Work(launch, None if i in waiting else done[i], nbytes) for i, launch in enumerate(step)]


def describe(launches: Sequence[Launch]) -> Iterator[Work]:
    for origin, group in itertools.groupby(launches, lambda launch: launch.origin):
        if origin is None or origin.flops is None:
            yield from (Work(launch, None, None) for launch in group)
        else:
            yield from _shared_out(list(group), origin.flops, origin.nbytes)
