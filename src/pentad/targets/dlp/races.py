"""Finds two cores that use the same bytes of SRAM, one of them to write, with no barrier between them.

The cores are simulated one after another, so such a program would get one of its possible results without a word.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pentad.ir.program import Location
from pentad.targets.dlp.memory import Fault, Region


class _Access(NamedTuple):
    core: int
    barriers: int  # That core's count of them.
    line: Location | None


class Races:
    """Each core counts its barriers, and a barrier tells its cores what the others know of those counts."""

    def __init__(self, cores: int, sram_bytes: int) -> None:
        self._known = np.eye(cores, dtype=np.int32)  # Row i: how far core i knows each core to have come.
        self._sram_bytes = sram_bytes
        self._last: dict[int, Any] = {}  # By cluster: each byte's last write and last reads, by their group's number.
        self._groups: list[tuple[_Access, ...]] = [()]
        self._numbers: dict[tuple[_Access, ...], int] = {(): 0}

    def meet(self, cores: Sequence[int]) -> None:
        self._known[cores] = self._known[cores].max(axis=0)
        self._known[cores, cores] += 1

    def _unordered(self, core: int, group: int) -> list[_Access]:
        return [each for each in self._groups[group] if each.barriers > self._known[core, each.core]]

    def _number(self, *group: _Access) -> int:
        if group not in self._numbers:
            self._numbers[group] = len(self._groups)
            self._groups.append(group)
        return self._numbers[group]

    def access(self, core: int, cluster: int, region: Region, writes: bool, line: Location | None) -> None:
        if cluster not in self._last:
            self._last[cluster] = np.zeros((2, self._sram_bytes), np.int32)
        itemsize = region.nbytes // int(np.prod(region.counts))
        shape = (*region.counts, itemsize)
        strides = tuple(4 * stride for stride in (*region.strides, 1))
        written, read = (np.ndarray(shape, np.int32, x, 4 * region.address, strides) for x in self._last[cluster])
        readers = np.unique(read)
        own = _Access(core, int(self._known[core, core]), line)
        for groups, verb in [(np.unique(written), "writes"), *[(readers, "reads")] * writes]:
            if other := next((each for group in groups for each in self._unordered(core, group)), None):
                raise Fault(
                    f"data race in SRAM: it {'writes' if writes else 'reads'} bytes that core {other.core} {verb} at "
                    f"`{other.line}`. Put a barrier between them"
                )
        if writes:
            written[...] = self._number(own)
        else:  # A read stands in only for those that came before it. A later write may still race with the others.
            joined = np.array([self._number(*self._unordered(core, group), own) for group in readers])
            read[...] = joined[np.searchsorted(readers, read)]
