"""Hands out places in one range of memory, ahead of time. It takes the smallest hole that fits."""

import bisect


class Arena:
    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []  # Their sizes and starts, in order.
        self._ends: dict[int, int] = {}  # A hole's end by its start.
        self._starts: dict[int, int] = {}  # And its start by its end.

    def take(self, size: int) -> int:
        smallest = bisect.bisect_left(self._holes, (size, 0))
        if smallest < len(self._holes):
            start = self._holes[smallest][1]
        else:  # The range grows, by less if it ends in a hole.
            start = self._starts.get(self.size, self.size)
        end = self._remove(start) if start in self._ends else start
        self.size = max(self.size, start + size)
        self.give_back(start + size, end - start - size)
        return start

    def give_back(self, start: int, size: int) -> None:
        if size <= 0:
            return
        end = self._remove(start + size) if start + size in self._ends else start + size
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._holes, (end - start, start))

    def _remove(self, start: int) -> int:
        """Forgets the hole that starts there, and returns its end."""
        end = self._ends.pop(start)
        del self._starts[end]
        del self._holes[bisect.bisect_left(self._holes, (end - start, start))]
        return end
