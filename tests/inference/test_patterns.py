"""What exporters spell out is found and fused, and gives ONNX Runtime's numbers, also in 16 bits."""

from collections import Counter

import numpy as np
import pytest
import torch
from onnx import version_converter

import pentad as pt
from pentad.onnx.patterns import fused
from pentad.onnx.reading import read
from support.comparing import normal
from support.onnx_models import assert_matches, exported, parse, reference


def ops(model):
    return Counter(node.op for node in fused(read(model, None)).nodes)


class Encoder(torch.nn.Module):
    def __init__(self, approximate):
        super().__init__()
        self.table, self.norm = torch.nn.Embedding(20, 16), torch.nn.LayerNorm(16)
        self.mixing, self.out, self.gelu = torch.nn.Linear(16, 48), torch.nn.Linear(16, 16), torch.nn.GELU(approximate)

    def forward(self, ids, mask):
        x = self.norm(300 * self.table(ids))  # Its squares would overflow float16.
        q, k, v = self.mixing(x).view(*ids.shape, 3, 2, 8).permute(2, 0, 3, 1, 4)
        hidden = (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        if self.gelu.approximate == "tanh":
            y = torch.nn.functional.scaled_dot_product_attention(q, k, v, hidden)
        else:
            y = torch.softmax(q @ k.transpose(2, 3) / 8**0.5 + hidden, -1) @ v
        return self.norm(x + self.gelu(self.out(y.transpose(1, 2).flatten(2))))


def tokens(rng, batch, length):
    mask = (np.arange(length) < rng.integers(1, length + 1, (batch, 1))).astype(np.int64)
    mask[-1] = 0  # Every score is then the lowest float, and the weights are equal.
    return {"ids": rng.integers(20, size=(batch, length)), "mask": mask}


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_a_transformer_is_fused_and_takes_other_sizes(approximate, device, rng):
    torch.manual_seed(0)
    model = exported(Encoder(approximate), tokens(rng, 2, 5), 14, (0, 1))
    found = ops(model)
    assert (found["pentad.Standardize"], found["pentad.Gelu"], found["pentad.Attention"]) == (2, 1, 1)
    assert not found.keys() & {"Softmax", "ReduceMean", "Erf", "Tanh"}
    session = pt.onnx.load(model)
    for feed in (tokens(rng, 2, 5), tokens(rng, 3, 70)):
        assert_matches(session.run(None, feed), reference(model, feed))
    feed["mask"][-1] = 1
    for dtype, tolerance in ((pt.float16, 4e-3), (pt.bfloat16, 3e-2)) if approximate == "none" else ():
        (narrow,) = pt.onnx.load(model, dtype=dtype).run(None, feed)
        assert_matches([narrow], reference(model, feed), tolerance)
        np.testing.assert_array_equal(narrow, narrow.astype(dtype.numpy).astype(np.float32))


@pytest.mark.parametrize("outputs", ["float[] y", "float[] y, float[] c"])
def test_a_batch_norm_folds_unless_the_convolution_is_needed_too(outputs, device, rng):
    weights = {name: np.abs(normal(rng, 4)) for name in ("b", "scale", "shift", "mean", "variance")}
    model = parse(
        f"""cnn (float[n, 2, 7, 7] x) => ({outputs}) {{
            c = Conv <pads = [1, 1, 1, 1], group = 2> (x, w, b)
            normal = BatchNormalization <epsilon = 0.01> (c, scale, shift, mean, variance)
            y = Relu(normal)
        }}""",
        w=normal(rng, (4, 1, 3, 3)),
        **weights,
    )
    assert ops(model)["BatchNormalization"] == outputs.count(",")
    feed = {"x": normal(rng, (2, 2, 7, 7))}
    assert_matches(pt.onnx.load(model).run(None, feed), reference(model, feed))


@pytest.mark.parametrize(
    ("opset", "axis", "mask"), [(18, 1, (4,)), (11, 1, (4,)), (11, 2, (3, 4)), (18, -1, (5, 1, 1, 4))]
)
def test_what_only_looks_like_attention_keeps_its_meaning(opset, axis, mask, device, rng):
    text = f"""g (float[] q, float[] k, float[] v, float[] m) => (float[] y) {{
        s = MatMul(q, k) t = Add(m, s) p = Softmax <axis = {axis}> (t) y = MatMul(p, v) }}"""
    model, shapes = parse(text, opset), {"q": (2, 3, 8), "k": (2, 8, 4), "v": (4, 6), "m": mask}
    feed = {name: normal(rng, shape) for name, shape in shapes.items()}
    raised = version_converter.convert_version(model, 18)
    assert ops(raised)["pentad.Attention"] == 1
    for each in (model, raised):
        assert_matches(pt.onnx.load(each).run(None, feed), reference(model, feed))


@pytest.mark.parametrize(
    ("masking", "count"),
    [
        ("t = Where(hidden, lowest, s)", 1),
        ("u = Where(hidden, s, lowest) t = Add(u, bias)", 1),
        ("u = Add(s, bias) t = Where(hidden, lowest, u)", 1),
        ("u = Add(bias, s) m = Where(hidden, lowest, low) t = Add(u, m)", 1),
        ("t = Where(hidden, low, s)", 0),
    ],
)
def test_attention_is_found_under_filled_and_repeated_masks(masking, count, device, rng):
    text = f"""g (float[] q, float[] k, float[] v, float[] bias, bool[] hidden) => (float[] y) {{
        s = MatMul(q, k) {masking} p = Softmax(t) y = MatMul(p, v) }}"""
    model = parse(text, lowest=np.finfo(np.float32).min, low=np.float32(-2))
    assert ops(model)["pentad.Attention"] == count
    feed = {name: normal(rng, (2, 8, 8)) for name in ("q", "k", "v", "bias")}
    feed["hidden"] = np.arange(8) < rng.permutation([0, 8, 1, 2, 3, 5, 6, 7])[:, None]  # Some rows see no key.
    assert_matches(pt.onnx.load(model).run(None, feed), reference(model, feed))


@pytest.mark.parametrize(("of_values", "through", "count"), [(10, 1, 1), (1, 1, 1), (10, 6, 0)])
def test_attention_is_found_through_casts_to_floats(of_values, through, count, device, rng):
    text = f"""g (float16[] q, float16[] k, float[] v) => (float[] y) {{
        s = MatMul(q, k) t = Cast <to = {through}> (s) u = Cast <to = 1> (t) p = Softmax(u)
        w = Cast <to = {of_values}> (p) x = Cast <to = {of_values}> (v) z = MatMul(w, x) y = Cast <to = 1> (z) }}"""
    model, (q, k) = parse(text, 18), (rng.integers(-3, 4, (2, 8, 8)) / 4).astype(np.float16)
    assert ops(model)["pentad.Attention"] == count
    feed = {"q": q, "k": k, "v": normal(rng, (8, 5))}
    assert_matches(pt.onnx.load(model).run(None, feed), reference(model, feed), 2e-3)


@pytest.mark.parametrize(("summed", "count"), [(1, 1), (0, 0)])
def test_log_softmax_is_found_if_its_axes_agree(summed, count, device, rng):
    text = f"""g (float[] x) => (float[] y) {{
        m = ReduceMax <axes = [1]> (x) s = Sub(x, m) e = Exp(s) t = ReduceSum <axes = [{summed}]> (e)
        l = Log(t) y = Sub(s, l) }}"""
    model, feed = parse(text, 11), {"x": normal(rng, (3, 4, 5))}
    assert ops(model)["LogSoftmax"] == count
    assert_matches(pt.onnx.load(model).run(None, feed), reference(model, feed))


class Angle(torch.nn.Module):
    def forward(self, y, x):
        return torch.atan2(y, x)


class Phase(torch.nn.Module):
    def forward(self, signal):
        spectrum = torch.stft(signal, 4, 4, window=torch.ones(4), center=False, return_complex=False)
        if not torch.onnx.is_in_onnx_export():
            spectrum = spectrum + 0.0  # The sign of a zero may depend on the FFT that this CPU gets.
        return torch.atan2(spectrum[..., 1], spectrum[..., 0])


def test_an_exported_atan2_keeps_the_files_meaning_on_the_axes(device, rng):
    feed = {"y": normal(rng, 50), "x": normal(rng, 50)}
    feed["y"][:20] = feed["x"][20:30] = 0
    model = exported(Angle(), feed, 17)
    assert_matches(pt.onnx.load(model).run(None, feed), reference(model, feed))


def test_the_phase_of_a_spectrum_is_pytorchs_also_in_silence(device, rng):
    feed = {"signal": normal(rng, (1, 40))}
    feed["signal"][:, :8] = 0
    model = exported(Phase(), feed, 17)
    assert_matches(pt.onnx.load(model).run(None, feed), [Phase()(torch.from_numpy(feed["signal"])).numpy()])
    next(node for node in model.graph.node if node.op_type == "Greater").input[0] = "signal"
    assert "pentad.Atan2" not in ops(model)
