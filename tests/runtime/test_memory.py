"""The pool reuses freed blocks and never a live one, and running out of memory loses nothing."""

import gc
import itertools
import weakref

import numpy as np
import pytest

from pentad.errors import OutOfMemoryError
from pentad.runtime.memory import Pool, size_class
from pentad.targets import get_device


class Block:
    def __init__(self, nbytes):
        self.nbytes = nbytes


class Memory:
    """A device's memory, whose blocks are free once nothing refers to them."""

    def __init__(self, capacity):
        self.capacity, self.blocks, self.addresses = capacity, weakref.WeakSet(), itertools.count(0, 1 << 30)

    def used(self):
        return sum(block.nbytes for block in self.blocks)

    def reserve(self, nbytes):
        if self.used() + nbytes > self.capacity:
            raise MemoryError
        self.blocks.add(block := Block(nbytes))
        return next(self.addresses), block


def test_a_size_class_wastes_at_most_an_eighth(rng):
    for nbytes in [0, 1, 256, 257, *map(int, 2 ** rng.uniform(0, 40, 1000))]:
        assert max(nbytes, 1) <= size_class(nbytes) <= nbytes + max(256, nbytes // 8)


def test_a_block_is_reused_only_once_it_is_free():
    pool = Pool("toy", Memory(1 << 20).reserve, idle_limit=1 << 20)
    first, second = pool.allocate(1000), pool.allocate(1000)
    freed = first.address
    assert freed != second.address
    del first
    assert pool.allocate(5000).address != freed
    assert pool.allocate(1001).address == freed


def test_a_buffer_that_dies_in_a_cycle_gives_back_a_live_block():
    memory = Memory(1 << 20)
    pool = Pool("toy", memory.reserve, idle_limit=1 << 20)
    cycle = [pool.allocate(1024)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert memory.used() == 1024
    assert pool.allocate(1024).address == 0


def test_idle_memory_stays_under_its_limit(rng):
    memory = Memory(1 << 30)
    pool = Pool("toy", memory.reserve, idle_limit=1 << 14)
    for nbytes in rng.integers(1, 1 << 15, 100).tolist():
        pool.allocate(nbytes)
        assert memory.used() <= 1 << 14


def test_idle_blocks_make_way_before_memory_runs_out():
    pool = Pool("toy", Memory(4096).reserve, idle_limit=4096)
    pool.allocate(2048)
    held = pool.allocate(3072)
    with pytest.raises(OutOfMemoryError, match="toy has no room"):
        pool.allocate(2048)
    assert pool.allocate(1024).address != held.address


@pytest.mark.parametrize("nbytes", [1 << 58, 1 << 70])
def test_a_device_goes_on_after_running_out(device, rng, nbytes):
    device, sent, received = get_device(device), rng.standard_normal(97), np.empty(97)
    with pytest.raises(OutOfMemoryError, match="GiB"):
        device.allocate(nbytes)
    buffer = device.allocate(sent.nbytes)
    device.queue.upload(buffer.address, sent)
    device.queue.download(received, buffer.address)
    assert buffer.address % 64 == 0
    np.testing.assert_array_equal(received, sent)
