"""Convolution through Hopper's copy engine, on the emulator and on a GPU."""

import numpy as np
import pytest
import torch
import torch.nn.functional as T

import pentad as pt
from pentad.ir.text import parse, to_text
from pentad.library.gemm import refine
from pentad.nn import functional as F
from pentad.targets.cuda.architectures import cuda_target
from support.comparing import as_torch, assert_close, normal, wide
from support.programs import program

on_hopper = pytest.mark.parametrize("device", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)


def channels_last(array):
    order = (0, *range(2, array.ndim), 1)
    return pt.permute_dims(pt.asarray(array.transpose(order)), tuple(np.argsort(order).tolist()))


def kernels(function, *tensors):
    return [launch.kernel for launch in program(cuda_target("sm_90a"), function, *tensors).schedule.launches]


@on_hopper
@pytest.mark.parametrize(
    ("images", "weights", "options"),
    [
        ((3, 64, 9, 7), (72, 64, 3, 3), {"padding": 1}),
        ((2, 72, 11, 14), (24, 72, 3, 2), {"stride": (2, 3), "padding": (0, 2), "dilation": (2, 1)}),
        ((2, 16, 10, 9), (8, 16, 1, 1), {"stride": 2}),
        ((2, 3, 19, 22), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((1, 1, 12, 13), (5, 1, 3, 3), {}),
        ((2, 13, 70), (11, 13, 5), {"padding": 4, "dilation": 3}),
        ((2, 16, 5, 6, 4), (8, 16, 3, 2, 3), {"padding": (1, 0, 1), "stride": (1, 2, 1)}),
    ],
    ids=str,
)
def test_with_a_fused_bias_and_the_inputs_gradient(device, rng, images, weights, options):
    name = f"conv{len(images) - 2}d"
    x, w, b = (normal(rng, shape, pt.float16) for shape in (images, weights, weights[:1]))
    exact = getattr(T, name)(leaf := as_torch(x).requires_grad_(), as_torch(w), as_torch(b), **options)
    g = normal(rng, exact.shape, pt.float16)

    def both(x, w, b, g):
        gradient = pt.grad(lambda x: pt.sum(getattr(F, name)(x, w, **options) * g))(x)
        return getattr(F, name)(x, w, b, **options), gradient

    tensors = channels_last(x), pt.asarray(w), pt.asarray(b), pt.asarray(g)
    out, gradient = pt.jit(both)(*tensors)
    assert_close(out, exact)
    assert_close(gradient, torch.autograd.grad(exact, leaf, as_torch(g))[0])
    kernel = kernels(lambda x, w: getattr(F, name)(x, w, **options), *tensors[:2])[-1]
    assert "tma_load_pixels" in (text := to_text(kernel)) and to_text(parse(text)) == text


@on_hopper
def test_a_residual_whose_channels_come_first(device, rng):
    x, w, r = (normal(rng, shape, pt.bfloat16) for shape in ((3, 16, 7, 7), (24, 16, 3, 3), (3, 24, 7, 7)))
    found = pt.jit(lambda x, w, r: F.conv2d(x, w, padding=1) + r)(*map(pt.asarray, (x, w, r)))
    assert_close(found, T.conv2d(as_torch(x), as_torch(w), padding=1) + as_torch(r))


@pytest.mark.sampled(opencl=1)
@pytest.mark.every_device
@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [
        ("float32", 0, 4e-7),
        ("refined", 0, 4e-7),
        ("refined_a", 1e-4, 3e-4),
        ("tf32", 2e-4, 4e-4),
        ("float16", 2e-4, 4e-4),
    ],
)
def test_each_precision_forward_and_backward(device, rng, monkeypatch, precision, least, most):
    monkeypatch.setattr(refine, "_pays", lambda *_: True)
    arrays = normal(rng, (2, 12, 6, 5)), normal(rng, (10, 12, 3, 3))
    exact = T.conv2d(*(leaves := [as_torch(x).requires_grad_() for x in arrays]), padding=1)
    g = normal(rng, exact.shape)

    def loss(x, w):
        return pt.sum((out := F.conv2d(x, w, padding=1, precision=precision)) * g), out

    gradients, out = pt.jit(pt.grad(loss, (0, 1), has_aux=True))(*map(pt.asarray, arrays))
    for found, wanted in zip((out, *gradients), (exact, *torch.autograd.grad(exact, leaves, as_torch(g))), strict=True):
        assert least <= np.linalg.norm(wide(found.numpy()) - wanted.detach().numpy()) / wanted.norm().item() <= most


@on_hopper
@pytest.mark.parametrize(("dtype", "channels"), [(pt.float32, 16), (pt.float16, 3)], ids=str)
def test_an_infinity_reaches_only_its_own_windows(device, rng, monkeypatch, dtype, channels):
    monkeypatch.setattr(refine, "_pays", lambda *_: True)
    x, w = normal(rng, (1, channels, 9, 9), dtype), normal(rng, (8, channels, 3, 3), dtype)
    x[0, 1, 4, 5] = np.inf
    assert_close(pt.jit(lambda x, w: F.conv2d(x, w, stride=2))(x, w), T.conv2d(as_torch(x), as_torch(w), stride=2))
