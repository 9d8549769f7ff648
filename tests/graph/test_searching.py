"""Searches and sets on sizes that take several tiles. `tests/test_array_api.py` has the small and odd cases."""

import numpy as np
import pytest

import pentad as pt
from pentad.errors import ArgumentError, TraceError
from support.comparing import assert_close, check


def with_ties(rng, count):
    return rng.choice(np.append(rng.standard_normal(300), [np.nan, np.inf, -np.inf, 0, -0.0]), count).astype(np.float32)


@pytest.mark.every_device
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(device, rng, side):
    both = with_ties(rng, 2500)
    line, values = np.sort(both[:1031]), both[1100:].reshape(2, -1)
    check(lambda x, y: pt.searchsorted(x, y, side=side), np.searchsorted(line, values, side), line, values)


def test_isin_tells_large_integers_of_both_signs_apart(device):
    signed, unsigned = np.int64([-1, 2**62 + 1, 2**62, 5]), np.uint64([2**64 - 1, 2**62, 5])
    check(pt.isin, [False, False, True, True], signed, unsigned)
    check(pt.isin, [False, True, True], unsigned, signed)


def test_isin_compares_complex_numbers_by_both_parts(device, rng):
    z = rng.choice([0, -0.0, 1, 2, 3, np.nan], (60, 2)).view(np.complex128)[:, 0]
    check(lambda z: pt.isin(z, z[:9], invert=True), ~(z[:, None] == z[:9]).any(1), z)


def test_nonzero(device, rng):
    x = rng.integers(0, 3, (7, 101, 211)) // 2 * rng.standard_normal(211)
    for found, expected in zip(pt.nonzero(pt.asarray(x).mT), np.nonzero(x.mT), strict=True):
        assert_close(found, expected, pt.int64)


def test_unique(device, rng):
    x = with_ties(rng, (50, 70))
    for found, expected in zip(pt.unique_all(pt.asarray(x)), np.unique_all(x), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected)


def test_repeat(device, rng):
    x, repeats = rng.standard_normal((2, 700)), rng.integers(0, 4, 700, np.uint8)
    check(lambda x: pt.repeat(x, repeats, axis=1), np.repeat(x, repeats, 1), x)
    gradient = pt.grad(lambda x: pt.sum(pt.repeat(x, pt.asarray(repeats), axis=1) ** 2))(pt.asarray(x))
    assert_close(gradient, 2 * x * repeats)
    with pytest.raises(ArgumentError, match="negative"):
        pt.repeat(pt.ones(2), pt.asarray([3, -1]))


def test_the_first_of_equal_elements_gets_the_gradient(device):
    assert_close(pt.grad(lambda x: pt.sum(pt.unique_values(x) ** 2))(pt.asarray([3.0, 1, 3])), [6, 2, 0])


@pytest.mark.parametrize(
    "name", ["nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values", "repeat"]
)
def test_jit_says_that_the_shape_depends_on_the_data(name):
    with pytest.raises(TraceError, match=f"^{name}.* shape depends on the data"):
        pt.jit(getattr(pt, name))(*[pt.arange(3)] * (1 + (name == "repeat")))


def test_searches_under_vmap(device, rng):
    lines, values = np.sort(rng.standard_normal((2, 3, 9)))
    check(pt.vmap(pt.searchsorted), list(map(np.searchsorted, lines, values)), lines, values)
    check(pt.vmap(pt.searchsorted, (None, 0)), np.searchsorted(lines[0], values), lines[0], values)
