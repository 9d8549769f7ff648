"""Each planted bug is reported, with its lines and its threads. Each kernel takes two arrays of 100 floats."""

import contextlib

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from support.planted import assert_reported

BUGS = {}
ALL = 0xFFFFFFFF


def bug(message, grid=1, block=64):
    def plant(function):
        kernel = pl.thread_kernel(function) if block else pl.kernel(function)
        BUGS[function.__name__] = kernel, (grid, block) if block else grid, message

    return plant


# Out of bounds


@bug(r"out of bounds: thread 36 of block 1 uses index \[100\] of `x`", grid=2)
def no_guard(x, out):
    i = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    value = x[i]  # <-
    if i < out.shape[0]:
        out[i] = value


@bug(r"out of bounds: thread 100 uses index \[100\] of `out`", block=128)
def guard_off_by_one(x, out):
    if pl.thread_idx.x <= out.shape[0]:
        out[pl.thread_idx.x] = 1  # <-


@bug(r"out of bounds: thread 0 uses index \[-1\] of `x`")
def stencil_before_the_start(x, out):
    out[pl.thread_idx.x] = x[pl.thread_idx.x - 1]  # <-


@bug(r"out of bounds: thread 32 uses index \[32\] of `staged`")
def shared_array_too_small(x, out):
    staged = pl.shared((32,), pl.float32)
    staged[pl.thread_idx.x] = 1  # <-


@bug(r"out of bounds: thread \(8, 0\) uses index \[0, 8\] of `tile`, whose shape is \(16, 8\)", block=(16, 4))
def column_runs_into_the_next_row(x, out):
    tile = pl.shared((16, 8), pl.float32)
    tile[pl.thread_idx.y, pl.thread_idx.x] = 1  # <-


@bug(r"out of bounds: thread 4 uses index \[4\] of `own`")
def local_array_too_small(x, out):
    own = pl.local((4,), pl.float32)
    own[pl.thread_idx.x % 5] = 1  # <-


@bug(r"out of bounds: thread 25 ")
def vector_past_the_end(x, out):
    four = pl.load_vector(x, 4 * pl.thread_idx.x, 4)  # <-
    out[pl.thread_idx.x] = sum(four)


@bug(r"out of bounds: thread 50 uses index \[100\] of `out`")
def atomic_past_the_end(x, out):
    pl.atomic_add(out, 2 * pl.thread_idx.x, 1.0)  # <-


# Races within a block


@bug(r"data race on `staged\[63\]`: thread 0 reads it while thread 63 writes it")
def read_without_a_barrier(x, out):
    staged, t = pl.shared((64,), pl.float32), pl.thread_idx.x
    staged[t] = x[t]  # <-
    out[t] = staged[63 - t]  # <-


