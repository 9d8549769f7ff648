"""Finds two cores that use the same bytes of SRAM, one of them to write, with no barrier between them.

The cores are simulated one after another, so such a program would get one of its possible results without a word.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pentad.ir.program import Location
from pentad.targets.dlp.memory import Fault, Region


class Races:
    """Each core counts its barriers, and a barrier tells its cores what the others know of those counts."""

    def __init__(self, cores: int, sram_bytes: int) -> None:
        self._known = np.eye(cores, dtype=np.int32)  # Row i: how far core i knows each core to have come.
        self._sram_bytes = sram_bytes
        self._last: dict[int, Any] = {}  # By cluster: each byte's last write and last read, by their numbers.
        self._numbers: dict[tuple[int, int, Location | None], int] = {(0, 0, None): 0}  # Core, count and line.
        self._accesses = np.zeros((64, 2), np.int32)  # The first two of those, by number.

    def meet(self, cores: Sequence[int]) -> None:
        self._known[cores] = self._known[cores].max(axis=0)
        self._known[cores, cores] += 1

    def access(self, core: int, cluster: int, region: Region, writes: bool, line: Location | None) -> None:
        if cluster not in self._last:
            self._last[cluster] = np.zeros((2, self._sram_bytes), np.int32)
        itemsize = region.nbytes // int(np.prod(region.counts))
        shape, strides = (*region.counts, itemsize), tuple(4 * stride for stride in (*region.strides, 1))
        written, read = (np.ndarray(shape, np.int32, x, 4 * region.address, strides) for x in self._last[cluster])
        for earlier, verb in [(written, "writes"), *[(read, "reads")] * writes]:
            others, counts = self._accesses[numbers := np.unique(earlier)].T
            if (unordered := numbers[counts > self._known[core, others]]).size:
                other, _, there = list(self._numbers)[unordered[0]]
                raise Fault(
                    f"data race in SRAM: it {'writes' if writes else 'reads'} bytes that core {other} {verb} at "
                    f"`{there}`. Put a barrier between them"
                )
        key = core, int(self._known[core, core]), line
        if (number := self._numbers.setdefault(key, len(self._numbers))) == len(self._accesses):
            self._accesses = np.concatenate([self._accesses] * 2)
        self._accesses[number] = key[:2]
        (written if writes else read)[...] = number
