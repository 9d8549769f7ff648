"""`pentad profile`, `pentad explain` and `pentad bench kernels`, as a user sees them."""

import json
import sys

import pytest

from pentad.bench import attention
from support.commands import fail, fail_here, finish, start, succeed, succeed_here

SCRIPT = """\
import os, subprocess, sys
import pentad as pt
from pentad import lang as pl

@pl.thread_kernel
def add(x, step):
    x[pl.thread_idx.x] += step

def square(a):
    return a @ a

if __name__ == "__main__":
    square(pt.ones((64, 64))).numpy()
    if sys.argv[1:] == ["crash"]:
        subprocess.run([sys.executable, __file__])
        print("done", flush=True)
        os._exit(3)
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "user.py").write_text(SCRIPT)
    return str(tmp_path / "user.py")


def test_a_command_and_its_children_are_recorded_reported_and_replayed(device, script, tmp_path):
    trace, picture = str(tmp_path / "trace.json"), tmp_path / "roofline.svg"
    status, out, errors = finish(start("profile", "record", "-o", trace, "--", sys.executable, script, "crash"))
    assert (status, out) == (3, "done\n") and "Recorded" in errors
    (row,) = [row for row in json.loads(succeed_here("profile", "report", trace, "--json"))["kernels"] if row["flops"]]
    assert (row["calls"], row["flops"], row["line"]) == (2, 2 * 2 * 64**3, 10)
    text = succeed_here("profile", "report", trace, *["--plot", str(picture)] * (device == "cpu"))
    assert "user.py:10  return a @ a" in text and "FLOP/byte" in text
    assert device != "cpu" or "FLOP/byte" in picture.read_text()
    spans = json.loads(succeed_here("profile", "replay", trace, "--json"))
    assert [span["start"] for span in spans] == sorted(span["start"] for span in spans)
    assert len({span["process"] for span in spans}) == 2


def test_profile_names_what_is_wrong(script, tmp_path):
    assert "Run a script as: python" in fail("profile", "record", "--", script)
    assert "not JSON" in fail_here("profile", "report", script)
    assert "No such file" in fail("profile", "replay", str(tmp_path / "missing.json"))


def test_explain_needs_neither_the_gpu_nor_the_memory(script):
    arguments = ("--arg", "float16[1000000,1000000]", "--target", "sm_90a", "--layer", "fused,ptx")
    text, _ = succeed("explain", f"{script}:square", *arguments)
    assert "wgmma" in text and "user.py:10" in text
    arguments = ("--arg", "int32[32]", "--arg", "step=2", "--grid", "1", "--block", "32", "--target", "OpenCL")
    assert (
        "get_local_id" in json.loads(succeed("explain", f"{script}:add", *arguments, "--json")[0])["layers"]["opencl"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([":cube"], "has no 'cube'"),
        ([":square"], "missing a required argument"),
        ([":square", "--arg", "float32[2,3]"], "3 and 2 must match"),
        ([":square", "--arg", "float32(2,3)"], "neither a tensor"),
        ([":add", "--arg", "int32[2]"], "needs --grid"),
    ],
)
def test_explain_names_what_is_wrong(script, arguments, message):
    assert message in fail_here("explain", script + arguments[0], *arguments[1:])


def test_bench_kernels_checks_each_result():
    rows = json.loads(succeed_here("bench", "kernels", "--kernel", "saxpy", "--device", "cpu", "--json"))["rows"]
    assert {row["library"] for row in rows} == {"Pentad", "NumPy"} and max(row["error"] for row in rows) < 1e-7
    assert "the kernels are softmax, saxpy" in fail_here("bench", "kernels", "--kernel", "x", "--device", "cpu")


def test_bench_precision_shows_what_refinement_gains(device, tmp_path):
    picture = ["--plot", str(tmp_path / "errors.svg")] * (device == "cpu")
    rows = json.loads(succeed_here("bench", "precision", "--size", "128", "--json", *picture))["rows"]
    errors = {row["method"].partition(":")[0]: row["error"] for row in rows}
    assert errors["float16"] > errors["refined_a"] > 100 * max(errors["refined"], errors["float32"], errors["fma"])
    assert all((row["tflops"] is None) == (device == "cpu") for row in rows)
    assert not picture or "Largest error" in (tmp_path / "errors.svg").read_text()


def test_bench_ops_checks_each_result(monkeypatch):
    def smaller(device, shape, queries, dtype, cases=attention._cases):
        return cases(device, (1, 2, shape[2] // 8, 64), max(1, queries // 8), dtype)

    monkeypatch.setattr(attention, "_cases", smaller)
    rows = json.loads(succeed_here("bench", "ops", "--suite", "attention", "--device", "cpu", "--json"))["rows"]
    assert {row["library"] for row in rows} == {"Pentad", "PyTorch"} and max(row["error"] for row in rows) < 1e-5
    assert "The suites are" in fail_here("bench", "ops", "--suite", "x", "--device", "cpu")


def test_bench_overheads_counts_in_pytorchs_adds():
    rows = json.loads(succeed_here("bench", "overheads", "--ops", "60", "--device", "cpu", "--json"))["rows"]
    assert rows[0]["adds"] == 1 and rows[1]["adds"] == pytest.approx(rows[1]["microseconds"] / rows[0]["microseconds"])
    assert "60 ops" in rows[-1]["case"]
