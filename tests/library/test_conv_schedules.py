"""Depthwise convolution, and the transforms of Winograd and Fourier, each forced on shapes that are quick to test."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as T

import pentad as pt
from pentad.graph.convolution import IntegerConv
from pentad.library.conv import choice, fourier, integer, winograd
from pentad.library.conv.windows import Windows
from pentad.nn import functional as F
from pentad.targets.cpu.host import cpu_target
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.emulator.device import Emulator
from pentad.tensor.handle import apply
from support.comparing import as_torch, assert_close, normal
from support.launching import Bench
from support.programs import program


@pytest.fixture
def transforms(monkeypatch):
    """Makes the direct sum the last choice, and lists the transforms that are then scheduled."""
    used = []
    monkeypatch.setattr(choice, "_direct_cost", lambda *_: 1e30)
    monkeypatch.setattr(choice, "_as_product", lambda *_: [])
    for kind in (winograd, fourier):
        monkeypatch.setattr(kind, "schedule", lambda *a, k=kind, run=kind.schedule: used.append(k) or run(*a))
    return used


@pytest.fixture
def alone(monkeypatch, transforms):
    """Without the direct sum behind it, so that a needless alarm cannot hide a transform's fault."""
    for kind in (choice.portable, choice.depthwise):
        monkeypatch.setattr(
            kind, "schedule", lambda t, task, guard=None, run=kind.schedule: [] if guard else run(t, task)
        )
    return transforms


def compare(x, w, **options):
    """The result under an epilogue, and the gradients. `jit` keeps forced plans out of the eager cache."""
    name, bias = f"conv{x.ndim - 2}d", w.reshape(len(w), -1)[:, 0].copy()

    def layer(F):
        return lambda x, w, bias: getattr(F, name)(x, w, bias, **options) * 3

    exact = layer(T)(*(inputs := [as_torch(array).requires_grad_() for array in (x, w, bias)]))
    weights = np.random.default_rng(1).standard_normal(exact.shape).astype(x.dtype)
    gradient = pt.grad(lambda *xs: pt.sum(layer(F)(*xs) * weights), (0, 1))
    found = pt.jit(lambda *xs: [layer(F)(*xs), *gradient(*xs)])(*map(pt.asarray, (x, w, bias)))
    expected = [exact, *torch.autograd.grad((exact * as_torch(weights)).sum(), inputs[:2])]
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("images", "weights", "options", "dtype"),
    [
        ((2, 19, 9, 12), (19, 1, 3, 3), {"groups": 19, "padding": 1}, pt.float32),
        ((1, 32, 21, 20), (32, 1, 5, 3), {"groups": 32, "stride": 2, "dilation": (1, 2), "padding": 2}, pt.float32),
        ((2, 16, 50), (32, 1, 4), {"groups": 16}, pt.float64),
        ((1, 32, 4, 5, 6), (16, 2, 2, 3, 3), {"groups": 16, "padding": 1}, pt.float32),
    ],
    ids=str,
)
def test_depthwise(device, rng, monkeypatch, images, weights, options, dtype):
    monkeypatch.setattr(choice.portable, "slowness", lambda *_: math.inf)
    monkeypatch.setattr(choice, "_direct_cost", lambda *_: 0)
    compare(normal(rng, images, dtype), normal(rng, weights, dtype), **options)


@pytest.mark.parametrize("channels", [37, 3640, 3700])
def test_winograd_is_exact_for_int8(rng, monkeypatch, transforms, channels):
    """With more than 3,640 channels, four times the largest sum would not fit."""
    monkeypatch.setattr(integer, "_transform_pays", lambda *given: winograd.cost(*given) < math.inf)
    x, w = (rng.integers(-128, 128, shape, np.int8) for shape in ((2, channels, 7, 6), (20, channels, 3, 3)))
    x[0], w[0], w[1] = -128, -128, 127
    op, columns = IntegerConv(Windows((3, 3), (1, 1), (1, 1), (1, 1)), -91), w.transpose(2, 3, 1, 0).reshape(-1, 20)
    found = pt.jit(lambda *xs: apply(op, xs))(pt.asarray(x, device="cpu"), pt.asarray(columns, device="cpu"))
    expected = T.conv2d(T.pad(torch.from_numpy(x).double(), [1] * 4, value=-91), torch.from_numpy(w).double())
    np.testing.assert_array_equal(found.numpy(), expected.numpy())
    assert transforms == [winograd] * (channels <= 3640)


@pytest.mark.parametrize(
    ("kind", "images", "weights", "options", "dtype"),
    [
        (winograd, (2, 5, 8, 6), (7, 5, 3, 3), {"padding": 1}, pt.float32),
        (winograd, (1, 20, 7, 9), (18, 10, 3, 3), {"groups": 2}, pt.float32),
        (winograd, (3, 3, 2, 3), (2, 3, 3, 3), {"padding": (3, 1)}, pt.float64),
        (fourier, (2, 1, 300), (1, 1, 65), {}, pt.float32),
        (fourier, (2, 6, 101), (4, 3, 40), {"groups": 2, "padding": 39, "stride": 3}, pt.float32),
        (fourier, (1, 3, 20), (2, 3, 33), {"padding": 16}, pt.float64),
        (fourier, (2, 3, 17, 22), (2, 3, 6, 7), {"padding": (2, 3), "stride": (2, 1)}, pt.float32),
        (fourier, (1, 2, 6, 7, 5), (2, 1, 4, 3, 3), {"padding": 1, "groups": 2}, pt.float32),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)).split(".")[-1],
)
def test_transforms(device, rng, alone, kind, images, weights, options, dtype):
    compare(normal(rng, images, dtype), normal(rng, weights, dtype), **options)
    assert set(alone) == {kind}


