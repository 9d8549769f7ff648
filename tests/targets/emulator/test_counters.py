"""The counts of one warp's accesses and branches, against those that CUDA's programming guide gives."""

import math

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl


@pl.thread_kernel
def read_global(x, out, step, start):
    value = x[start + step * pl.thread_idx.x]
    out[pl.thread_idx.x] = value


@pytest.mark.parametrize(
    ("step", "start", "sectors", "wasted"), [(1, 0, 4, 0), (1, 1, 5, 1), (2, 0, 8, 4), (8, 0, 32, 28), (0, 0, 1, 0)]
)
def test_sectors(step, start, sectors, wasted):
    with pl.emulate():
        x, out = pt.ones(1024), pt.ones(32)
        with pl.emulate() as counts:
            read_global[1, 32](x, out, step, start)
    load, store = (counts.lines[line] for line in sorted(counts.lines))
    assert (load.global_accesses, load.sectors, load.wasted_sectors) == (1, sectors, wasted)
    assert (store.sectors, store.wasted_sectors) == (4, 0)
    assert "value = x[start" in str(counts)


@pl.thread_kernel
def read_shared(out, step):
    staged = pl.shared((2048,), out.dtype)
    for i in range(pl.thread_idx.x, 2048, 32):
        staged[i] = i
    pl.sync_threads()
    out[pl.thread_idx.x] = staged[step * pl.thread_idx.x]


@pytest.mark.parametrize("step", [0, 1, 2, 3, 8, 32, 33])
def test_a_stride_conflicts_as_often_as_it_shares_a_factor_with_32(step):
    with pl.emulate() as counts:
        read_shared[1, 32](np.zeros(32, np.float32), step)
    assert counts.total.bank_conflicts == (math.gcd(step, 32) - 1 if step else 0)
    assert counts.total.shared_accesses == 65


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64])
def test_neighbours_of_any_width_do_not_conflict(dtype):
    with pl.emulate() as counts:
        read_shared[1, 32](np.zeros(32, dtype), 1)
    assert counts.total.bank_conflicts == 0


@pl.thread_kernel
def branch(out, limit):
    if pl.thread_idx.x < limit:
        out[pl.thread_idx.x] = 1


@pytest.mark.parametrize(("limit", "divergent"), [(64, 0), (65, 1), (0, 0)])
def test_only_a_warp_that_disagrees_diverges(limit, divergent):
    with pl.emulate() as counts:
        branch[1, 128](np.zeros(128), limit)
    assert (counts.total.branches, counts.total.divergent_branches) == (4, divergent)


def test_nothing_is_counted_outside_the_block():
    with pl.emulate() as counts:
        assert pt.device() == "emulator"
    branch[1, 32](pt.zeros(32, device="emulator"), 5)
    assert not counts.lines and counts.total.branches == 0
