"""`pentad simulate`. ONNX Runtime and NumPy give the values."""

import re
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import pentad as pt
from pentad.dlp.features import PROGRAMS
from pentad.dlp.layers import Table
from support.comparing import normal
from support.onnx_models import parse, reference

HEADER = "Layer, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides\n"
PRODUCT = "fc, 64, 64, 256"
NETWORK = """g (float[batch, 3, 8, side] x) => (float[batch, 5] y) {
    [stem] c = Conv <pads = [1, 1, 1, 1]> (x, filters)
    r = Relu(c)
    [pool] p = ReduceMax <keepdims = 0> (r, axes)
    [head] y = MatMul(p, weights)
}"""


@pytest.fixture
def network(tmp_path, rng):
    model = parse(NETWORK, filters=normal(rng, (8, 3, 3, 3)), axes=[2, 3], weights=normal(rng, (8, 5)))
    onnx.save(model, tmp_path / "net.onnx")
    return model


def test_a_model_gives_its_values_and_its_nodes_figures(command, network, rng):
    np.save("x.npy", x := normal(rng, (1, 3, 8, 6)))
    report = command("net.onnx --input x=x.npy --output y.npz --json")
    np.testing.assert_allclose(np.load("y.npz")["y"], reference(network, {"x": x})[0], atol=1e-4)
    layers = report["layers"]
    assert [(each["name"], each["macs"]) for each in layers] == [("stem", 48 * 27 * 8), ("pool", 0), ("head", 40)]
    assert all(each["matrix_cycles"] + sum(each["stalls"].values()) == each["cycles"] for each in layers)
    assert sum(each["cycles"] for each in layers) == report["cycles"]
    assert command("net.onnx --size side=6 --json") == report  # Timing alone, on a chip that skips no zeros.
    text = command("net.onnx --size side=6 --plot roofline.png --timeline timeline.json --tile stem=8,8,3,nmk")
    assert "cycles an operation ÷ 1000 MHz" in text and "OP/byte" in text
    assert Path("roofline.png").read_bytes().startswith(b"\x89PNG") and '"CONV"' in Path("timeline.json").read_text()


def test_a_model_whose_timing_needs_values_gets_them(command, rng):
    model = parse("g (int64[3] i) => (float[3, 4] y) { y = Gather(table, i) }", table=normal(rng, (20, 4)))
    onnx.save(model, "lookup.onnx")
    assert [each["name"] for each in command("lookup.onnx --json")["layers"]] == ["y"]


def test_a_multiplier_table_serves_a_whole_int8_model(command, rng):
    first, second = (rng.integers(-128, 128, shape, np.int8) for shape in ((6, 2, 1, 3), (6, 5)))
    text = """g (int8[n, 2, 1, 3] x) => (int32[n, 5] y) {
        c = ConvInteger(x, first) h = Cast <to = 3> (c) f = Flatten(h) y = MatMulInteger(f, second)
    }"""
    onnx.save(model := parse(text, first=first, second=second), "int8.onnx")
    np.save("x.npy", x := rng.integers(-128, 128, (8, 2, 1, 3), np.int8))
    np.save("table.npy", table := rng.integers(-(2**14), 2**14, (256, 256)))
    hidden = table[x.reshape(8, 1, 6), first.reshape(6, 6)].sum(2).astype(np.int8)
    expected, (exact,) = table[hidden[:, :, None], second].sum(1), reference(model, {"x": x})
    np.savez("data.npz", x=x, labels=exact.argmax(1))
    options = "--set matrix.multiplier_table=table.npy --input x=x.npy --output y.npz --evaluate data.npz --json"
    report = command(f"int8.onnx {options}")
    np.testing.assert_array_equal(np.load("y.npz")["y"], expected)
    assert report["accuracy"] == [1, np.mean(expected.argmax(1) == exact.argmax(1))]
    assert report["output_change"] == pytest.approx(np.linalg.norm(expected - exact) / np.linalg.norm(exact))


def test_the_weights_stay_the_second_factor_of_a_product_with_one_column(command, rng):
    x, w = (rng.integers(-128, 128, shape, np.int8) for shape in ((9, 4), (4, 1)))
    np.save("table.npy", table := rng.integers(-(2**14), 2**14, (256, 256)))
    with pt.device("dlp"), pt.dlp.simulate(settings={"matrix.multiplier_table": "table.npy"}):
        found = pt.matmul(pt.asarray(x), pt.asarray(w), out_dtype=pt.int32).numpy()
    np.testing.assert_array_equal(found, table[x[:, :, None], w].sum(1))
    assert command("--chip systolic-ws-32 --json", csv="fc, 256, 1, 64")["matrix_cycles"] == 2 * (256 + 94)


def test_a_float_model_can_be_quantized_first(command, rng):
    onnx.save(parse("g (float[4, 9] x) => (float[4, 8] y) { y = MatMul(x, w) }", w=normal(rng, (9, 8))), "fc.onnx")
    report = command("fc.onnx --dtype int8 --json")
    assert (list(report["operations_per_second"]), report["macs"]) == (["int8"], 4 * 9 * 8)


def test_each_row_of_a_table_is_a_layer(command):
    rows = HEADER + "a, 10, 10, 3, 3, 32, 32, 2\na, 10, 10, 3, 3, 32, 32, 2\nDP, 6, 6, 3, 3, 8, 1, 1"
    first, second, depthwise = command("--chip dlp-s --json", csv=rows)["layers"]
    assert first == second  # It finds nothing of the first in the cache.
    assert (first["macs"], first["matrix_cycles"]) == (5 * 5 * 9 * 32 * 32, 5 * 5 * 5)  # A last window hangs over.
    assert (depthwise["macs"], depthwise["matrix_cycles"]) == (4 * 4 * 9 * 8, 0)


