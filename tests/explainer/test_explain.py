"""`explain` shows each layer for each target, without the device and without running anything."""

import numpy as np
import pytest

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, DeviceError
from pentad.ir.text import parse
from pentad.targets.cuda import tools
from support.samples import reverse, softmax


def dense(x, w):
    return nn.functional.relu(x @ w + 1)


def operands(dtype=pt.float16):
    return [pt.zeros(shape, dtype=dtype, device="cpu") for shape in ((256, 128), (128, 512))]


@pytest.mark.parametrize(
    ("target", "layer", "text"),
    [
        ("sm_90a", "ptx", "wgmma.mma_async"),
        ("sm_90a", "sass", "HGMMA"),
        ("sm_80", "sass", "HMMA"),
        ("AVX-512", "assembly", "zmm"),
        ("AVX2", "assembly", "ymm"),
        ("NEON", "assembly", "fmla"),
        ("OpenCL", "opencl", "__kernel"),
        ("emulator", "thread", "wgmma"),
    ],
)
def test_each_target_shows_its_own_code(target, layer, text):
    if layer == "sass" and not tools.find("nvdisasm"):
        pytest.skip("needs NVIDIA's nvdisasm")
    explanation = pt.explain(dense, *operands(), target=target)
    assert text in explanation.layers[layer] and text in str(explanation)
    assert list(explanation.layers)[:4] == ["graph", "pruned", "placed", "optimized"]


def test_the_graph_has_the_users_lines_and_fuses_into_one_kernel():
    explanation = pt.explain(dense, *operands(), target="sm_90a", layers=["graph", "resources"])
    (kernel,) = explanation.kernels
    line = f"test_explain.py:{dense.__code__.co_firstlineno + 1}"
    assert line in explanation.layers["graph"] and kernel.source == line
    assert kernel.flops == 2 * 256 * 128 * 512 + 2 * 256 * 512
    assert kernel.bytes == 2 * (256 * 128 + 128 * 512 + 256 * 512)
    assert kernel.resources["spill_store_bytes"] == 0 and 0 < kernel.resources["occupancy"] <= 1


def test_a_kernel_is_shown_at_both_levels_and_writes_nothing():
    x = pt.asarray(np.arange(512, dtype=np.float32), device="cpu")
    for explanation in (pt.explain(reverse[2, 256], x), pt.explain(softmax[1], x[None], x[None], 512, target="sm_75")):
        (kernel,) = explanation.kernels
        assert [parse(kernel.layers[level]).level for level in ("tile", "thread")] == ["tile", "thread"]
    np.testing.assert_array_equal(x.numpy(), np.arange(512))


def test_a_training_step_leaves_its_model_alone(device):
    model = nn.Linear(4, 3)
    optimizer, before = pt.optim.SGD(model, lr=1.0), model.weight.numpy()
    step = pt.jit(lambda x: optimizer.update(pt.grad(lambda m: pt.sum(m(x)))(model)))
    assert "<-" in pt.explain(step, pt.ones((2, 4)), layers="graph").layers["graph"]
    np.testing.assert_array_equal(model.weight.numpy(), before)


def test_missing_tools_are_named_and_the_rest_is_shown(monkeypatch):
    monkeypatch.setattr(tools, "find", lambda name: None)
    layers = pt.explain(pt.exp, operands()[0], target="sm_80").layers
    assert "needs NVIDIA's ptxas" in layers["sass"] and ".entry" in layers["ptx"]


def test_a_fault_is_named():
    with pytest.raises(DeviceError, match=r"no device 'sm_20'.*sm_90a"):
        pt.explain(dense, *operands(), target="sm_20")
    with pytest.raises(ArgumentError, match="no layer 'ptx'"):
        pt.explain(dense, *operands(), target="AVX2", layers="ptx")
    with pytest.raises(ArgumentError, match="takes a function"):
        pt.explain(3)
