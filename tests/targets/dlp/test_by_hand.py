"""Kernels that manage the scratchpads themselves, and what the compiler does for those that do not."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.errors import KernelError
from pentad.lang import accelerator
from support.comparing import normal
from support.dlp import timed


def on_chip(*arrays):
    return [pt.asarray(x, device="dlp") for x in arrays]


def test_each_step_of_the_tutorial_is_right_and_faster(capsys):
    rates = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "dlp_matmul.py"))["main"]()
    assert rates == sorted(set(rates)) and capsys.readouterr().out.count(" cycles ") == len(rates)


@pl.kernel
def pass_round(x, out, WAITS: pl.const):
    """Each cluster gathers its cores' rows, and sends them to the next."""
    own, theirs = accelerator.sram((4, 8), pl.float32), accelerator.sram((4, 8), pl.float32)
    core, cluster = accelerator.core_id(), accelerator.cluster_id()
    accelerator.copy_in(own[core], x, (pl.program_id(0), 0))
    if WAITS > 0:
        accelerator.sync_cluster()
    if core == 0:
        accelerator.copy_to_cluster((cluster + 1) % accelerator.num_clusters(), theirs, own)
    if WAITS > 1:
        accelerator.sync_chip()
    accelerator.copy_out(out, (pl.program_id(0), 0), theirs[core])


def test_clusters_pass_data_through_sram(rng):
    x, out = on_chip(data := normal(rng, (16, 8)), np.zeros((16, 8), np.float32))
    with timed("dlp-m") as figures:
        pass_round[16](x, out, WAITS=2)
    np.testing.assert_array_equal(out.numpy(), np.roll(data, 4, 0))
    assert figures[0].written["sram"] == 2 * data.nbytes and figures[0].stalls["barrier"] > 0


@pytest.mark.parametrize(
    ("chip", "programs", "waits", "message"),
    [
        ("dlp-m", 16, 0, r"data race in SRAM: it writes bytes that core 0 reads at `.*copy_to_cluster(.|\n)*copy_in"),
        ("dlp-m", 16, 1, "data race in SRAM"),
        (
            "dlp-m",
            14,
            2,
            r"Deadlock(.|\n)*Barrier 4 needs 4 cores, and only these have reached it: 12, 13\.\n.*sync_cl",
        ),
        ("dlp", 1, 2, r"pass_round needs 256 bytes of SRAM at once, and the chip has 0 \(`scratchpads.sram_bytes`\)"),
    ],
)
def test_a_race_a_deadlock_and_a_lack_of_room_are_named(chip, programs, waits, message):
    with timed(chip), pytest.raises(KernelError, match=message):
        pass_round[programs](*on_chip(*np.zeros((2, 16, 8), np.float32)), WAITS=waits)


@pl.kernel
def overwrite(x, writer, WAITS: pl.const):
    shared, core = accelerator.sram((8,), pl.float32), accelerator.core_id()
    accelerator.copy_out(x, (core, 0), shared)
    if WAITS:
        accelerator.sync_cluster()
    if core == writer:
        accelerator.copy_in(shared, x, (core, 0))


@pytest.mark.parametrize("writer", range(4))
def test_a_write_races_with_each_read_and_not_only_the_last(writer):
    with timed("dlp-m"):
        overwrite[4](*(x := on_chip(np.zeros((4, 8), np.float32))), writer, WAITS=True)
        with pytest.raises(KernelError, match="data race in SRAM"):
            overwrite[4](*x, writer, WAITS=False)


@pl.kernel
def spread_first_row(x):
    row = accelerator.nram((8,), pl.float32)
    accelerator.copy_in(row, x, (0, 0), multicast=True)
    pl.store(x, (accelerator.core_id(), 0), pl.load(row, 0, (8,)) + 1)


def test_a_multicast_gives_every_core_the_same_numbers(rng):
    (x,) = on_chip(data := normal(rng, (4, 8)))
    with timed("dlp-m"):
        spread_first_row[4](x)
    assert (x.numpy() == data[0] + 1).all()


@pl.kernel
def call(x, MISTAKE: pl.const):
    MISTAKE(accelerator.nram((2, 8), pl.float32), x, pl.arange(0, 2))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda near, x, tile: accelerator.copy_in(near, tile, 0), "`x` of accelerator.copy_in must be an array"),
        (lambda near, x, tile: accelerator.copy_out(x, near, (0, 0)), "`buffer` of accelerator.copy_out must be an"),
        (lambda near, x, tile: accelerator.copy_in(near, x, (tile, 0)), "`at` of accelerator.copy_in takes no tile"),
        (lambda near, x, tile: accelerator.copy_in(near, x, (0, 0), tile), "`fill` of accelerator.copy_in takes no"),
    ],
)
def test_a_wrong_argument_is_named(mistake, message):
    with pytest.raises(KernelError, match=message):
        call[1](*on_chip(np.zeros((2, 8), np.float32)), MISTAKE=mistake)


@pl.kernel
def fetch(x, out, step, buffer):
    rows = accelerator.nram((2, 8), pl.float32)
    accelerator.copy_in(rows[buffer], x, (step * pl.program_id(0), -2), fill=7, multicast=True)
    accelerator.copy_out(out, (pl.program_id(0), 0), rows[buffer])


