import operator

import numpy as np
import pytest

import pentad as pt
from support.comparing import FLOATS, assert_close, check, normal, wide


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((7,), (3, 7, 5)),
        ((3, 13, 7), (7,)),
        ((13, 1), (1, 17)),
        ((67, 131), (131, 37)),
        ((2, 1, 13, 7), (3, 7, 5)),
        ((3, 13, 7), (7, 5)),
        ((2, 0), (0, 3)),
        ((37, 0), (0, 41)),
        ((0, 13, 7), (7, 5)),
    ],
    ids=str,
)
def test_shapes(device, rng, left, right):
    a, b = normal(rng, left), normal(rng, right)
    check(pt.matmul, wide(a) @ b, a, b, dtype=pt.float32)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_views_as_factors(device, rng, dtype):
    a, b = normal(rng, (59, 37), dtype), normal(rng, (59, 83), dtype)
    check(lambda a, b: a.T @ b[::-1, 1::2], wide(a).T @ wide(b)[::-1, 1::2], a, b, dtype=dtype)


@pytest.mark.parametrize(("left", "right"), [(np.int8, np.int8), (np.int64, np.uint8), (np.int8, np.float32)])
def test_integers_promote_and_wrap(device, rng, left, right):
    a, b = rng.integers(-100, 100, (13, 7)).astype(left), rng.integers(0, 100, (7, 5)).astype(right)
    check(operator.matmul, a @ b, a, b, dtype=pt.asarray(a @ b).dtype)


def test_more_batches_than_a_grid_axis_holds(device):
    ones = np.ones((70000, 2, 2), np.float32)
    check(operator.matmul, 2 * ones, ones, ones)


def test_factors_that_have_no_memory(device):
    check(lambda: pt.reshape(pt.arange(6.0), (2, 3)) @ pt.ones((3, 2)), [[3, 3], [12, 12]])


@pytest.mark.parametrize("side", [1, 4, 17])
def test_a_long_product_does_not_drift(device, side):
    found = pt.full((side, 10**6), 1 / 255) @ pt.ones((10**6, side))
    np.testing.assert_allclose(found.numpy(), 10**6 / 255, rtol=1e-4)


def test_the_gradient_of_transposed_weights_lies_as_they_do(device, rng):
    x, w = normal(rng, (3, 5, 7)), normal(rng, (4, 7))
    gradient = pt.jit(pt.grad(lambda w, x: pt.sum(pt.sin(x @ w.T))))(pt.asarray(w), pt.asarray(x))
    assert_close(gradient, np.einsum("bmn,bmk->nk", np.cos(x.astype(float) @ w.T), x))
    assert gradient._settled().form.strides == (7, 1)
