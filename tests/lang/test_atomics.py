"""Atomics lose no update, at either level, and can build locks and hand data between blocks."""

import numpy as np
import pytest

from pentad import lang as pl
from support.kernels import launch

pytestmark = pytest.mark.every_device

UPDATES = {"add": np.add, "min": np.minimum, "max": np.maximum}
UPDATES |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@pl.thread_kernel
def update_by_threads(places, values, out, ATOMICS: pl.const):
    i = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    if i < places.shape[0]:
        for row, atomic in enumerate(ATOMICS):
            atomic(out, (row, places[i]), values[i], mask=i % 7 != 0)


@pl.kernel
def update_by_tiles(places, values, out, ATOMICS: pl.const):
    start = pl.program_id(0) * 50
    wanted = (start + pl.arange(0, 50)) % 7 != 0
    for row, atomic in enumerate(ATOMICS):
        atomic(out, (row, pl.load(places, start, (50,), fill=-1)), pl.load(values, start, (50,)), mask=wanted)


@pytest.mark.sampled(opencl=2)
@pytest.mark.parametrize("bound", [update_by_threads[7, 50], update_by_tiles[7]], ids=["threads", "tiles"])
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64])
def test_every_update_arrives(device, rng, bound, dtype):
    names = list(UPDATES)[: 3 if np.issubdtype(dtype, np.floating) else 6]
    places, values = rng.integers(0, 40, 333), rng.integers(-999, 999, 333).astype(dtype)
    wanted, kept = rng.integers(-99, 99, (len(names), 40)).astype(dtype), np.arange(333) % 7 != 0
    atomics = tuple(getattr(pl, f"atomic_{name}") for name in names)
    *_, out = launch(bound, device, places, values, wanted, ATOMICS=atomics)
    for row, name in zip(wanted, names, strict=True):
        UPDATES[name].at(row, places[kept], values[kept])
    np.testing.assert_array_equal(out, wanted)


@pl.kernel
def draw_tickets(counters, out):
    out[pl.program_id(0), 0] = pl.atomic_add(counters, 0, 1)
    pl.store(out, (pl.program_id(0), 1), 2 * pl.atomic_add(counters, pl.full((5,), 1, pl.int32), 1))


@pytest.mark.optimized
def test_a_program_gets_each_old_value_once(device):
    _, out = launch(draw_tickets[20], device, np.zeros(2, np.int32), np.zeros((20, 6), np.int32))
    assert sorted(out[:, 0]) == list(range(20))
    assert sorted(out[:, 1:].flat) == list(range(0, 200, 2))


@pl.thread_kernel
def histogram(x, out):
    counts = pl.shared((16,), pl.int32)
    if pl.thread_idx.x < 16:
        counts[pl.thread_idx.x] = 0
    pl.sync_threads()
    i = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    while i < x.shape[0]:
        pl.atomic_add(counts, x[i], 1)
        i += pl.grid_dim.x * pl.block_dim.x
    pl.sync_threads()
    if pl.thread_idx.x < 16:
        pl.atomic_add(out, pl.thread_idx.x, counts[pl.thread_idx.x])


@pytest.mark.optimized
def test_atomics_in_shared_memory(device, rng):
    x = rng.integers(0, 16, 1009)
    np.testing.assert_array_equal(launch(histogram[3, 64], device, x, np.zeros(16, np.int32))[1], np.bincount(x))


@pl.thread_kernel
def multiply_by_swapping(x, product):
    seen = pl.atomic_add(product, 0, 0)
    while True:
        old = pl.atomic_cas(product, 0, seen, seen * x[pl.block_idx.x, pl.thread_idx.x])
        if old == seen:
            break
        seen = old


@pytest.mark.optimized
def test_compare_and_swap_builds_any_update(device, rng):
    x = rng.integers(0, 1 << 20, (2, 12), np.int32) | 1
    assert launch(multiply_by_swapping[2, 12], device, x, np.ones(1, np.int32))[1] == np.prod(x, dtype=np.int32)


@pl.thread_kernel
def queue_under_a_lock(lock, length, order):
    me = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    while pl.atomic_cas(lock, 0, 0, 1) != 0:
        pass
    pl.thread_fence()
    place = length[0]
    length[0] = place + 1
    pl.thread_fence()
    pl.atomic_exch(lock, 0, 0)
    pl.sync_threads()
    order[place] = me


@pytest.mark.optimized
def test_the_threads_of_a_warp_can_share_a_lock(device):
    arrays = np.zeros(1, np.int32), np.zeros(1, np.int32), np.zeros(24, np.int32)
    _, length, order = launch(queue_under_a_lock[3, 8], device, *arrays)
    assert length == 24 and sorted(order) == list(range(24))


@pl.kernel
def sum_in_the_last_program(x, partial, done, out):
    pl.store(partial, (pl.program_id(0), 0), pl.sum(pl.load(x, (pl.program_id(0) * 8, 0), (8, 32)), 0))
    if pl.atomic_add(done, 0, 1) == pl.num_programs(0) - 1:
        pl.store(out, 0, pl.sum(pl.load(partial, (0, 0), (16, 32)), 0))


@pytest.mark.optimized
def test_a_programs_atomic_publishes_its_stores(device, rng):
    x = rng.integers(0, 99, (101, 32), np.int32)
    *_, out = launch(sum_in_the_last_program[13], device, x, 0 * x[:13], np.zeros(1, np.int32), 0 * x[0])
    np.testing.assert_array_equal(out, x.sum(0))


@pl.thread_kernel
def meet_across_the_grid(arrived):
    if pl.thread_idx.x == 0:
        pl.atomic_add(arrived, 0, 1)
        while pl.atomic_add(arrived, 0, 0) < pl.grid_dim.x:
            pass
    pl.sync_threads()


@pl.kernel
def meet_across_the_programs(arrived):
    seen = pl.atomic_add(arrived, 0, 1) + 1
    while seen < pl.num_programs(0):
        seen = pl.atomic_max(arrived, 0, 0)


@pytest.mark.parametrize("device", ["cpu", "opencl"], indirect=True)
def test_a_barrier_across_more_blocks_than_run_at_once_is_an_error(device, monkeypatch):
    monkeypatch.setattr(f"pentad.targets.{device}.codegen._LONGEST_WAIT", 1 << 13)
    for many, one in (
        (meet_across_the_grid[1500, 4], meet_across_the_grid[1, 4]),
        (meet_across_the_programs[1500], meet_across_the_programs[1]),
    ):
        with pytest.raises(pl.KernelError, match="Use two launches"):
            launch(many, device, np.zeros(1, np.int32))
        assert launch(one, device, np.zeros(1, np.int32)) == [1]
