"""Every kernel of the library at small sizes, forward and backward. The emulator must find no fault in any."""

import importlib
import pkgutil

import numpy as np
import pytest
import torch
import torch.nn.functional as T

import pentad as pt
from pentad import library
from pentad.lang.specialize import Template
from pentad.nn import functional as F
from support.comparing import as_torch, assert_close, normal

PICKS = np.array([4, 0, 4, 36, -2])


def classify(F):
    return lambda x, w: F.avg_pool2d(F.max_pool2d(F.conv2d(x, w, padding=1), 3, 1), 2, 1)


def by_channel(F):
    return lambda x, w: F.conv2d(x, w, padding=1, groups=len(w))


def attend(F):
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)


def decode(F):
    return F.scaled_dot_product_attention


def search(xp):
    return lambda x, y: x[xp.searchsorted(xp.linspace(-2, 2, len(x) - 1), y)] * y


def assign(x, y):
    x = x * 1
    x[PICKS[1:]] = y
    return x


# Ours, PyTorch's, the dtype, and the operands' shapes.
CASES = {
    "maps": (lambda x, y: F.gelu(x + y.T), lambda x, y: T.gelu(x + y.T), pt.float32, (67, 40), (40, 67)),
    "columns": (lambda x: pt.var(x, axis=0), lambda x: x.var(0, correction=0), pt.float32, (1003, 24)),
    "all": (lambda x: pt.sum(x * x), lambda x: (x * x).sum(), pt.float32, (100_003,)),
    "rows": (lambda x: F.log_softmax(x, -1), lambda x: T.log_softmax(x, -1), pt.float32, (7, 768)),
    "rows across": (lambda x: F.softmax(x, 0), lambda x: T.softmax(x, 0), pt.float32, (300, 24)),
    "gather": (lambda x: x[PICKS], lambda x: x[PICKS], pt.float32, (37, 24)),
    "scatter": (assign, assign, pt.float32, (37, 24), (4, 24)),
    "windows": (classify(F), classify(T), pt.float32, (2, 5, 8, 7), (6, 5, 3, 3)),
    "depthwise": (by_channel(F), by_channel(T), pt.float32, (2, 20, 7, 9), (20, 1, 3, 3)),
    "attention": (attend(F), attend(T), pt.float32, *[(2, 19, 12)] * 3),
    "scan": (pt.cumulative_sum, lambda x: x.cumsum(0), pt.float64, (20_011,)),
    "sort": (pt.sort, lambda x: x.sort()[0], pt.float32, (2, 1100)),
    "search": (search(pt), search(torch), pt.float32, (37,), (600,)),
    "fft": (lambda x: abs(pt.fft.rfft(x)), lambda x: abs(torch.fft.rfft(x)), pt.float32, (3, 120)),
    "decoding": (decode(F), decode(T), pt.float32, (2, 1, 16), (2, 300, 16), (2, 300, 16)),
    "attention of halves": (attend(F), attend(T), pt.bfloat16, *[(1, 70, 16)] * 3),
    "small": (pt.matmul, torch.matmul, pt.float16, (5, 9, 12), (5, 12, 7)),
    "thin": (pt.matmul, torch.matmul, pt.float32, (1, 130), (130, 75)),
    "thin, transposed": (lambda a, b: a @ b.T, lambda a, b: a @ b.T, pt.float32, (2, 130), (75, 130)),
    "halves": (pt.matmul, torch.matmul, pt.float16, (70, 88), (88, 67)),
}


def step(name, rng):
    """A function that gives the result and the gradients, its arguments, and what it should give."""
    ours, theirs, dtype, *shapes = CASES[name]
    arrays = [normal(rng, shape, dtype) for shape in shapes]
    exact = theirs(*(inputs := [as_torch(x).requires_grad_() for x in arrays]))
    weights = normal(rng, exact.shape, dtype)
    gradient = pt.grad(lambda *xs: pt.sum(ours(*xs) * weights), range(len(arrays)))
    expected = [exact, *torch.autograd.grad((exact * as_torch(weights)).sum(), inputs)]
    return lambda *xs: [ours(*xs), *gradient(*xs)], list(map(pt.asarray, arrays)), expected


@pytest.mark.every_device
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_pytorchs(device, rng, name):
    function, tensors, expected = step(name, rng)
    for found, wanted in zip(pt.jit(function)(*tensors), expected, strict=True):
        assert_close(found, wanted)


def test_these_cases_reach_every_kernel_that_a_gpu_gets(rng, monkeypatch):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    reached, launch = set(), Template.launch
    monkeypatch.setattr(Template, "launch", lambda self, *a, **k: reached.add(self) or launch(self, *a, **k))
    for name in CASES:
        function, tensors, _ = step(name, rng)
        pt.explain(function, *tensors, target="emulator", layers="graph")
    modules = [
        importlib.import_module(each.name) for each in pkgutil.walk_packages(library.__path__, "pentad.library.")
    ]
    missed = {
        x.function.__module__ for m in modules for x in vars(m).values() if isinstance(x, Template) and x not in reached
    }
    # test_gemm_ampere.py and test_conv_schedules.py force the first two on the emulator. The others are for CPUs.
    missed.remove("pentad.library.peaks")  # No op has those. The profiler's tests run them.
    assert {name for name in missed if ".scratchpads." not in name} == {  # Those are for accelerators.
        f"pentad.library.{name}"
        for name in ("gemm.ampere.kernel", "conv.winograd", "gemm.packed", "gemm.streamed", "gemm.thin", "fft.lanes")
    }
