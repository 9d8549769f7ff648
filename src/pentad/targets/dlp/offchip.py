"""What lies beyond the clusters' buses: the TLBs, the last-level cache and the DRAM controllers."""

import functools
import math
from bisect import bisect_right

import numpy as np

from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.figures import Figures
from pentad.targets.dlp.memory import BLOCK_BITS, OFFSET, Data
from pentad.targets.dlp.trace import Footprint


class Channel:
    """A wire that transfers share. The one that was issued first takes its cycles first, and others fill the gaps."""

    def __init__(self, bytes_per_cycle: float) -> None:
        self._rate = bytes_per_cycle
        self._starts: list[int] = []  # Of the stretches in which it is busy.
        self._ends: list[int] = []

    def carry(self, start: int, nbytes: int) -> int:
        """The cycle at which the last byte has passed."""
        if not nbytes:
            return start
        starts = self._starts
        ends = self._ends
        left = math.ceil(nbytes / self._rate)
        now = start
        first = last = bisect_right(ends, start - 1)
        while last < len(starts) and starts[last] <= now + left:
            if (gap := starts[last] - now) == left:
                break
            left, start, now = left - max(gap, 0), min(start, starts[last]), ends[last]
            last += 1
        starts[first:last], ends[first:last] = [start], [now + left]
        return now + left


class _Oldest:
    """A fully associative cache that replaces its oldest entry: it holds the last `capacity` that it was given."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._clock = capacity
        self._filled: dict[int, Data] = {}  # For each buffer, when each of its entries came in.

    def misses(self, block: int, entries: Data) -> Data:
        """Those of the sorted `entries` that it lacked."""
        if not self._capacity:
            return entries
        filled = self._filled.get(block, entries[:0])
        if len(filled) <= entries[-1]:
            filled = self._filled[block] = np.concatenate(
                [filled, np.zeros(2 * entries[-1] + 1 - len(filled), np.int64)]
            )
        missing = entries[filled[entries] <= self._clock - self._capacity]
        if count := len(missing):
            filled[missing] = np.arange(self._clock + 1, self._clock + 1 + count)
            self._clock += count
        return missing


def _distinct(numbers: Data) -> Data:
    """Of numbers that are sorted."""
    return numbers[np.concatenate([[True], numbers[1:] != numbers[:-1]])]


@functools.lru_cache(4096)
def _lines_of_window(start: int, itemsize: int, counts: tuple[int, ...], strides: tuple[int, ...], line: int) -> Data:
    run, starts = itemsize, np.array([start])
    for stride, count in sorted(zip(strides, counts, strict=True), key=lambda axis: abs(axis[0])):
        starts, stride = starts + min(stride, 0) * (count - 1), abs(stride)
        if len(starts) == 1 and stride <= max(run, line):  # No whole line fits into a gap.
            run += stride * (count - 1)
        else:
            starts = np.add.outer(np.arange(count) * stride, starts).reshape(-1)
    firsts, lasts = starts // line, (starts + run - 1) // line
    lines = np.minimum(firsts[:, None] + np.arange((lasts - firsts).max() + 1), lasts[:, None])
    return _distinct(np.sort(lines, axis=None, kind="stable"))


def _lines(footprint: Footprint, line: int) -> Data:
    """The numbers of the lines that it touches in its buffer, in order."""
    address, itemsize, counts, strides, offsets = footprint
    first, start = divmod(address & OFFSET, line)
    if offsets is not None:
        return np.unique((start + offsets) // line) + first
    return _lines_of_window(start, itemsize, counts, strides, line) + first


class OffChip:
    """The TLBs and the cache keep their entries from one launch to the next."""

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._cache = _Oldest(chip.cache.bytes // chip.dram.burst_bytes)
        self._tlbs = [_Oldest(chip.mmu.tlb_entries) for _ in range(chip.clusters)]

    def start_launch(self, figures: Figures) -> None:
        chip, self._figures = self._chip, figures
        self._port = Channel(chip.cache.bytes_per_cycle)
        self._controllers = [Channel(chip.dram.bytes_per_cycle) for _ in range(chip.dram.controllers)]

    def access(self, cluster: int, start: int, footprint: Footprint, writes: bool) -> tuple[int, int]:
        """When the last byte has passed the narrowest place, and the latency that comes on top."""
        chip = self._chip
        figures = self._figures
        block = footprint.address >> BLOCK_BITS
        line = chip.dram.burst_bytes
        lines = far = _lines(footprint, line)
        if chip.mmu.walk_cycles:
            pages = _distinct(lines // (chip.mmu.page_bytes // line))
            walks = len(self._tlbs[cluster].misses(block, pages))
            figures.tlb["misses"] += walks
            figures.tlb["hits"] += len(pages) - walks
            start += walks * chip.mmu.walk_cycles
        end, latency = start, chip.dram.latency
        if chip.cache.bytes:
            missing = self._cache.misses(block, lines)
            end = self._port.carry(start, len(lines) * line)
            if not writes:
                far, latency = missing, chip.cache.latency + (latency if len(missing) else 0)
                figures.cache["misses"] += len(missing)
                figures.cache["hits"] += len(lines) - len(missing)
                figures.read["cache"] += len(lines) * line
            figures.written["cache"] += len(far) * line
        (figures.written if writes else figures.read)["dram"] += len(far) * line
        if len(far):
            shares = [len(far)]
            if (count := len(self._controllers)) > 1:
                # The higher digits shift the order, or a column of a matrix could lie behind one controller.
                blocks = far // (chip.dram.interleave_bytes // line)
                shares = np.bincount((blocks + blocks // count + blocks // count**2) % count).tolist()
            for controller, share in zip(self._controllers, shares, strict=False):
                end = max(end, controller.carry(start, share * line))
        return end, latency
