"""Buffers, and the pool that keeps freed ones for the next request of the same size class."""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from pentad.errors import OutOfMemoryError


class Buffer:
    """Memory on a device. It goes back to its pool when the last reference to it is dropped.

    A buffer without a pool is borrowed from `owner`, which may change it unseen.
    """

    __slots__ = ("address", "give_back", "nbytes", "owner", "pool")

    def __init__(
        self, address: int, nbytes: int, owner: Any, pool: Pool | None = None, give_back: Callable[[], Any] = tuple
    ) -> None:
        self.address = address
        self.nbytes = nbytes
        self.owner = owner
        self.pool = pool
        self.give_back = give_back

    # Python drops an exception that is raised in a finaliser. Were this one written in Python, a loop of small ops
    # would lose one Ctrl-C in twelve.
    __del__ = property(operator.attrgetter("give_back"))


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
        self._owners: dict[int, tuple[Any, Callable[[], None]]] = {}  # Each with what gives its block back.
        # Lists append and pop atomically. A lock would deadlock when a finaliser runs inside `allocate`.
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        # Small blocks wait here for the pool's next call, so that their buffers end without any Python.
        self._returned: list[tuple[int, int]] = []
        self._idle_bytes = self._allocated = self._peak = 0
        self.suits: Callable[[int], bool] | None = None  # With several queues: whether a block needs no wait.

    def allocate(self, nbytes: int) -> Buffer:
        size = size_class(nbytes)
        try:
            if self._returned:
                address, found = block = self._returned.pop()
                if found == size and not self.suits:  # As in most loops of small ops. No count changes.
                    return Buffer(address, size, None, self, self._owners[address][1])
                self._take_back_now(block)
            address = self._take_suitable(self._idle[size], self.suits) if self.suits else self._idle[size].pop()
            self._idle_bytes -= size
        except (IndexError, ValueError):
            address, owner = self._fresh(size)
            give_back = self._returned.append if size <= self._idle_limit >> 10 else self._take_back_now
            self._owners[address] = owner, functools.partial(give_back, (address, size))
        self._allocated += size
        if self._allocated > self._peak:
            self._peak = self._allocated
        return Buffer(address, size, None, self, self._owners[address][1])

    @staticmethod
    def _take_suitable(idle: list[int], suits: Callable[[int], bool]) -> int:
        """The newest block is likely to be this queue's, and the oldest to be done. Failing those, a few more."""
        for address in [*idle[-1:], *idle[:1], *idle[-2:-16:-1]]:
            if suits(address):
                idle.remove(address)  # It raises if another thread was quicker.
                return address
        raise IndexError

    def stats(self) -> MemoryStats:
        self._take_back()
        return MemoryStats(self._allocated, self._peak, self._allocated + self._idle_bytes)

    def reset_peak(self) -> None:
        self._take_back()
        self._peak = self._allocated

    def _take_back_now(self, block: tuple[int, int]) -> None:
        self._returned.append(block)
        self._take_back()

    def _take_back(self) -> None:
        while self._returned:
            try:
                address, size = self._returned.pop()
            except IndexError:  # Another thread was quicker.
                return
            self._allocated -= size
            if self._idle_bytes + size > self._idle_limit:
                self._free_idle()
            if size <= self._idle_limit:
                self._idle[size].append(address)
                self._idle_bytes += size
            else:
                del self._owners[address]

    def release(self) -> None:
        """Frees every block that no buffer has."""
        self._take_back()
        self._free_idle()

    def _free_idle(self) -> None:
        self._idle_bytes = 0
        for addresses in list(self._idle.values()):
            with contextlib.suppress(IndexError):
                while True:
                    del self._owners[addresses.pop()]

    def _collect(self) -> None:
        """Python's collector counts objects, and does not know that a dead cycle may hold gigabytes."""
        gc.collect()
        self.release()

    def _fresh(self, size: int) -> tuple[int, Any]:
        if size < 1 << 60:
            for make_room in (self.release, self._collect, lambda: None):
                try:
                    return self._reserve(size)
                except MemoryError:
                    make_room()
        raise OutOfMemoryError(f"{self._device} has no room for another {size / 2**30:,.2f} GiB.")
