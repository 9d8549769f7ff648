"""The library's portable kernels, forward and backward, compile for each NVIDIA architecture without a GPU."""

import pytest

import pentad as pt
from pentad.nn import functional as F
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import shared_bytes, to_ptx
from support.programs import program
from support.ptxas import assemble


def classify(x, weight):
    return F.avg_pool2d(F.max_pool2d(F.relu(F.conv2d(x, weight, padding=1)), 3, 1), 2, 1)


def index(x, picks):
    x = x[pt.argmax(picks, axis=1)]
    x[pt.arange(3)] = 0
    return pt.concat([x, x[::-1]])


def attend(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


# Each with the shapes of its operands.
FUNCTIONS = {
    "maps": (lambda x, y: F.dropout(F.gelu(x + y.T), 0.1), (67, 40), (40, 67)),
    "reductions": (lambda x, y: pt.var(x, axis=0) + pt.max(y), (5003, 24), (100003,)),
    "rows": (lambda x, w: F.log_softmax(F.layer_norm(x, 768, w), -1), (37, 768), (768,)),
    "long rows": (lambda x, y: F.softmax(x, -1) * pt.sum(F.softmax(y, 0)), (140, 9001), (300, 64)),
    "indexing": (index, (37, 24), (11, 37)),
    "layer": (lambda x, w, b: F.gelu(x @ w + b), (200, 128), (128, 256), (256,)),
    "windows": (classify, (2, 16, 12, 12), (32, 16, 3, 3)),
    "fft": (lambda x: abs(pt.fft.rfftn(x)), (3, 17, 120)),
    "attention": (attend, *[(2, 128, 64)] * 3),
}


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("architecture", "dtype"), [("sm_75", pt.bfloat16), ("sm_80", pt.float32), ("sm_90a", pt.float16)], ids=str
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_kernels_assemble(monkeypatch, name, architecture, dtype):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    (function, *shapes), target = FUNCTIONS[name], cuda_target(architecture)
    both = pt.value_and_grad(lambda *xs: pt.sum(function(*xs) ** 2), range(len(shapes)))
    operands = [pt.zeros(shape, dtype=dtype) for shape in shapes]
    kernels = dict.fromkeys(launch.kernel for launch in program(target, both, *operands).schedule.launches)
    assert kernels
    for kernel in kernels:
        ptx = to_ptx(kernel, target)
        assert shared_bytes(ptx) <= target.near_bytes
        assert f"pentad_{kernel.name}" in assemble(ptx, architecture)
