"""`pentad compress` writes files that ONNX Runtime runs, and quantized models run on int8 kernels."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnxruntime import quantization
from torch import nn
from typer.testing import CliRunner

import pentad as pt
from pentad.cli import app
from pentad.compress.ranges import Calibration, histograms
from pentad.compress.samples import Samples
from pentad.errors import ArgumentError
from support.comparing import normal
from support.onnx_models import assert_matches, exported, parse, reference


@pytest.fixture
def files(tmp_path, rng):
    """A CNN with three dead channels, and its data."""
    torch.manual_seed(0)
    convolutions = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2), nn.ReLU(), nn.Flatten()
    net = nn.Sequential(*convolutions, nn.Linear(72, 64), nn.Tanh(), nn.Linear(64, 5))
    net[0].bias.data[:2] = net[2].bias.data[5] = -50
    x = normal(rng, (16, 3, 7, 7))
    onnx.save(exported(net, {"x": x}, 11), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=x, labels=net(torch.tensor(x)).argmax(1))
    return tmp_path, {"x": x}


def compress(folder, *options, data="data.npz"):
    names = [str(folder / "model.onnx"), "-o", str(folder / "out.onnx"), "--calibrate", str(folder / data)]
    result = CliRunner().invoke(app, ["compress", *names, "--json", *options], catch_exceptions=False)
    onnx.checker.check_model(model := onnx.load(folder / "out.onnx"), full_check=True)
    return json.loads(result.stdout), model


def weights(model):
    return [x for x in map(numpy_helper.to_array, model.graph.initializer) if x.ndim > 1]


def ops_run(model):
    return [node.op for piece in pt.onnx.load(model)._runner._pieces for node in piece.nodes]


def test_int8_is_small_close_and_runs_on_integers(files, device):
    folder, feed = files
    report, model = compress(folder, "--int8")
    (expected,), (found,) = reference(folder / "model.onnx", feed), pt.onnx.load(model).run(None, feed)
    assert report["output_change"] == pytest.approx(np.linalg.norm(found - expected) / np.linalg.norm(expected), 1e-2)
    assert (
        0 < report["output_change"] < 0.03
        and report["accuracy"][0] == 1
        and report["bytes"][1] < report["bytes"][0] / 2
    )
    assert ops_run(model).count("pentad.IntegerConv") == ops_run(model).count("pentad.IntegerProduct") == 2
    assert_matches([found], reference(model, feed), 1e-2)  # A tie may round the other way.


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_another_tools_models_match_its_runtime(form, files, device):
    (folder, feed), batches = files, iter([files[1]])
    paths = folder / "model.onnx", folder / "out.onnx"
    onnx.save(onnx.version_converter.convert_version(onnx.load(paths[0]), 13), paths[0])
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8)
    else:
        reader = type("Reader", (), {"get_next": lambda self: next(batches, None)})()
        options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
        kinds = ["Conv", "Gemm"] if form == "QDQ" else ["Conv"]
        quantization.quantize_static(*paths, reader, quantization.QuantFormat[form], kinds, **options)
    assert_matches(pt.onnx.load(paths[1]).run(None, feed), reference(paths[1], feed), 1e-2)
    assert not {"Conv", *["Gemm"] * (form != "QOperator")} & set(ops_run(paths[1]))


@pytest.mark.parametrize(
    ("attributes", "zeros"),
    [
        ("", np.uint8([0, 99, 128, 255])),
        ("<pads = [1, 0, 2, 1], strides = [2, 1]>", np.int8([0, 0, 0, 0])),
        ("<pads = [2, 2, 2, 2], dilations = [2, 1]>", np.int8([0, 0, 0, 0])),
    ],
)
def test_an_integer_convolution_is_exact(attributes, zeros, device, rng):
    text = """g (uint8[2, 5, 6, 7] q) => (float[] y) {{
        x = DequantizeLinear(q, one, zero) w = DequantizeLinear <axis = 0> (steps, ones, zeros) y = Conv {} (x, w) }}"""
    given = {"one": np.float32(1), "zero": np.uint8(31), "ones": np.ones(4, np.float32), "zeros": zeros}
    given["steps"] = rng.integers(256, size=(4, 5, 3, 2)).astype(zeros.dtype)
    model, feed = parse(text.format(attributes), **given), {"q": rng.integers(0, 256, (2, 5, 6, 7), np.uint8)}
    assert ops_run(model) == ["pentad.IntegerConv"]
    np.testing.assert_array_equal(pt.onnx.load(model).run(None, feed)[0], reference(model, feed)[0])


def test_a_residual_sum_rounds_and_saturates_its_branch(device, rng):
    """Every scale is a power of two, so nothing else rounds."""
    text = """g (uint8[40, 33] q) => (uint8[] z) {
        x = DequantizeLinear(q, small, zero) w = DequantizeLinear <axis = 1> (steps, scales, zeros)
        y = Gemm <beta = 2.0> (x, w, bias) whole = QuantizeLinear(y, large, low)
        branch = DequantizeLinear(whole, large, low) total = Add(branch, x) z = QuantizeLinear(total, large, zero) }"""
    given = {"small": np.float32(2**-5), "large": np.float32(2**-3), "zero": np.uint8(131), "low": np.int8(-70)}
    given |= {"steps": rng.integers(-64, 64, (33, 33), np.int8), "zeros": np.zeros(33, np.int8)}
    given |= {"scales": np.float32(2.0 ** rng.integers(-8, -4, 33)), "bias": np.float32(rng.integers(-9, 9, 33) / 8)}
    model, q = parse(text, **given), rng.integers(0, 256, (40, 33), np.uint8)
    x = (q - 131.0) / 32
    branch = np.clip(np.rint(8 * (x @ (given["steps"] * given["scales"]) + 2 * given["bias"])), -58, 197)
    expected = np.clip(np.rint(branch + 8 * x) + 131, 0, 255)
    assert "pentad.Saturate" in ops_run(model) and (branch.min(), branch.max()) == (-58, 197)
    np.testing.assert_array_equal(pt.onnx.load(model).run(None, {"q": q})[0], expected)


def test_shared_integer_weights_are_laid_out_once_at_loading(device, rng):
    text = """g (uint8[3, 9] a, uint8[9] b, uint8 zero) => (int32[] y, int32[] z) {
        y = MatMulInteger(a, w, zero, zeros) z = MatMulInteger(b, w, zero, zeros) }"""
    a, w = rng.integers(256, size=(3, 9), dtype=np.uint8), rng.integers(256, size=(10, 70), dtype=np.uint8)
    session = pt.onnx.load(parse(text, w=w[:9], zeros=w[9]))
    assert [type(x).__name__ for x in session._runner._constants.values()] == ["Weights"]
    y, z = session.run(None, {"a": a, "b": a[1], "zero": np.asarray(np.uint8(77))})
    np.testing.assert_array_equal(y, (a.astype(np.int32) - 77) @ (w[:9].astype(np.int32) - w[9]), strict=True)
    np.testing.assert_array_equal(z, y[1], strict=True)


def test_a_layer_that_int8_would_hurt_stays_float_and_a_bias_cannot_overflow(tmp_path, rng):
    text = """g (float[n, 8] x) => (float[n, 4] y, float[n, 4] z) {
        uneven = Mul(x, scales) y = MatMul(uneven, back) z = Gemm(x, tiny, three) }"""
    scales = np.float32([1e4] + [1] * 7)
    given = {"back": normal(rng, (8, 4)) / scales[:, None], "tiny": np.full((8, 4), 1e-8, np.float32)}
    onnx.save(parse(text, scales=scales, three=np.full(4, 3, np.float32), **given), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=(x := rng.uniform(size=(8, 8)).astype(np.float32)))
    report, model = compress(tmp_path, "--int8")
    assert report["notes"] == ["1 layers are int8. These 1 stay float: y."] and report["output_change"] < 1e-5
    np.testing.assert_allclose(pt.onnx.load(model).run(["z"], {"x": x})[0], 3, rtol=1e-6)


def test_an_embedding_table_shrinks(tmp_path, rng):
    table, ids = normal(rng, (100, 64)) * np.float32(10) ** rng.integers(-3, 3, (100, 1), np.int8), np.arange(100)
    onnx.save(
        parse("g (int64[n] ids) => (float[n, 64] y) { y = Gather(table, ids) }", table=table), tmp_path / "model.onnx"
    )
    np.savez(tmp_path / "data.npz", ids=ids)
    report, model = compress(tmp_path, "--int8")
    assert report["bytes"][1] < 0.3 * report["bytes"][0]
    assert (abs(reference(model, {"ids": ids})[0] - table) <= abs(table).max(1, keepdims=True) / 253).all()


def test_ranges_merge_over_files_of_other_lengths(tmp_path, rng):
    arrays = [rng.laplace(size=(2000, n)).astype(np.float32) for n in (5, 90)]
    arrays[0][0, 0], arrays[1][3, 3] = 60, -20
    for i, x in enumerate(arrays):
        np.savez(tmp_path / f"{i}.npz", x=x)
    session = pt.onnx.load(parse("g (float[n, m] x) => (float[n, m] x) {}"), device="cpu")
    (histogram,) = histograms(session, Samples(tmp_path, session.get_inputs())).values()
    ends = np.quantile(np.concatenate([x.ravel() for x in arrays]), [1e-5, 1 - 1e-5], method="inverted_cdf")
    assert histogram.chosen(Calibration.minmax) == (-20, 60)
    np.testing.assert_allclose(histogram.chosen(Calibration.percentile), ends, atol=0.05)
    assert all(4 < abs(end) < 21 for end in histogram.chosen(Calibration.entropy))


def test_dead_channels_go_and_change_nothing(files):
    folder, feed = files
    _, model = compress(folder, "--prune", "0")
    assert sorted(x.shape for x in weights(model)) == [(5, 64), (6, 3, 3, 3), (7, 6, 3, 3), (64, 63)]
    assert_matches(reference(model, feed), reference(folder / "model.onnx", feed), 1e-6)
    assert sorted(x.shape for x in weights(compress(folder, "--prune", "0.5")[1]))[-1] == (32, 36)


class Spelled(nn.Module):
    """Its flattening becomes a Reshape to a computed shape, and its activations become arithmetic."""

    def __init__(self):
        super().__init__()
        self.convolution, self.wide, self.norm = nn.Conv2d(3, 8, 3, 2), nn.Linear(72, 64), nn.BatchNorm1d(64)
        self.inner, self.outer, self.last = nn.Linear(64, 32), nn.Linear(32, 32), nn.Linear(32, 5)
        self.convolution.bias.data[:2] = self.norm.bias.data[:3] = -200
        self.inner.bias.data[:4] = -200  # The residual connection needs these channels all the same.
        self.norm.running_mean.normal_()

    def forward(self, x):
        x = self.convolution(x).relu()
        x = self.inner(nn.functional.gelu(self.norm(self.wide(x.view(x.size(0), 72))))).relu()
        return self.last(x + self.outer(x))


def test_channels_are_followed_through_what_an_exporter_spells_out(files):
    folder, feed = files
    onnx.save(exported(Spelled(), feed, 13), folder / "model.onnx")
    _, model = compress(folder, "--prune", "0")
    assert sorted(x.shape for x in weights(model)) == [(5, 32), (6, 3, 3, 3), (32, 32), (32, 61), (61, 54)]
    assert_matches(reference(model, feed), reference(folder / "model.onnx", feed), 1e-6)


def test_weights_are_zeroed_by_size_and_in_twos_of_four(files):
    before = max(weights(onnx.load(files[0] / "model.onnx")), key=np.size)
    after = max(weights(compress(files[0], "--prune", "0.75", "--pruning", "weights")[1]), key=np.size)
    np.testing.assert_array_equal(after, np.where(abs(before) > np.quantile(abs(before), 0.75), before, 0))
    after, fours = max(weights(compress(files[0], "--pruning", "2:4")[1]), key=np.size), before.reshape(-1, 4)
    np.testing.assert_array_equal(after.reshape(-1, 4), fours * (abs(fours) > np.median(abs(fours), 1, keepdims=True)))


def test_a_codebook_shrinks_the_file(files):
    report, model = compress(files[0], "--codebook", "4")
    assert report["bytes"][1] < report["bytes"][0] / 2 and 0 < report["output_change"] < 0.1
    assert_matches(pt.onnx.load(model).run(None, files[1]), reference(model, files[1]))


def test_bad_options_and_data_are_named_and_nothing_is_written(files):
    folder, x = files[0], files[1]["x"]
    for name, arrays in {
        "other": {"y": x},
        "shape": {"x": x[:, 0]},
        "nan": {"x": x * np.nan},
        "short": {"x": x, "labels": [1]},
        "labels": {"x": x, "labels": np.arange(16)},
    }.items():
        np.savez(folder / name, **arrays)
    for message, data, *options in [
        ("Ask for --int8", "data.npz"),
        ("fraction from 0", "data.npz", "--prune", "1"),
        ("Choose one", "data.npz", "--int8", "--codebook", "4"),
        ("not an .npz file", "model.onnx", "--int8"),
        ("lacks the input 'x'. It has y", "other.npz", "--int8"),
        (r"has the shape \(16, 7, 7\)", "shape.npz", "--int8"),
        ("must be finite", "nan.npz", "--int8"),
        ("one number of samples", "short.npz", "--int8"),
        ("label is 5, but the first output has classes 0 to 4", "labels.npz", "--codebook", "8"),
        ("would replace the input", "out.onnx", "--int8"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            compress(folder, *options, data=data)
    assert not (folder / "out.onnx").exists()
