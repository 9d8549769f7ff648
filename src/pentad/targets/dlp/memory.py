"""The bytes of a simulated chip, and windows onto them."""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Data: TypeAlias = np.ndarray[Any, Any]
BLOCK_BITS = 40  # A DRAM address is a buffer's number, and then so many bits of offset.
OFFSET = (1 << BLOCK_BITS) - 1


class Fault(Exception):
    """What an instruction did wrong. The launch adds which core and which line."""


class Dram:
    """Each buffer has its own range of addresses, so an access that strays from one is caught."""

    def __init__(self) -> None:
        self._blocks: weakref.WeakValueDictionary[int, Data] = weakref.WeakValueDictionary()
        self._numbers = itertools.count(1)

    def reserve(self, nbytes: int) -> tuple[int, Data]:
        """An address, and the array that keeps it valid."""
        if nbytes > OFFSET:
            raise MemoryError
        block = self._blocks[number := next(self._numbers)] = np.zeros(nbytes, np.uint8)
        return number << BLOCK_BITS, block

    def find(self, low: int, high: int) -> tuple[Data, int]:
        """The buffer that holds the addresses from `low` up to `high`, and the address of its first byte."""
        block, base = self._blocks.get(low >> BLOCK_BITS), low & ~OFFSET
        if block is None:
            raise Fault(f"no array lies at the address {low:#x} of DRAM")
        if high - base > len(block):
            raise Fault(f"it reaches byte {high - base:,} of a buffer in DRAM that has {len(block):,}")
        return block, base

    def bytes_at(self, address: int, count: int) -> Data:
        block, base = self.find(address, address + count)
        return block[address - base : address - base + count]


class Region(NamedTuple):
    """Elements at an address. `low` and `high` bound their bytes, of which there are `nbytes`."""

    space: str
    low: int
    high: int
    nbytes: int
    address: int
    counts: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes.


def dense(space: str, address: int, count: int, itemsize: int) -> Region:
    if count < 0:
        raise Fault(f"its count of elements is {count}")
    nbytes = count * itemsize
    return Region(space, address, address + nbytes, nbytes, address, (count,), (itemsize,))


def window(space: str, address: int, axes: Sequence[tuple[int, int, int, int]], itemsize: int) -> tuple[Region, Any]:
    """The part of a window that lies inside its array, and its slices of the whole window, or None if it is all."""
    counts, strides, slices, is_cut = [], [], [], False
    nbytes, below, above = itemsize, 0, itemsize
    for count, stride, start, extent in axes:
        if count < 0:
            raise Fault(f"an axis of its window has {count} elements")
        first = -start if start < 0 else 0
        last = max(first, extent - start) if start + count > extent else max(first, count)
        is_cut |= last - first != count
        slices.append(slice(first, last))
        counts.append(count := last - first)
        strides.append(stride := stride * itemsize)
        address += (start + first) * stride
        nbytes *= count
        if stride < 0:
            below += (count - 1) * stride
        else:
            above += (count - 1) * stride
    region = Region(space, address + below, address + above, nbytes, address, tuple(counts), tuple(strides))
    return region, tuple(slices) if is_cut else None
