"""The timing model, on programs whose cycles can be worked out by hand."""

import numpy as np
import pytest

from pentad.targets.dlp.offchip import Channel, _lines
from pentad.targets.dlp.programs import run_program
from pentad.targets.dlp.trace import Footprint
from support.dlp import timed

START = ".array x int8 65536\nSGET $9, x\nSMOVE $1, 12800\nSMOVE $2, 16384\nSMOVE $3, 32\nSMOVE $4, 32768\n"
LOAD, LOAD_OTHER = "VLOAD.int8 [$0], $1, dram[$9]\n", "VLOAD.int8 [$2], $1, dram[$9]\n"
ADD, ADD_OTHER = "VAV.int8 [$0], $1, [$0], $3\n", "VAV.int8 [$2], $1, [$2], $3\n"
PRODUCT = "MMM.int8 [$4], [$2], wram[$0], $3, $3, $3, $0\n"


def run(code, chip="dlp", **settings):
    with timed(chip, **settings) as figures:
        run_program(START + code, {})
    (only,) = figures
    assert only.cycles == only.matrix_cycles + only.stalls.total()
    return only


def spans(code, chip="dlp", **settings):
    return [(span.start - 206, span.end - 206) for span in run(code, chip, **settings).spans]  # Launch and START.


def test_a_transfer_takes_its_narrowest_wire_and_the_latencies():
    assert spans(LOAD) == [(0, 12800 // 32 + 100 + 10)]
    assert spans(LOAD, dram__bytes_per_cycle=999) == [(0, 12800 // 64 + 110)]
    assert spans(LOAD, dram__bytes_per_cycle=10, dram__controllers=2) == [(0, 12800 // 20 + 110)]
    assert spans(LOAD, bus__bytes_per_cycle=8, dram__latency=7) == [(0, 12800 // 8 + 17)]


def test_an_instruction_waits_for_what_writes_or_reads_its_bytes_and_for_nothing_else():
    assert spans(LOAD + ADD)[1] == (510, 610)
    assert spans(LOAD + ADD_OTHER)[1] == (1, 101)
    assert spans(ADD + LOAD)[1][0] == 104
    assert spans("VSTORE.int8 dram[$9], $1, [$0]\n" + ADD)[1][0] == 400


def test_an_issue_queue_lets_independent_instructions_pass():
    assert spans(LOAD + ADD + PRODUCT)[2] == (511, 543)
    assert spans(LOAD + ADD + PRODUCT, issue__queue_depth=1)[2] == (2, 34)
    assert spans(LOAD + ADD + ADD + PRODUCT, issue__queue_depth=1)[3][0] == 511


def test_dependent_vector_instructions_share_a_pass():
    assert [spans(ADD * 4, issue__queue_depth=8, vector__fused=n)[-1][1] for n in (1, 2, 4)] == [412, 206, 103]
    assert spans(ADD + ADD_OTHER, vector__fused=4)[-1][1] == 200


def test_the_cache_and_the_tlb_keep_what_fits():
    settings = {"mmu__page_bytes": 4096, "mmu__walk_cycles": 50}
    kept = run(LOAD + LOAD_OTHER, cache__bytes=12800, mmu__tlb_entries=4, **settings)
    assert (kept.cache, kept.tlb, kept.read["dram"]) == ({"hits": 200, "misses": 200}, {"hits": 4, "misses": 4}, 12800)
    short = run(LOAD + LOAD_OTHER, cache__bytes=6400, **settings)
    assert (short.cache["hits"], short.tlb["misses"], short.read["dram"]) == (100, 8, 19200)
    assert short.cycles > kept.cycles + 4 * 50


def test_cores_share_a_controller_and_meet_at_a_barrier():
    code = f".programs 4\n{LOAD}SMOVE $5, 4\nBARRIER $0, $5"
    ends = np.reshape([end for _, end in spans(code, cores=4)], (4, 2))
    assert ends[:, 0].tolist() == [510, 910, 1310, 1710] and (ends[:, 1] == 1710 + 20).all()


@pytest.mark.parametrize(("dtype", "cycles"), [("float32", 512), ("int16", 128), ("int8", 64), ("int4", 64)])
def test_narrow_numbers_share_a_multiplier(dtype, cycles):
    code = f"SMOVE $5, 128\nMMM.{dtype} [$4], [$0], wram[$0], $3, $3, $5, $0"
    figures = run(code, "dlp-s", matrix__skip_window=1)
    assert figures.matrix_cycles == cycles and figures.macs == {dtype: 32 * 32 * (256 if dtype == "int4" else 128)}


def test_zeros_are_skipped_as_far_as_the_window_reaches(rng):
    code = """.array a int16 8 512\n.array w int16 512 32\nSMOVE $1, 8\nSMOVE $2, 32\nSMOVE $3, 512\nSMOVE $4, 4096
    SMOVE $5, 16384\nSGET $9, a\nVLOAD.int16 [$0], $4, dram[$9]\nSGET $9, w\nMLOAD.int16 wram[$0], $5, dram[$9]
    MMM.int16 [$5], [$0], wram[$0], $1, $2, $3, $0"""
    for every, cycles in ((1, 128), (2, 64), (16, 32)):
        w = (rng.permuted(np.indices((512, 32))[0], axis=0) % every == 0).astype(np.int16)
        with timed("dlp-s") as figures:
            run_program(code, {"a": np.ones((8, 512), np.int16), "w": w})
        assert (figures[0].matrix_cycles, figures[0].multiplied["int16"]) == (cycles, 8 * w.sum())


def test_a_channel_gives_each_cycle_to_one_transfer(rng):
    channel, taken = Channel(1), np.zeros(3000, bool)
    for start, count in zip(rng.integers(0, 1000, 150).tolist(), rng.integers(1, 12, 150).tolist(), strict=True):
        own = start + np.flatnonzero(~taken[start:])[:count]
        taken[own] = True
        assert channel.carry(start, count) == own[-1] + 1


def test_a_window_touches_the_lines_of_its_bytes(rng):
    for _ in range(300):
        counts, strides, address = rng.integers(1, 6, 3), 4 * rng.integers(-40, 40, 3), 4 * int(rng.integers(600, 700))
        elements = address + np.indices(counts).reshape(3, -1).T @ strides
        footprint = Footprint(address, 4, tuple(counts.tolist()), tuple(strides.tolist()))
        np.testing.assert_array_equal(_lines(footprint, 32), np.unique(elements // 32))
