import numpy as np
import pytest

import pentad as pt
from support.comparing import FLOATS, both_ways, check, check_gradients, normal, wide

NAMES = ["sum", "mean", "var", "max", "min", "any", "all", "argmax", "argmin"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_reduction(name, x, view=lambda x: x, dtype=None, **options):
    expected = getattr(np, name)(view(wide(x)), **options)
    check(lambda x: getattr(pt, name)(view(x), **options), expected, x, dtype=dtype)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("axis", "keepdims"), [(None, True), (0, False), (-1, False)])
def test_each_reduction(device, rng, name, axis, keepdims):
    x = normal(rng, (5, 7))
    check_reduction(name, x * (x > -0.8) * (np.arange(7) > 0), axis=axis, keepdims=keepdims)


@pytest.mark.parametrize("name", ["sum", "max"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((), None),
        ((1, 5), 0),
        ((3, 5), ()),
        ((3, 5, 7), 1),
        ((3, 5, 7), (2, 0)),
        ((2, 3, 5, 7), (1, 3)),
        ((1031, 3), 1),
        ((3, 4096), 1),
        ((3, 10007), 1),
        ((100003, 3), 0),
        ((257, 263), None),
        ((0, 3), 1),
    ],
    ids=str,
)
def test_shapes_and_axes(device, rng, name, shape, axis):
    check_reduction(name, normal(rng, shape) - np.float32(5), axis=axis)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[::-1, ::-3]], ids=["transposed", "stepped"])
def test_views(device, rng, view, axis):
    x = normal(rng, (37, 131)) + np.float32(1)
    check_reduction("sum", x, view, axis=axis)
    check_reduction("argmax", x, view, pt.int64, axis=axis)


def test_reductions_of_tensors_that_have_no_memory(device):
    check(lambda: pt.sum(pt.ones((3, 5000)), axis=1), [5000] * 3)
    check(lambda: pt.sum(pt.reshape(pt.arange(35), (5, 7)), axis=1), np.arange(35).reshape(5, 7).sum(1))
    check(lambda x: pt.sum(pt.broadcast_to(x, (7, 3)), axis=0), [7, 14, 21], [1.0, 2, 3])


@pytest.mark.parametrize("name", ["sum", "mean", "var", "any", "all"])
@pytest.mark.parametrize("axis", [0, 1])
def test_no_elements_give_the_neutral_value(device, name, axis):
    check_reduction(name, np.zeros((3, 0), np.float32).T if axis == 0 else np.zeros((3, 0), np.float32), axis=axis)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, np.uint64])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "argmin"])
def test_integers_and_bools_give_numpys_dtypes(device, rng, name, dtype):
    x = rng.integers(-100, 2 if dtype is np.bool_ else 0, (3, 300)).astype(dtype)
    check_reduction(name, x, dtype=pt.asarray(getattr(np, name)(x)).dtype, axis=1)


def test_sum_converts_to_its_dtype_first(device):
    check(lambda x: pt.sum(x, dtype=pt.int8), np.int8(44), [100.9, 100.9, 100.9], dtype=pt.int8)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_narrow_floats_are_added_in_float32(device, rng, dtype):
    check(pt.sum, 4096, np.ones(4096, dtype.numpy), dtype=dtype)
    check_reduction("mean", normal(rng, (70001, 3), dtype) + dtype.numpy.type(9), dtype=dtype, axis=0)


@pytest.mark.parametrize(("shape", "axis"), [((10**6,), 0), ((10**6, 3), 0), ((1000, 2, 1000), (0, 2))], ids=str)
def test_a_long_sum_does_not_drift(device, shape, axis):
    for found in both_ways(lambda x: pt.sum(x, axis=axis), np.full(shape, 1 / 255, np.float32)):
        np.testing.assert_allclose(found.numpy(), 10**6 / 255, rtol=1e-6)


def test_variance_does_not_cancel(device):
    check(lambda x: pt.var(x, correction=1), 5 / 3, np.float32(50000) + np.arange(4, dtype=np.float32))


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "all"])
@pytest.mark.parametrize("length", [7, 10007])
def test_nan_wins_and_the_first_of_equals_is_chosen(device, name, length):
    x = np.ones((4, length), np.float32)
    x[0, [3, -1]], x[1], x[2, [2, -2]], x[3, [4, -1]] = np.nan, -np.inf, 5, -5
    check_reduction(name, x, axis=1)


@pytest.mark.optimized
def test_argmax_counts_past_32_bits(device):
    if device == "emulator":
        pytest.skip("too large to emulate")
    x = pt.zeros(2**31 + 8, dtype=pt.int8)
    x[-1] = 1
    assert pt.argmax(x).item() == pt.jit(pt.argmax)(x).item() == 2**31 + 7


@pytest.mark.parametrize("axis", [None, 1, (0, 2), ()], ids=str)
def test_products_and_deviations(device, rng, axis):
    x, n = 1 + normal(rng, (3, 5, 4)) / 4, rng.integers(-9, 99, (3, 5, 4), np.int8)
    check(lambda x: pt.prod(x, axis=axis, keepdims=True), np.prod(wide(x), axis, keepdims=True), x, dtype=pt.float32)
    check(lambda n: pt.prod(n, axis=axis), np.prod(n, axis), n, dtype=pt.int64)
    check(lambda x: pt.std(x, axis=axis), np.std(wide(x), axis), x, dtype=pt.float32)


def test_a_product_overflows_only_if_its_result_does(device):
    x = np.tile(np.float32([1.4e30, 1 / 1.4e30]), 9001)
    np.testing.assert_allclose(pt.prod(pt.asarray(x)).item(), np.prod(wide(x)), rtol=1e-3)
    check(pt.prod, 0, np.float32([2.0**100] * 9 + [0]))


def test_a_product_has_gradients_at_zeros(device):
    x = np.float64([[2, 3, 4, 5], [2, 0, 4, 5], [0, 3, 0, 5]])
    for order in (1, 2):
        check_gradients(lambda x: pt.prod(x, axis=1), lambda x: x.prod(1), x, order=order)


def test_equal_elements_have_a_deviation_with_no_slope(device):
    check_gradients(lambda x: pt.std(x, axis=1, correction=1), lambda x: x.std(1), np.float32([[1, 1, 1], [1, 2, 4]]))
