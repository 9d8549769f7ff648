"""The work of each launch of a schedule: what it computes, for which line, and its FLOPs and bytes.

Bytes are the least traffic with the device's memory that the launch could have: each element that it reads or
writes counts once, however often it comes back to it. Caches and shared memory are there to approach that.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pentad.ir.lazy import lazy
from pentad.ir.program import Kernel, Location
from pentad.profiler import counting
from pentad.runtime.launch import Launch
from pentad.runtime.view import View

_MOST_NAMED = 4  # Ops in a kernel's name.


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
        names = list(dict.fromkeys(self.ops))
        return "+".join(names[:_MOST_NAMED]) + "+..." * (len(names) > _MOST_NAMED)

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


def _computes(kernel: Kernel) -> bool:
    return any(map(counting.flops_of, kernel.body.walk()))


def describe(launches: Sequence[Launch]) -> Iterator[Work]:
    """An op's FLOPs go to the first of its launches that computes. The others repack, or add up partial results."""
    credited = set()
    for launch in launches:
        origin = launch.origin
        if origin is None or origin.flops is None:
            yield Work(launch, None, None)
        elif origin not in credited and _computes(launch.kernel):
            credited.add(origin)
            yield Work(launch, origin.flops, origin.nbytes)
        else:
            yield Work(launch, 0, origin.nbytes)
