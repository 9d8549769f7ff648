"""Buffers, and the pool that keeps freed ones for the next request of the same size class."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from pentad.errors import OutOfMemoryError


class Buffer:
    """Memory on a device. It goes back to its pool when the last reference to it is dropped.

    A buffer without a pool is borrowed from `owner`, which may change it unseen.
    """

    __slots__ = ("address", "nbytes", "owner", "pool")

    def __init__(self, address: int, nbytes: int, owner: Any, pool: Pool | None = None) -> None:
        self.address, self.nbytes, self.owner, self.pool = address, nbytes, owner, pool

    def __del__(self) -> None:
        if self.pool is not None:
            self.pool.take_back(self)


class MemoryStats(NamedTuple):
    """In bytes, with each buffer rounded up to its size class."""

    allocated: int
    peak: int  # The most that has been allocated at once.
    reserved: int  # Allocated, or idle in the pool.


@functools.lru_cache(4096)
def size_class(nbytes: int) -> int:
    """Rounds up to one of eight sizes between neighbouring powers of two, so at most an eighth is wasted."""
    step = max(256, 1 << max(nbytes.bit_length() - 4, 0))
    return max(step, -(-nbytes // step) * step)


class Pool:
    """Reuses blocks, because fresh memory costs page faults on a CPU and a wait for the queue on a GPU.

    A block is handed out again while earlier launches may still use it: its next user comes later in the same
    queue, or `order` makes it wait. `reserve` returns an address and an owner whose destruction frees the block once
    the device is done with it, or raises `MemoryError`.
    """

    def __init__(self, device: str, reserve: Callable[[int], tuple[int, Any]], idle_limit: int) -> None:
        self._device, self._reserve, self._idle_limit = device, reserve, idle_limit
        # The pool holds every block's owner. Held by its buffer alone, an owner would be finalised along with a
        # buffer that dies in a reference cycle, and the block would come back freed.
        self._owners: dict[int, Any] = {}
        # Lists append and pop atomically. A lock would deadlock when a finaliser runs inside `allocate`.
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._idle_bytes = self._allocated = self._peak = 0
        self.suits: Callable[[int], bool] | None = None  # With several queues: whether a block needs no wait.

    def allocate(self, nbytes: int) -> Buffer:
        size = size_class(nbytes)
        try:
            address = self._take_suitable(self._idle[size], self.suits) if self.suits else self._idle[size].pop()
            self._idle_bytes -= size
        except (IndexError, ValueError):
            address, self._owners[address] = self._fresh(size)
        self._allocated += size
        if self._allocated > self._peak:
            self._peak = self._allocated
        return Buffer(address, size, None, self)

    @staticmethod
    def _take_suitable(idle: list[int], suits: Callable[[int], bool]) -> int:
        """The newest block is likely to be this queue's, and the oldest to be done. Failing those, a few more."""
        for address in [*idle[-1:], *idle[:1], *idle[-2:-16:-1]]:
            if suits(address):
                idle.remove(address)  # It raises if another thread was quicker.
                return address
        raise IndexError

    def stats(self) -> MemoryStats:
        return MemoryStats(self._allocated, self._peak, self._allocated + self._idle_bytes)

    def reset_peak(self) -> None:
        self._peak = self._allocated

    def take_back(self, buffer: Buffer) -> None:
        self._allocated -= buffer.nbytes
        if self._idle_bytes + buffer.nbytes > self._idle_limit:
            self.release()
        if buffer.nbytes <= self._idle_limit:
            self._idle[buffer.nbytes].append(buffer.address)
            self._idle_bytes += buffer.nbytes
        else:
            del self._owners[buffer.address]

    def release(self) -> None:
        """Frees every idle block."""
        self._idle_bytes = 0
        for addresses in list(self._idle.values()):
            with contextlib.suppress(IndexError):
                while True:
                    del self._owners[addresses.pop()]

    def _fresh(self, size: int) -> tuple[int, Any]:
        if size < 1 << 60:
            for _ in range(2):
                try:
                    return self._reserve(size)
                except MemoryError:
                    self.release()
        raise OutOfMemoryError(f"{self._device} has no room for another {size / 2**30:,.2f} GiB.")