@pytest.mark.parametrize(("dtype", "pairs"), [("int4", 4), ("int8", 2), ("bfloat16", 1)])
def test_narrow_numbers_and_sparse_rows_take_fewer_cycles(dtype, pairs, command):
    rows = "dense, 8, 32, 512\nhalf, 8, 32, 512, 2:4\nquarter, 8, 32, 512, 1:4"
    layers = command(f"--chip dlp-s --dtype {dtype} --tile half=8,32,512 --tile quarter=8,32,512 --json", csv=rows)
    assert [each["matrix_cycles"] for each in layers["layers"]] == [8 * 16 // pairs // n for n in (1, 2, 4)]


@pytest.mark.parametrize("kind", ["scalar", "vector", "matrix"])
def test_the_three_programs_multiply(kind, command, rng):
    a, b = normal(rng, (2, 32, 32))
    np.save("a.npy", a), np.save("b.npy", b)
    report = command("--input a=a.npy --input b=b.npy --output c.npz --json", s=(PROGRAMS / f"{kind}.s").read_text())
    np.testing.assert_allclose(np.load("c.npz")["out"], a.astype(np.float64) @ b, atol=1e-4)
    assert report["macs"] == 32**3 * (kind == "matrix")


def test_a_sweep_gives_what_single_runs_do_and_runs_only_for_new_programs(command):
    keys = "--sweep scratchpads.nram_bytes=64,16384 --sweep dram.bytes_per_cycle=4,64 --chip dlp-s"
    with mock.patch.object(Table, "record", autospec=True, side_effect=Table.record) as record:
        *_, slow, fast = command("--sweep cores=1,2 --sweep dram.bytes_per_cycle=4,64 --json", csv=PRODUCT)["sweep"]
    assert record.call_count == 2 and slow["cycles"] > fast["cycles"]
    assert fast.pop("settings") == {"cores": 2, "dram.bytes_per_cycle": 64}
    assert fast == command("--set cores=2 --set dram.bytes_per_cycle=64 --json", csv=PRODUCT)
    text = command(f"{keys} --plot sweep.svg", csv=PRODUCT)
    assert text.count("cannot run") == 2 and "scratchpads.nram_bytes`" in text and "█" in text
    assert "Estimated energy" in Path("sweep.svg").read_text()


def test_every_feature_buys_something(command):
    found = command("--chip dlp-m --features --json", csv="fc, 256, 256, 512, 2:4")["features"]
    gains = {each["name"]: each["cycles"][1] / each["cycles"][0] for each in found}
    assert gains.pop("Fused vector operations") >= 1  # A row of a table has hardly an epilogue.
    assert len(gains) == 10 and min(gains.values()) > 1


def test_the_printed_chip_is_a_chip_file(command):
    Path("mine.toml").write_text(text := command("--chip dlp-s --set dram.latency=7 --print-chip"), encoding="utf-8")
    assert tomllib.loads(text)["dram"]["latency"] == 7 and "# From a request to its data." in text
    assert command("--chip mine.toml --print-chip") == text


@pytest.mark.parametrize(
    ("line", "files", "message"),
    [
        ("", {}, "Name a file"),
        ("model.pt", {}, "must end in .onnx"),
        ("missing.csv", {}, "missing.csv"),
        ("--chip dlp-x", {"csv": PRODUCT}, "neither a file nor a preset"),
        ("--set dram.latancy=3", {"csv": PRODUCT}, "Did you mean `dram.latency`"),
        ("--set cores", {"csv": PRODUCT}, "--set takes KEY=VALUE"),
        ("--sweep cores=1,two", {"csv": PRODUCT}, "`cores` must be a whole number"),
        ("--set scratchpads.nram_bytes=64", {"csv": PRODUCT}, "layer 'fc'.* has 64 .`scratchpads.nram_bytes`"),
        ("--set scratchpads.wram_bytes=1 --dtype int4", {"csv": PRODUCT}, "layer 'fc'.*WRAM"),
        ("--set scratchpads.nram_bytes=2048", {"csv": "fc, 4096, 4096, 4096"}, "tiles.*scratchpads"),
        ("--tile fc=4096,4096,1", {"csv": "fc, 4096, 4096, 8"}, "do not fit"),
        ("--tile fx=8,8,8", {"csv": PRODUCT}, "Did you mean 'fc'"),
        ("--tile fc=8,8", {"csv": PRODUCT}, "rows, columns and depth"),
        ("--dtype int3", {"csv": PRODUCT}, "int4, int8"),
        ("--input x=x.npy", {"csv": PRODUCT}, "--input is not for a table"),
        ("--plot roofline", {"csv": PRODUCT}, "must end in one of"),
        ("--timeline work.csv", {"csv": PRODUCT}, "would replace"),
        ("", {"csv": f"{PRODUCT}\nfc, 64, 6.5, 8"}, "line 2"),
        ("", {"s": "SMOVE $1, 1000000\nVMOVE.int8 [$0], $1, $0"}, "NRAM, which overruns"),
        ("--set cores=2", {"s": "SMOVE $1, 2\nBARRIER $0, $1"}, "Deadlock.*\nBarrier 0 needs 2 cores"),
        ("net.onnx", {}, "Give --size side=N"),
        ("net.onnx --size width=3", {}, "open size 'width'"),
        ("net.onnx --size side=3 --dtype int4", {}, "int8, float16"),
    ],
)
def test_a_mistake_is_named(line, files, message, command, network):
    assert re.search(message, command(line, fails=True, **files))
