"""Gives OpenCL's buffers, which have no addresses, made-up ones that the runtime can add offsets to."""

import itertools
import weakref
from dataclasses import dataclass

import pyopencl as cl

_SPACING = 1 << 48  # Far more than any buffer holds.


@dataclass(eq=False)
class _Block:
    buffer: cl.Buffer  # OpenCL frees it only after the work that uses it.


class AddressSpace:
    """Block n starts at n × `_SPACING`. No number is used twice."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._blocks: weakref.WeakValueDictionary[int, _Block] = weakref.WeakValueDictionary()

    def add(self, buffer: cl.Buffer) -> tuple[int, _Block]:
        """An address, which is good for as long as the second result lives."""
        number = next(self._numbers)
        block = self._blocks[number] = _Block(buffer)
        return number * _SPACING, block

    def find(self, address: int) -> tuple[cl.Buffer, int]:
        """The buffer, and the offset in bytes. That of an empty view may be negative."""
        number = (address + _SPACING // 2) // _SPACING
        return self._blocks[number].buffer, address - number * _SPACING
