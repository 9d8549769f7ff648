"""The benchmarks of whole models and of devices, at sizes that say nothing of speed."""

import itertools
import json

import numpy as np
import pytest

import pentad as pt
from pentad.bench.models.cases import cases_for, write_files
from pentad.bench.models.libraries import prepare
from pentad.bench.ops import on_host
from support.commands import fail_here, succeed_here

TINY = "--tiny", "--batch", 2, "--length", 8, "--rounds", 1, "--device", "cpu"


def test_each_library_gets_a_row_from_processes_of_its_own():
    peer = "ONNX Runtime unsaturated"  # Without VNNI, its default sums are not exact.
    output = succeed_here("bench", "models", "--case", "resnet-int8", "--peer", peer, *TINY, "--json")
    ours, theirs = json.loads(output)["rows"]
    assert (ours["library"], ours["ratio"], ours["shape"], theirs["library"]) == ("Pentad", 1, "2×8", peer)
    assert theirs["ratio"] == pytest.approx(theirs["milliseconds"] / ours["milliseconds"])
    assert (
        theirs["difference"] < 0.02 and min(ours[key] for key in ("cold_seconds", "warm_seconds", "peak_megabytes")) > 0
    )
    assert "These are: resnet, minilm" in fail_here("bench", "models", "--case", "vgg", *TINY)


def test_decoding_is_set_against_a_plain_read():
    output = succeed_here("bench", "models", "--case", "decode", "--peer", "ONNX Runtime", *TINY, "--json")
    (ours,) = json.loads(output)["rows"]
    assert ours["library"] == "Pentad" and 0 < ours["peak_share"] < np.inf


@pytest.mark.parametrize("name", ["decode", "train"])
def test_the_libraries_do_the_same_work(tmp_path, name):
    cpu = pt.device("cpu")
    write_files(case := cases_for(cpu, 2, 8, tiny=True)[name], tmp_path)
    runs = [prepare(each, case, tmp_path, cpu, np.load(tmp_path / "input.npy")) for each in ("Pentad", "PyTorch eager")]
    ours, theirs = (list(run()) if name == "decode" else [on_host(run()) for _ in range(3)] for run in runs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    assert len(ours) == 9 if name == "decode" else all(a > b for a, b in itertools.pairwise(ours))


@pytest.mark.parametrize("device", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_cpu_is_set_beside_a_device(device):
    rows = json.loads(succeed_here("bench", "devices", "--size", 16, "--device", device, "--json"))["rows"]
    assert [(row["op"], row["n"]) for row in rows] == [("add", 16), ("matmul", 16)]
    for row in rows:
        assert row["error"] < 1e-6 and (row["winner"] == "cpu") == (
            row["cpu_microseconds"] <= row["device_microseconds"]
        )
