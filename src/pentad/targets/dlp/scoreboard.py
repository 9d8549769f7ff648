"""Finds which earlier instructions an instruction must wait for, from the bytes that they read and write.

The hardware does this for each core, so a program orders nothing itself: a copy into one buffer simply runs while the
matrix unit reads another.
"""

from bisect import bisect_left, bisect_right
from collections import deque


class Scoreboard:
    """A scratchpad as ranges of bytes, each with its last writer and, for each unit, its last reader since."""

    def __init__(self) -> None:
        self._starts = [0]
        self._writers = [-1]
        self._readers: list[dict[int, int]] = [{}]

    def _ranges(self, low: int, high: int) -> tuple[int, int]:
        """Cuts the ranges at both addresses, and gives the first between them and the first beyond."""
        starts = self._starts
        first = bisect_right(starts, low) - 1
        if starts[first] != low:
            self._cut(first := first + 1, low)
        last = bisect_left(starts, high, first)
        if last == len(starts) or starts[last] != high:
            self._cut(last, high)
        return first, last

    def _cut(self, place: int, address: int) -> None:
        self._starts.insert(place, address)
        self._writers.insert(place, self._writers[place - 1])
        self._readers.insert(place, self._readers[place - 1].copy())

    def read(self, low: int, high: int, unit: int, event: int, after: list[int]) -> None:
        first, last = self._ranges(low, high)
        after += self._writers[first:last]
        for readers in self._readers[first:last]:
            readers[unit] = event

    def write(self, low: int, high: int, event: int, after: list[int]) -> None:
        first, last = self._ranges(low, high)
        after += self._writers[first:last]
        for readers in self._readers[first:last]:
            after += readers.values()
        self._starts[first:last] = [low]
        self._writers[first:last] = [event]
        self._readers[first:last] = [{}]


class WriteBuffer:
    """The same for DRAM, where a read waits for the core's latest writes to its range."""

    def __init__(self) -> None:
        self._writes: deque[tuple[int, int, int]] = deque(maxlen=16)

    def read(self, low: int, high: int, unit: int, event: int, after: list[int]) -> None:
        after += [writer for start, end, writer in self._writes if start < high and low < end]

    def write(self, low: int, high: int, event: int, after: list[int]) -> None:
        self._writes.append((low, high, event))
