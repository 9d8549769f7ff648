"""Scans and sorts, against NumPy and PyTorch."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad.errors import ArgumentError, ShapeError
from support.comparing import as_torch, assert_close, check, check_gradients, normal, wide


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1,), 0), ((300_007,), 0), ((3, 5003), 1), ((1031, 37), 0), ((5, 7, 3), -2), ((4, 0), 1)],
    ids=str,
)
def test_running_sums_of_integers_are_exact(device, rng, shape, axis):
    x = rng.integers(-100, 100, shape, np.int8)
    exact = np.cumulative_sum(x, axis=axis, include_initial=True)
    check(lambda x: pt.cumulative_sum(x, axis=axis, include_initial=True), exact, x, dtype=pt.int64)


def test_long_running_sums_do_not_drift(device):
    assert float(pt.cumulative_sum(pt.ones(4096, dtype=pt.float16))[-1]) == 4096
    np.testing.assert_allclose(float(pt.cumulative_sum(pt.full(1_000_000, 1 / 255))[-1]), 1e6 / 255, rtol=2e-6)


def test_running_products_and_the_gradients_with_zeros(device, rng):
    x = rng.uniform(0.5, 1.5, (4, 9))
    x[1, 3] = x[2, 0] = x[3, 2] = x[3, 6] = 0
    check(lambda x: pt.cumulative_prod(x, axis=1), x.cumprod(1), x)
    check_gradients(lambda x: pt.cumulative_prod(x, axis=1), lambda x: x.cumprod(1), x)
    check_gradients(lambda x: pt.cumulative_prod(x, axis=1), lambda x: x.cumprod(1), x[:, :4], order=2)
    check_gradients(lambda x: pt.cumulative_sum(x, axis=0) ** 2, lambda x: x.cumsum(0) ** 2, x, order=2)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((2, 5003), 1, pt.float32), ((67, 5), 0, pt.bfloat16), ((1025,), 0, pt.float64), ((70, 3), -1, pt.float32)],
    ids=str,
)
def test_floats_sort_stably_with_nan_as_the_largest(device, rng, shape, axis, dtype, descending):
    x = np.round(normal(rng, shape, pt.float64) * 8)
    x.flat[rng.choice(x.size, 8)] = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0, np.nan, -0.0]
    values, indices = torch.sort(as_torch(x), dim=axis, descending=descending, stable=True)
    x = pt.asarray(x, dtype=dtype)
    assert_close(pt.argsort(x, axis=axis, descending=descending), indices, pt.int64)
    assert_close(pt.sort(x, axis=axis, descending=descending), values, dtype)


@pytest.mark.parametrize("dtype", [pt.bool, pt.uint8, pt.uint32, pt.int64, pt.uint64], ids=str)
def test_integers_sort_over_their_whole_range(device, rng, dtype):
    x = rng.integers(*dtype.limits, 600, dtype.numpy, endpoint=True)
    x[:4] = dtype.limits * 2
    assert_close(pt.argsort(pt.asarray(x)), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("k", [0, 1, 50, 700, 3001])
def test_top_k(device, rng, k):
    x = normal(rng, (2, 3001))
    for mode, sign in (("largest", -1), ("smallest", 1)):
        values, indices = pt.top_k(pt.asarray(x), k, mode=mode)
        assert_close(indices, np.argsort(sign * x, kind="stable")[:, :k])
        assert_close(values, sign * np.sort(sign * wide(x))[:, :k])


def test_a_gradient_follows_its_element(device, rng):
    check_gradients(lambda x: pt.top_k(x, 3, axis=0)[0], lambda x: x.topk(3, 0)[0], normal(rng, (9, 4)))


def test_a_fault_is_named():
    x = pt.ones((2, 3), device="cpu")
    with pytest.raises(ArgumentError, match="length, 3, not 4"):
        pt.top_k(x, 4)
    with pytest.raises(ShapeError, match="needs an axis"):
        pt.cumulative_sum(x)


@pytest.mark.parametrize(
    "row",
    [
        [0, *[1e10] * 7],
        [0, *[2] * 5000],
        [1e30, 1e-25, 1e-25, 1, 1, 1],
        [1e-40, -1e30, 1e30, np.inf, 0],
        [3, 5, -7],
        [],
    ],
    ids=lambda row: str(row[:3]),
)
def test_a_running_product_overflows_only_where_its_value_does(device, row):
    x = np.float32(row)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(pt.cumulative_prod(pt.asarray(x)).numpy(), x.astype(np.float64).cumprod(), rtol=1e-6)
