"""`pentad.dlp.simulate`: its layers and figures, against counts made by hand from their shapes."""

import inspect
import json
import math
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.errors import ArgumentError, ChipError
from support.comparing import normal


def next_line():
    return f"test_simulate.py:{inspect.currentframe().f_back.f_lineno + 1}"


@pl.kernel
def square(x, out):
    tile = pl.load(x, (0, 0), (16, 16))
    pl.store(out, (0, 0), pl.dot(tile, tile))


@pytest.fixture
def factors(rng):
    return [pt.asarray(normal(rng, shape), device="dlp") for shape in ((64, 96), (96, 32))]


def test_each_call_is_a_layer_with_its_line_and_its_work(factors):
    a, b = factors
    with pt.dlp.simulate() as run:
        line = next_line()
        products = [a @ b for _ in range(2)]
        first = run.cycles
        square[(1,)](products[0], products[1])
    report = run.report()
    assert [(layer.name, layer.macs) for layer in report.layers[:2]] == [(line, 64 * 96 * 32)] * 2
    assert [(layer.ops, layer.macs) for layer in report.layers[2:]] == [(["square"], 16**3)]
    assert first == 2 * report.layers[0].cycles < run.cycles == sum(layer.cycles for layer in report.layers)
    a @ b
    assert run.cycles == report.cycles and line in str(run)


def test_a_products_figures(factors):
    with pt.dlp.simulate(settings={"clock_mhz": 500}) as run:
        factors[0] @ factors[1]
    report, macs = run.report(), 64 * 96 * 32
    assert report.matrix_cycles == macs * 4 // 32**2  # Multipliers of 16 bits take float32 in four passes.
    assert report.matrix_cycles + sum(report.stalls.values()) == report.cycles == round(report.seconds * 500e6)
    assert report.utilisation == pytest.approx(report.matrix_cycles / report.cycles)
    assert report.bytes["dram"] == 4 * (64 * 96 + 96 * 32 + 64 * 32)
    assert report.reuse == {"inputs": 32, "weights": 64, "outputs": 96}
    assert report.joules["matrix"] == pytest.approx(macs * (3.7 + 0.9) * 1e-12, rel=1e-9, abs=0)
    assert report.joules["dram"] == pytest.approx(report.bytes["dram"] / 8 * 1300e-12, rel=1e-9, abs=0)
    assert report.joules["wram"] == pytest.approx(
        report.bytes["wram"] / 8 * 10e-12 * math.sqrt(512 / 8), rel=1e-9, abs=0
    )
    assert report.square_millimetres["matrix"] == pytest.approx(32**2 * 400e-6 * 2**2)


def test_a_fixed_tile_changes_the_traffic_and_not_the_result(factors):
    line = next_line()
    product = pt.jit(lambda a, b: a @ b)
    expected = factors[0].numpy().astype(np.float64) @ factors[1].numpy()
    # An operand stays while only the loop that it does not depend on moves.
    for order, reuse in [("mnk", (32, 16)), ("nmk", (16, 64))]:
        with pt.dlp.simulate(tiles={line: (16, 16, 96, order)}) as run:
            np.testing.assert_allclose(product(*factors).numpy(), expected, atol=1e-4)
        assert (run.report().reuse["inputs"], run.report().reuse["weights"]) == reuse
    with pytest.raises(ArgumentError, match=f"Did you mean '{line}'"), pt.dlp.simulate(tiles={"x.py:1": (8, 8, 8)}):
        product(*factors)


def test_the_timeline_has_every_cycle_of_the_matrix_unit(factors, tmp_path):
    with pt.dlp.simulate("dlp-s", settings={"cores": 2}) as run:
        factors[0] @ factors[1]
    run.save(tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    names = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in (each for each in events if each["ph"] == "X"):
        tracks[names[event["tid"]]].append(event)
    assert all(a["ts"] + a["dur"] <= b["ts"] for track in tracks.values() for a, b in pairwise(track))
    assert [each["dur"] for each in tracks["all layers"]] == pytest.approx([run.cycles / 1000], abs=1e-3)
    busy = sum(each["args"]["cycles"] for core in (0, 1) for each in tracks[f"core {core} matrix"])
    assert busy == pytest.approx(2 * run.report().matrix_cycles, abs=16)


def test_mistakes_are_named():
    with pytest.raises(ChipError, match=r"Did you mean `dram.latency`"):
        pt.dlp.simulate(settings={"dram.latancy": 1})
    for tile in [8, (8, 8), (8, 8, 0), (8, 8, 8, "mmk"), "mnk"]:
        with pytest.raises(ArgumentError, match="rows, columns and depth"):
            pt.dlp.simulate(tiles={"fc": tile})
    with pt.dlp.simulate() as run, pytest.raises(ArgumentError, match="already running"):
        run.__enter__()
    assert run.cycles == 0 and "No kernel ran" in str(run)
