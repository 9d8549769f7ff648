"""Initialisers against PyTorch's distributions."""

import numpy as np
import pytest
import torch
from scipy import stats

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.nn import init

SHAPE = (200, 30, 5)


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("uniform_", (-1, 3)),
        ("normal_", (2, 0.5)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (5**0.5,)),
        ("kaiming_normal_", (0, "fan_out", "tanh")),
        ("trunc_normal_", ()),
        ("orthogonal_", (3,)),
    ],
)
def test_distributions_are_pytorchs(device, name, arguments):
    pt.random.seed(0)
    torch.manual_seed(0)
    ours = nn.Parameter(pt.zeros(SHAPE))
    assert getattr(init, name)(ours, *arguments) is ours
    theirs = getattr(torch.nn.init, name)(torch.zeros(SHAPE), *arguments)
    assert stats.ks_2samp(ours.numpy().ravel(), theirs.ravel()).pvalue > 1e-3


@pytest.mark.parametrize("mean, std, a, b", [(0, 0.02, -2, 2), (1, 2, 0, 1.5), (0, 1, 4, 5), (0, 1, -np.inf, -1)])
def test_a_truncated_normal_is_the_quantile_of_a_uniform_draw(device, mean, std, a, b):
    pt.random.seed(1)
    even = pt.random.uniform(1000, dtype=pt.float64).numpy()
    pt.random.seed(1)
    found = init.trunc_normal_(pt.zeros(1000, dtype=pt.float64), mean, std, a, b)
    expected = stats.truncnorm.ppf(even, (a - mean) / std, (b - mean) / std, mean, std)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(1, 1), (40, 40), (7, 3, 5), (20, 6)], ids=str)
def test_orthogonal_matrices_are_so_even_under_autocast(device, shape):
    with pt.autocast():
        x = init.orthogonal_(pt.zeros(shape), 2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(x.astype(float), compute_uv=False), 2, atol=2e-6)


def test_constants_and_gains(device):
    np.testing.assert_array_equal(init.eye_(pt.ones((2, 3))), np.eye(2, 3))
    x = pt.zeros(2, dtype=pt.int32)
    assert [int(f(x)[0]) for f in (init.ones_, lambda x: init.constant_(x, 7), init.zeros_)] == [1, 7, 0]
    for arguments in [("conv2d",), ("sigmoid",), ("tanh",), ("relu",), ("selu",), ("leaky_relu",), ("leaky_relu", 0.3)]:
        assert init.calculate_gain(*arguments) == torch.nn.init.calculate_gain(*arguments)


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda: init.zeros_(np.ones(2)), DTypeError, "ndarray"),
        (lambda: init.normal_(pt.arange(2)), DTypeError, "int64"),
        (lambda: init.xavier_normal_(pt.ones(2)), ShapeError, "2 axes"),
        (lambda: init.kaiming_normal_(pt.ones((2, 2)), mode="in"), ArgumentError, "'in'"),
        (lambda: init.calculate_gain("gelu"), ArgumentError, "'gelu'"),
        (lambda: init.uniform_(pt.ones(2), 1, 0), ArgumentError, "above"),
        (lambda: init.trunc_normal_(pt.ones(2), mean=50), ArgumentError, "next to nothing"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