@pytest.mark.sampled(opencl=1)
@pytest.mark.parametrize("device", ["opencl", "emulator"], indirect=True)
@pytest.mark.parametrize(
    ("kind", "size", "taps"), [(winograd, (8, 6), (3, 3)), (fourier, (40,), (33,))], ids=["w", "f"]
)
def test_transforms_on_the_slower_devices(device, rng, alone, kind, size, taps):
    compare(normal(rng, (2, 5, *size)), normal(rng, (3, 5, *taps)), padding=1)
    assert set(alone) == {kind}


@pytest.mark.sampled
@pytest.mark.parametrize("where", ["image", "filter"])
@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
@pytest.mark.parametrize("side", [3, 7])
def test_a_value_that_a_transform_would_smear_stays_in_its_windows(device, rng, transforms, side, value, where):
    x, w = normal(rng, (1, 2, 15, 16)) / 8, normal(rng, (3, 2, side, side)) / 8
    (x if where == "image" else w)[0, 1, 1:3, 2] = value
    found = pt.jit(F.conv2d)(pt.asarray(x), pt.asarray(w)).numpy()
    scale = T.conv2d(as_torch(abs(x)), as_torch(abs(w))).numpy()
    expected, finite = T.conv2d(as_torch(x), as_torch(w)).numpy(), np.isfinite(scale)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert (abs(found[finite] - expected[finite]) <= 2e-6 * scale[finite]).all()
    assert transforms


def test_a_quiet_stretch_beside_a_loud_one_keeps_its_digits(device, rng, transforms):
    x, w = normal(rng, (1, 1, 900)), normal(rng, (1, 1, 64))
    x[..., :300] *= 1e6
    found = pt.jit(F.conv1d)(pt.asarray(x), pt.asarray(w))
    assert_close(found[..., 300:], T.conv1d(as_torch(x), as_torch(w))[..., 300:])
    assert transforms == [fourier]


def test_ordinary_data_raises_no_alarm(device, rng, transforms, monkeypatch):
    """The direct sum would give other bits."""
    for shapes in (((2, 3, 15, 13), (4, 3, 3, 3)), ((2, 3, 29, 31), (4, 3, 9, 9))):
        x, w = (pt.asarray(normal(rng, shape)) for shape in shapes)
        direct = pt.jit(lambda x, w: F.conv2d(x, w, precision="fma"))(x, w)
        assert not pt.all(pt.jit(F.conv2d)(x, w) == direct)
    assert transforms == [winograd, fourier]


@pytest.mark.parametrize(
    ("images", "weights", "kernel"),
    [
        ((1, 128, 28, 28), (128, 128, 3, 3), "spread_patches"),
        ((1, 64, 56, 56), (64, 1, 31, 31), "transform_in_lanes"),
        ((1, 144, 56, 56), (144, 1, 3, 3), "correlate_groups"),
        ((1, 3, 224, 224), (64, 3, 7, 7), "multiply_panels"),
        ((1, 512, 4, 4), (512, 512, 3, 3), "multiply_panels"),
        ((1, 64, 4, 4), (64, 32, 3, 3), "correlate_tiles"),
    ],
    ids=str,
)
def test_the_cost_model_picks(monkeypatch, images, weights, kernel):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    target, groups = cpu_target("x86_64-unknown-linux-gnu", "haswell", "+sse4.1,+avx2,+fma", 2), images[1] // weights[1]
    made = program(target, lambda x, w: F.conv2d(x, w, padding=1, groups=groups), pt.zeros(images), pt.zeros(weights))
    names = [launch.kernel.name for launch in made.schedule.launches]
    is_transformed = not {"spread_patches", "transform_in_lanes"}.isdisjoint(names)
    assert kernel in names and is_transformed == (kernel in ("spread_patches", "transform_in_lanes"))


@pytest.mark.parametrize("dtype", [pt.float32, pt.float64], ids=str)
def test_the_weights_gradient_fits_the_least_shared_memory(rng, dtype):
    bench = Bench(Emulator(cuda_target("sm_75", shared_bytes=32 << 10)))
    x, gradient = normal(rng, (1, 64, 9, 8), dtype), normal(rng, (1, 64, 8, 8), dtype)
    out, windows = bench.poisoned((64, 64, 2, 1), dtype), Windows((2, 1), (1, 1), (0, 0), (1, 1))
    bench.run(choice.conv_weight_gradient(bench.target, bench.put(x), bench.put(gradient), windows, 1, out, None))
    assert_close(pt.asarray(bench.get(out)), torch.nn.grad.conv2d_weight(as_torch(x), out.shape, as_torch(gradient)))
