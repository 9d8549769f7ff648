"""Norms and powers where they are easy to get wrong. `tests/test_array_api.py` has the ordinary cases."""

import numpy as np
import pytest
import torch

import pentad as pt
from support.comparing import assert_close, check, check_gradients


@pytest.mark.parametrize("order", [2, 30, -2])
def test_a_norm_overflows_or_vanishes_only_if_its_value_does(device, order):
    x = np.float32([[3e30, 4e30], [3e-30, -4e-30], [0, 0], [np.inf, 1]])
    with np.errstate(all="ignore"):
        expected = np.linalg.vector_norm(x.astype(np.longdouble), axis=1, ord=order).astype(np.float32)
    np.testing.assert_allclose(pt.linalg.vector_norm(pt.asarray(x), axis=1, ord=order).numpy(), expected, rtol=1e-6)


def test_a_norm_has_no_slope_at_zero(device):
    def total(xp):
        return lambda x: xp.linalg.vector_norm(x, axis=1) + xp.linalg.vector_norm(x, axis=1, ord=1.5)

    check_gradients(total(pt), total(torch), np.float32([[0, 0, 0], [1, 0, -2]]))


def test_norms_from_singular_values(device, rng):
    left, right = (np.linalg.qr(rng.standard_normal((size, 9)))[0] for size in (12, 9))
    spectra = np.array([10.0 ** -np.arange(9), np.ones(9), [2, 2, 1, 1, 0, 0, 0, 0, 0], np.zeros(9)]) * 1e200
    x = pt.asarray(left * spectra[:, None] @ right)
    for order, expected in (("nuc", spectra.sum(1)), (2, spectra.max(1)), (-2, spectra.min(1))):
        np.testing.assert_allclose(pt.linalg.matrix_norm(x, ord=order).numpy(), expected, rtol=1e-14, atol=1e186)


def test_singular_values_and_inverses_have_second_derivatives(device, rng):
    def total(xp):
        norm = xp.linalg.matrix_norm
        return lambda x: norm(x, ord="nuc") + 2 * norm(x, ord=-2) + xp.linalg.matrix_power(x[:, 1:], -2)

    x, direction = rng.standard_normal((2, 3, 4))
    expected = torch.autograd.functional.hvp(lambda x: total(torch)(x).sum(), torch.tensor(x), torch.tensor(direction))
    slope = pt.grad(lambda x: pt.sum(total(pt)(x)))
    assert_close(pt.jit(pt.grad(lambda x: pt.sum(slope(x) * direction)))(pt.asarray(x)), expected[1])


def test_equal_singular_values_have_a_gradient(device, rng):
    turn = np.linalg.qr(rng.standard_normal((3, 4)).T)[0].T
    assert_close(pt.grad(lambda x: pt.linalg.matrix_norm(x, ord="nuc"))(pt.asarray(3 * turn)), turn)


def test_an_inverse_pivots(device, rng):
    x = rng.standard_normal((2, 17, 17)) * (1 - np.eye(17))
    check(lambda x: pt.linalg.matrix_power(x, -1), np.linalg.inv(x), x)