@bug(r"data race on `staged\[\d+\]`: thread \d+ writes it while thread \d+ reads it")
def refill_without_a_barrier(x, out):
    staged, t = pl.shared((64,), pl.float32), pl.thread_idx.x
    for i in range(x.shape[0] // 50):
        staged[t] = x[t + i]  # <-
        pl.sync_threads()
        out[t] += staged[63 - t]  # <-


@bug(r"data race on `partial\[\d+\]`: thread \d+ reads it while thread \d+ writes it")
def warp_taken_to_be_in_lockstep(x, out):
    partial, t = pl.shared((64,), pl.float32), pl.thread_idx.x
    partial[t] = x[t]
    pl.sync_threads()
    for half in (32, 16, 8):
        if t < half:
            partial[t] += partial[t + half]  # <-


@bug(r"data race on `staged\[\d+\]`: thread \d+ reads it while thread \d+ writes it")
def warp_barrier_for_a_block(x, out):
    staged, t = pl.shared((64,), pl.float32), pl.thread_idx.x
    staged[t] = x[t]  # <-
    pl.sync_warp()
    out[t] = staged[t ^ 32]  # <-


@bug(r"data race on `out\[0\]`: thread \d+ writes it while thread \d+ (reads|writes) it")
def sum_without_an_atomic(x, out):
    out[0] += x[pl.thread_idx.x]  # <-


@bug(r"data race on `out\[0\]`: thread \d writes it while thread \d writes it")
def two_writers(x, out):
    out[pl.thread_idx.x // 2] = x[pl.thread_idx.x]  # <-


@bug(r"data race on `x\[1\]`: thread 1 writes it while thread 0 reads it")
def shift_in_place(x, out):
    value = x[pl.thread_idx.x + 1]  # <-
    x[pl.thread_idx.x] = value  # <-


@bug(r"data race on `count\[0\]`: thread \d+ updates it while thread 0 writes it")
def atomic_before_its_start_value(x, out):
    count = pl.shared((1,), pl.int32)
    if pl.thread_idx.x == 0:
        count[0] = 0  # <-
    pl.atomic_add(count, 0, 1)  # <-


# Races between blocks


@bug(
    r"data race on `out\[\d+\]`: thread 0 of block \d writes it while thread 0 of block \d writes it", grid=2, block=32
)
def block_index_forgotten(x, out):
    out[pl.thread_idx.x] = x[pl.block_idx.x * 32 + pl.thread_idx.x]  # <-


@bug(r"data race on `x\[32\]`: thread 0 of block 0 reads it while thread 0 of block 1 writes it", grid=2, block=32)
def barrier_taken_to_span_the_grid(x, out):
    i = pl.block_idx.x * 32 + pl.thread_idx.x
    x[i] = 2 * x[i]  # <-
    pl.sync_threads()
    out[i] = x[(i + 32) % 64]  # <-


@bug(r"data race on `x\[0\]`: thread 0 of block 1 reads it while thread 0 of block 0 writes it", grid=2, block=1)
def flag_without_fences(x, out):
    if pl.block_idx.x == 0:
        x[0] = 5  # <-
        pl.atomic_exch(out, 0, 1.0)
    else:
        while pl.atomic_add(out, 0, 0.0) == 0:
            pass
        out[1] = x[0]  # <-


@bug(
    r"data race on `out\[0\]`: thread 0 of block 499 writes it while thread 0 of block 0 reads it", grid=500, block=256
)
def first_and_last_of_many_blocks(x, out):
    if pl.thread_idx.x == 0 and pl.block_idx.x == 0:
        x[0] = out[0]  # <-
    if pl.thread_idx.x == 0 and pl.block_idx.x == 499:
        out[0] = 3  # <-


# Memory that nothing has written


@bug(r"unwritten shared memory: thread 0 reads `staged\[63\]`")
def tail_left_unwritten(x, out):
    staged, t = pl.shared((64,), pl.float32), pl.thread_idx.x
    if t < 50:
        staged[t] = x[t]
    pl.sync_threads()
    out[t] = staged[63 - t]  # <-


@bug(r"unwritten shared memory: thread 0 updates `bins\[0\]`")
def histogram_never_cleared(x, out):
    bins = pl.shared((8,), pl.int32)
    pl.atomic_add(bins, pl.thread_idx.x % 8, 1)  # <-


@bug(r"unwritten shared memory: thread 0 of block 1 reads `staged\[0\]`", grid=2, block=32)
def shared_taken_to_span_blocks(x, out):
    staged = pl.shared((32,), pl.float32)
    if pl.block_idx.x == 0:
        staged[pl.thread_idx.x] = 1
    pl.sync_threads()
    out[pl.block_idx.x * 32 + pl.thread_idx.x] = staged[pl.thread_idx.x]  # <-


@bug(r"unwritten local memory: thread 1 reads `own\[1\]`")
def local_left_unwritten(x, out):
    own = pl.local((2,), pl.float32)
    own[0] = 1
    out[pl.thread_idx.x] = own[pl.thread_idx.x % 2]  # <-


# Barriers and waits


@bug(r"divergent barrier: threads 0 to 39 wait in sync_threads .* threads 40 to 63 have finished")
def barrier_under_a_guard(x, out):
    if pl.thread_idx.x < 40:
        pl.sync_threads()  # <-


@bug(r"divergent barrier: threads 0 to 31 wait .* threads 32 to 63 wait")
def a_barrier_in_each_arm(x, out):
    if pl.thread_idx.x < 32:
        pl.sync_threads()  # <-
    else:
        pl.sync_threads()  # <-


@bug(r"divergent barrier: threads 0 to 35 wait .* threads 36 to 63 have finished")
def barrier_in_a_ragged_loop(x, out):
    for i in range(pl.thread_idx.x, x.shape[0], 64):
        out[i] = x[i]
        pl.sync_threads()  # <-


@bug(r"divergent barrier in block 1: threads 0 to 35 wait", grid=2)
def return_before_a_barrier(x, out):
    if pl.block_idx.x * 64 + pl.thread_idx.x >= x.shape[0]:
        return
    pl.sync_threads()  # <-


@bug(r"divergent warp: threads 0 to 15 wait in shuffle .* threads 16 to 63 wait in sync_threads")
def shuffle_by_half_a_warp(x, out):
    if pl.thread_idx.x < 16:
        out[pl.thread_idx.x] = pl.shfl_xor_sync(ALL, x[pl.thread_idx.x], 1)  # <-
    pl.sync_threads()  # <-


@bug(r"bad mask of lanes: thread 16 is lane 16")
def mask_leaves_out_its_caller(x, out):
    out[pl.thread_idx.x] = pl.shfl_xor_sync(0xFFFF, x[pl.thread_idx.x], 1)  # <-


@bug(r"deadlock: threads 1 to 63 loop for ever")
def lock_never_released(x, out):
    while pl.atomic_exch(out, 0, 1.0) != 0:  # <-
        pass


@bug(r"deadlock in block 0: thread 0 loops for ever", grid=2, block=1)
def blocks_wait_for_each_other(x, out):
    while pl.atomic_add(out, 1 - pl.block_idx.x, 0.0) == 0:  # <-
        pass
    pl.atomic_exch(out, pl.block_idx.x, 1.0)


@bug(r"(?s)deadlock in block 0: .* more blocks can start only when these have finished", grid=300, block=1024)
def grid_barrier_with_too_many_blocks(x, out):
    if pl.thread_idx.x == 0:
        pl.atomic_add(out, 0, 1.0)
        while pl.atomic_add(out, 0, 0.0) < pl.grid_dim.x:  # <-
            pass


# Tile kernels


@bug(r"data race on `out\[16\]`: program \d writes it while program \d writes it", grid=2, block=None)
def tiles_overlap(x, out):
    pl.store(out, pl.program_id(0) * 16, pl.load(x, 0, (32,)))  # <-


@bug(r"data race on `x\[32\]`: program 1 writes it while program 0 reads it", grid=2, block=None)
def tiles_shift_in_place(x, out):
    values = pl.load(x, pl.program_id(0) * 32 + 1, (32,))  # <-
    pl.store(x, pl.program_id(0) * 32, values)  # <-


@bug(r"data race on `out\[0\]`: program \d writes it while program \d (reads|writes) it", grid=4, block=None)
def programs_sum_without_an_atomic(x, out):
    out[0] += pl.sum(pl.load(x, pl.program_id(0) * 25, (25,)))  # <-


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_reported_at_its_lines(rng, name):
    kernel, sizes, message = BUGS[name]
    x, out = pt.asarray(rng.random(100, np.float32), device="emulator"), pt.zeros(100, device="emulator")
    assert_reported(kernel, lambda: kernel[sizes](x, out), message)


@pl.thread_kernel
def copy(x, out):
    value = x[pl.thread_idx.x]  # <-
    out[pl.thread_idx.x] = value  # <-


def test_a_race_through_two_views_of_one_array_and_a_good_launch_after_it():
    x = np.arange(33, dtype=np.float32)
    with pl.emulate():
        assert_reported(copy, lambda: copy[1, 32](x[1:], x[:-1]), "data race")
        copy[1, 16](x[:16], x[16:32])
    np.testing.assert_array_equal(x[16:32], x[:16])


def test_kernels_with_the_same_instructions_each_show_their_own_line():
    @pl.thread_kernel
    def first(x):
        x[0] = pl.thread_idx.x  # <-

    @pl.thread_kernel
    def second(x):
        x[0] = pl.thread_idx.x  # <-

    for kernel in (first, second):
        assert_reported(kernel, lambda: kernel[1, 2](pt.zeros(1, device="emulator")), "data race")


@pl.thread_kernel
def last_block_adds_up(x, partial, count, out):
    if pl.thread_idx.x == 0:
        partial[pl.block_idx.x] = 2 * x[pl.block_idx.x]
        pl.thread_fence()
        if pl.atomic_add(count, 0, 1) == pl.grid_dim.x - 1:
            pl.thread_fence()
            for i in range(pl.grid_dim.x):
                out[0] += partial[i]


@pytest.mark.every_device
def test_data_that_is_handed_over_between_fences_is_no_race(device, rng):
    x, out = rng.integers(0, 100, 200, np.int32), pt.zeros(1, dtype=pt.int32)
    last_block_adds_up[200, 128](pt.asarray(x), pt.zeros(200, dtype=pt.int32), pt.zeros(1, dtype=pt.int32), out)
    assert int(out[0]) == 2 * x.sum()


@pl.thread_kernel
def one_thread_signals_for_its_block(partial, count, out, FENCES: pl.const):
    ticket, t = pl.shared((1,), pl.int32), pl.thread_idx.x
    partial[pl.block_idx.x, t] = t
    if FENCES[0]:
        pl.thread_fence()
    pl.sync_threads()
    if t == 0:
        ticket[0] = pl.atomic_add(count, 0, 1)
    pl.sync_threads()
    if ticket[0] == pl.grid_dim.x - 1:
        if FENCES[1]:
            pl.thread_fence()
        for i in range(pl.grid_dim.x):
            out[t] += partial[i, 63 - t]


@pytest.mark.parametrize("blocks", [5, 300])
@pytest.mark.parametrize("fences", [(True, True), (True, False), (False, True)], ids=str)
def test_a_barrier_may_stand_between_a_fence_and_its_atomic(blocks, fences):
    arrays = [np.zeros(shape, np.int32) for shape in ((blocks, 64), 1, 64)]
    with pl.emulate(), contextlib.nullcontext() if all(fences) else pytest.raises(pl.KernelError, match="data race"):
        one_thread_signals_for_its_block[blocks, 64](*arrays, fences)
        np.testing.assert_array_equal(arrays[2], blocks * np.arange(64)[::-1])


@pl.thread_kernel
def idioms(x, total, levels, level):
    value, old = x[pl.block_idx.x * 32 + pl.thread_idx.x], total[0]
    while True:
        guess = old
        old = pl.atomic_cas(total, 0, guess, guess + value)
        if old == guess:
            break
    levels[value] = level + 1


@pytest.mark.every_device
def test_a_first_guess_and_one_value_from_all_blocks_are_no_races(device, rng):
    x, total, levels = rng.integers(0, 3, 96, np.int32), pt.zeros(1, dtype=pt.int32), pt.zeros(4, dtype=pt.int32)
    idioms[3, 32](pt.asarray(x), total, levels, 6)
    assert (int(total[0]), levels.numpy().tolist()) == (x.sum(), [7, 7, 7, 0])