def test_a_multicast_reads_once_for_a_cluster(rng):
    x, out = on_chip(data := normal(rng, (4, 8)), np.zeros((4, 8), np.float32))
    for multicast, moved in ((True, 6), (False, 24)):
        with timed("dlp-m", bus__multicast=multicast) as figures:
            fetch[4](x, out, 0, 1)
        assert figures[0].moved["inputs"] == moved and (out.numpy() == [7, 7, *data[0, :6]]).all()
    for programs, arguments, message in [
        (4, (1, 1), "core 0 is at this multicast with another source"),
        (3, (0, 1), "A multicast needs 4 cores, and only these have reached it: 0, 1, 2"),
        (4, (0, 2), "`buffer` of accelerator.copy_in was taken at an index outside its array"),
    ]:
        with timed("dlp-m"), pytest.raises(KernelError, match=message):
            fetch[programs](x, out, *arguments)
    with pytest.raises(KernelError, match=r"accelerator\.nram needs a device with scratchpads"):
        fetch[4](data, data.copy(), 0, 1)


@pl.kernel
def wait_for(flag, last):
    if pl.program_id(0) == last:
        pl.atomic_exch(flag, 0, 1)
    while pl.atomic_add(flag, 0, 0) == 0:
        pass


def test_a_core_can_wait_for_another_but_not_for_its_own_next_program():
    with timed("dlp-m"):
        wait_for[16](*(flag := on_chip(np.zeros(1, np.int32))), 15)
        assert int(flag[0][0]) == 1
        with pytest.raises(KernelError, match="Core 0 waits in a loop for memory that no core changes"):
            wait_for[17](*on_chip(np.zeros(1, np.int32)), 16)


@pl.kernel
def wait_for_any(flags):
    while pl.max(pl.atomic_add(flags, pl.arange(0, 3), 0)) == 0:
        pass


def test_a_wait_for_several_flags_is_a_deadlock_too():
    with pytest.raises(KernelError, match="Core 0 waits in a loop"):
        wait_for_any[1](*on_chip(np.zeros(3, np.int32)))


@pl.kernel
def count_in_memory(x):
    turns = pl.zeros((2,), pl.int32)
    while pl.max(turns // 250) == 0:
        turns += 1
        pl.atomic_max(x, 0, 0)
    while x[1] < 250:
        x[1] = x[1] + 1
        pl.atomic_max(x, 0, 0)
    x[0] = pl.max(turns)


def test_a_loop_of_atomics_that_counts_in_memory_is_no_deadlock():
    (x,) = on_chip(np.zeros(2, np.int32))
    count_in_memory[1](x)
    assert x.numpy().tolist() == [250, 250]


@pl.kernel
def multiply(a, b, out, MISTAKE: pl.const):
    left, right = accelerator.nram((12, 5), pl.int8), accelerator.wram((12, 7), pl.int8)
    sums = accelerator.nram((5, 7), pl.int32)
    accelerator.copy_in(left, a, (0, 0))
    accelerator.copy_in(right, b, (0, 0))
    operands = [(sums, left.mT, right), (sums, left, right), (sums, right, left), (sums.mT, left.mT, right)][MISTAKE]
    accelerator.matmul(*operands, int4=True)
    accelerator.copy_out(out, (0, 0), sums)


def test_int4_lies_two_to_a_byte(rng):
    a, b = rng.integers(-8, 8, (24, 5), np.int8), rng.integers(-8, 8, (24, 7), np.int8)
    *packed, out = on_chip(*(x[::2] & 15 | x[1::2] << 4 for x in (a, b)), np.zeros((5, 7), np.int32))
    multiply[1](*packed, out, MISTAKE=0)
    np.testing.assert_array_equal(out.numpy(), a.T.astype(int) @ b)
    messages = [
        r"cannot multiply int8 of shape \(12, 5\) by",
        "`b` of .* must lie in WRAM, and lies in NRAM",
        "row-major",
    ]
    for mistake, message in enumerate(messages, 1):
        with pytest.raises(KernelError, match=message):
            multiply[1](*packed, out, MISTAKE=mistake)


@pl.kernel
def many_at_once(x, out, WIDTH: pl.const):
    """More tiles than a small NRAM holds, and more scalars than there are registers, all carried round a loop."""
    tiles, numbers = [pl.load(x, (i, 0), (WIDTH,)) for i in range(6)], [x[0, i] for i in range(70)]
    for _ in range(3):
        tiles, numbers = [*tiles[1:], tiles[0] * 3 + tiles[1]], [*numbers[1:], numbers[0] - numbers[9]]
    pl.store(out, 0, sum((i + 1) * tile for i, tile in enumerate(tiles)) + sum(i * n for i, n in enumerate(numbers)))


def test_what_does_not_fit_is_spilled(rng):
    data, expected = rng.integers(-99, 99, (6, 256), np.int32), np.zeros(256, np.int32)
    many_at_once[1](data, expected, WIDTH=256)
    for nram_bytes, spills in ((3072, True), (65536, False)):
        x, out = on_chip(data, np.zeros(256, np.int32))
        with timed("dlp", scratchpads__nram_bytes=nram_bytes) as figures:
            many_at_once[1](x, out, WIDTH=256)
        assert (out.numpy() == expected).all() and (figures[0].moved["outputs"] > 256) == spills
    with timed("dlp", scratchpads__nram_bytes=1000), pytest.raises(KernelError, match="bytes of NRAM at once, and the"):
        many_at_once[1](x, out, WIDTH=256)
