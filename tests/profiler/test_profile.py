"""`pt.profile`: each kernel's work and line, against counts made by hand from its shapes."""

import inspect
import itertools
import json

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad import nn
from pentad.profiler import log, record
from pentad.profiler.report import summarize
from support.comparing import normal
from support.onnx_models import parse


def here():
    return inspect.currentframe().f_back.f_lineno


@pytest.mark.every_device
@pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])
def test_each_kernel_has_its_work_and_its_line(device, rng, wrap):
    def function(a, b):
        product = a @ b
        return product, pt.exp(a), here()

    a, b = normal(rng, (70, 50)), normal(rng, (50, 30))
    x, y, run = pt.asarray(a), pt.asarray(b), wrap(function)
    with pt.profile() as profile:
        for _ in range(3):
            product, _, line = run(x, y)
    np.testing.assert_allclose(product.numpy(), a @ b, atol=1e-4)
    rows = {row.line: row for row in profile.report().kernels if row.flops}
    assert {row.file for row in rows.values()} == {__file__} and rows[line - 1].code == "product = a @ b"
    assert (rows[line - 1].calls, rows[line - 1].flops) == (3, 3 * 2 * 70 * 50 * 30)
    assert (rows[line].flops, rows[line].bytes) == (3 * a.size, 3 * 2 * a.nbytes)
    for row in rows.values():
        assert row.seconds > 0 and row.flops_per_second == row.flops / row.seconds
        assert row.roofline_share is None if device in ("emulator", "dlp") else row.roofline_share > 0


def test_each_kernel_of_winograds_method_has_its_own_work(monkeypatch):
    monkeypatch.setattr("pentad.library.conv.choice._direct_cost", lambda *_: 1e30)
    x, weight = pt.ones((8, 32, 28, 28), device="cpu"), pt.ones((32, 32, 3, 3), device="cpu")
    with pt.profile() as profile:
        nn.functional.conv2d(x, weight, padding=1)
    rows = {row.kernel: row for row in profile.report().kernels}
    patches = 8 * 14 * 14
    assert rows["spread_patches"].flops == pytest.approx(32 * patches * 32, rel=0.2)  # 32 additions a channel.
    assert max(row.flops for row in rows.values()) == pytest.approx(16 * 2 * patches * 32 * 32, rel=0.2)
    direct_sum = rows["correlate_tiles"]  # It only looks at the alarm.
    assert (direct_sum.flops, direct_sum.bytes, direct_sum.flops_bound) == (0, 4, "at least")


@pl.thread_kernel
def polynomial(x, out, degree):
    i = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    if i < x.shape[0]:
        value, total = x[i], 1.0
        for _ in range(degree):
            total = total * value + 1
        out[i] = total


@pl.thread_kernel
def halve_until_small(x):
    while x[pl.thread_idx.x] > 1:
        x[pl.thread_idx.x] *= 0.5


def test_a_users_kernel_is_counted_from_its_guards_and_loops():
    x, out = np.ones(1000, np.float32), np.ones(1000, np.float32)
    with pt.profile() as profile:
        polynomial[4, 256](x, out, 7)
        polynomial[4, 256](x, out, 20)
        halve_until_small[1, 32](out)
    counted, unsure = sorted(profile.report().kernels, key=lambda row: row.line)[::2]
    assert (counted.flops, counted.bytes, counted.flops_bound) == (2 * 7 * 1000, 8000, "exact")
    assert unsure.flops_bound == "at least"


@pytest.mark.every_device
def test_a_profile_changes_no_bit(device, rng):
    model = nn.Sequential(nn.Linear(20, 30), nn.GELU(), nn.Linear(30, 5))
    step, x = pt.jit(lambda x: pt.grad(lambda m: pt.sum(m(x) ** 2))(model)), pt.asarray(normal(rng, (9, 20)))
    with pt.profile():
        found = step(x)
    assert all(found[name].numpy().tobytes() == x.numpy().tobytes() for name, x in step(x).items())


@pytest.mark.every_device
def test_the_record_is_a_chrome_trace_whose_slices_nest(device, tmp_path):
    with pt.profile() as profile:
        pt.sum(pt.exp(pt.asarray(np.ones((33, 7)))), axis=0).numpy()
    profile.save(tmp_path / "trace.json")
    slices = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert {"kernel", "copy", "call", "wait"} <= {event["cat"] for event in slices}
    for a, b in itertools.combinations(slices, 2):
        if (a["pid"], a["tid"]) == (b["pid"], b["tid"]):
            assert b["ts"] >= a["ts"] + a["dur"] or b["ts"] + b["dur"] <= a["ts"] + a["dur"]
    assert summarize(record.load(tmp_path / "trace.json")).kernels == profile.report().kernels


def test_profiles_nest_and_end_at_an_exception(device):
    x = pt.ones(5)
    with pt.profile() as outer:
        pt.exp(x)
        with pytest.raises(ZeroDivisionError), pt.profile() as inner:
            pt.sin(x)
            raise ZeroDivisionError
    pt.cos(x)
    assert [sorted(row.name for row in each.report().kernels) for each in (outer, inner)] == [["exp", "sin"], ["sin"]]


def test_a_full_record_says_so(monkeypatch):
    monkeypatch.setattr(log, "MOST_EVENTS", 10)
    with pt.profile() as profile:
        for _ in range(20):
            pt.ones(3, device="cpu")
    assert profile.report().truncated and "filled up" in str(profile)


def test_an_onnx_models_kernels_have_the_names_of_its_nodes(rng):
    model = parse("g (float[3, 4] x) => (float[3, 4] y) { h = MatMul(x, w) y = MatMul(h, w) }", w=normal(rng, (4, 4)))
    model.graph.node[0].name = "/encoder/MatMul"
    with pt.profile() as profile:
        pt.onnx.load(model, device="cpu").run(None, {"x": normal(rng, (3, 4))})
    rows = [row for row in profile.report().kernels if row.flops]
    assert {(row.file, row.line, row.code) for row in rows} == {("/encoder/MatMul", 0, ""), ("y", 0, "")}
    assert "  /encoder/MatMul\n" in str(profile)
