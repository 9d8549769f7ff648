"""The derivatives of the transcendental functions and of those with corners. `tests/ir` has their accuracy."""

import numpy as np
import pytest
import torch

import pentad as pt
from support.comparing import check, check_gradients

FAMILIES = {
    "logarithms": ["log2", "log10", "erf", "square", "reciprocal"],
    "angles": ["tan", "asin", "acos", "atan"],
    "hyperbolic": ["sinh", "cosh", "asinh", "atanh"],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_derivatives_of_one_operand(device, rng, family):
    def total(xp):
        return lambda x: (
            sum((i + 1) * getattr(xp, name)(x) for i, name in enumerate(FAMILIES[family])) + xp.acosh(x + 1)
        )

    check_gradients(total(pt), total(torch), rng.uniform(0.05, 0.95, 40), order=2)


def test_derivatives_of_two_operands(device, rng):
    def total(xp):
        return lambda a, b: (
            xp.atan2(a, b) + 2 * xp.hypot(a, b) + 3 * xp.logaddexp(a, b) + xp.copysign(a, b) * (a % b) + xp.floor(a) * b
        )

    check_gradients(total(pt), total(torch), *rng.normal(0, 3, (2, 40)), order=2)


def test_logaddexp_shares_its_gradient_between_large_and_infinite_operands(device):
    a, b = np.float32([1e10, -np.inf, -np.inf, 0]), np.float32([1e10, -np.inf, 0, 200])
    check(pt.logaddexp, np.logaddexp(a, b), a, b)
    check(pt.grad(lambda a, b: pt.sum(pt.logaddexp(a, b))), [0.5, 0.5, 0, 0], a, b)


def test_an_element_on_a_bound_keeps_its_gradient(device):
    x, lowest = np.float32([-2, -1, 0, 1, 2]), np.float32([-1])
    check_gradients(lambda x, lowest: pt.clip(x, lowest, 1), lambda x, lowest: x.clamp(lowest).clamp(max=1), x, lowest)


def test_clip_keeps_the_dtype_and_spreads_nan(device):
    check(lambda x: pt.clip(x, -1000, 5), [-128, 5], np.int8([-128, 127]), dtype=pt.int8)
    check(pt.clip, [0, 200], np.uint8([0, 9]), np.int64([-300, 200]), dtype=pt.uint8)
    check(pt.clip, [np.nan, np.nan, 2], np.float32([np.nan, 0, 1]), np.float64([0, np.nan, 2]), dtype=pt.float32)
    check(lambda x: pt.clip(x, 0.5), [0.5, 1], np.int8([0, 1]), dtype=pt.float32)


@pytest.mark.parametrize("dtype", [pt.float16, pt.bfloat16], ids=str)
def test_16_bit_floats(device, dtype):
    x = np.array([-2.5, -0.5, -0.0, 0, 0.75, 1.5, 300, np.inf, np.nan]).astype(dtype.numpy)
    y = x[::-1].copy()
    names = {"nextafter": (x, y), "copysign": (x, y), "signbit": (x,), "sign": (x,), "trunc": (x,), "isinf": (x,)}
    for name, arrays in names.items():
        found, expected = getattr(pt, name)(*map(pt.asarray, arrays)).numpy(), getattr(np, name)(*arrays)
        np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32), name)
    check(pt.asinh, np.arcsinh(x.astype(np.float64)), x, dtype=dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_powers_of_integers_wrap(device, rng, dtype):
    a, b = (rng.integers(low, np.iinfo(dtype).max, 64, dtype) for low in (np.iinfo(dtype).min, 0))
    b[:32] %= 9
    check(pt.pow, a**b, a, b)


def test_negative_powers_of_integers_round_towards_zero(device):
    check(pt.pow, [1, -1, 1, 0, 0], np.int8([1, -1, -1, 2, 0]), np.int8([-3, -3, -2, -1, -1]))
