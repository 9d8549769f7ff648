"""Activations against PyTorch's, through their layers: values and slopes, at kinks and far out too."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.nn import functional
from support.comparing import check_gradients, check_with_torch, normal
from support.twins import check_twins, twins

POINTWISE = {
    **dict.fromkeys(["ReLU6", "SELU", "SiLU", "Mish", "Hardsigmoid", "Hardswish"], ()),
    **dict.fromkeys(["Sigmoid", "LogSigmoid", "Tanh"], ()),
    "LeakyReLU": (0.2,),
    "ELU": (0.7,),
    "Softplus": (2.0, 5.0),
    "Hardtanh": (-3.0, 1.0),
}
EDGES = [0, 1, -1, 3, -3, 6, 30, -30, 200, -200, 1e30, -1e30]


@pytest.mark.parametrize("name", POINTWISE)
def test_values_and_slopes(device, rng, name):
    ours, theirs = twins(lambda nn: getattr(nn, name)(*POINTWISE[name]))
    x = np.float32([*EDGES, *3 * normal(rng, 200)])
    slopes, values = pt.jit(pt.grad(lambda x: (pt.sum(y := ours(x)), y), has_aux=True))(x)
    expected = theirs(given := torch.tensor(x, dtype=torch.float64, requires_grad=True))
    expected.sum().backward()
    np.testing.assert_allclose(values, expected.detach(), rtol=1e-6, atol=1e-37 + 1e-7 * name.startswith("Hard"))
    np.testing.assert_allclose(slopes, given.grad, rtol=1e-6, atol=1e-6)
    assert np.isnan(ours(pt.asarray(np.float32([np.nan, *x[1:]]))).numpy()[0])


def test_16_bit_floats_and_second_derivatives(device, rng):
    check_with_torch(functional.mish, torch.nn.functional.mish, 3 * normal(rng, 37, pt.bfloat16))
    check_gradients(functional.mish, torch.nn.functional.mish, 3 * normal(rng, 37), order=2)


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.PReLU(),
        lambda nn: nn.PReLU(4, -0.5),
        lambda nn: nn.GLU(1),
        lambda nn: nn.Softmax(1),
        lambda nn: nn.LogSoftmax(0),
    ],
)
def test_those_that_know_axes(device, rng, build):
    check_twins(*twins(build), lambda layer, _, x: layer(x), normal(rng, (3, 4, 5)))


def test_inplace_changes_the_input_and_keeps_the_gradient(device):
    x = pt.asarray([-2.0, 3.0])
    before = pt.asarray(x)
    assert nn.LeakyReLU(0.5, inplace=True)(x) is x
    assert (x.numpy().tolist(), before.numpy().tolist()) == ([-1, 3], [-2, 3])
    assert pt.grad(lambda x: pt.sum(nn.ReLU(True)(2 * x)))(x).numpy().tolist() == [0, 2]


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda: functional.sigmoid(pt.arange(3)), DTypeError, "sigmoid.*int64"),
        (lambda: functional.elu(pt.ones(3), "1"), ArgumentError, "elu: alpha"),
        (lambda: functional.hardtanh(pt.ones(3), 1, 0), ArgumentError, "min_val"),
        (lambda: functional.glu(pt.ones(3)), ShapeError, r"glu.*\(3,\)"),
        (lambda: nn.PReLU(2)(pt.ones((2, 3))), ShapeError, "each channel"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
