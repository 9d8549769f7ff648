import itertools
import operator

import numpy as np
import pytest

import pentad as pt
from pentad.graph.node import OPERATORS
from pentad.graph.sources import Input
from pentad.ir.types import DTYPES
from support.comparing import FLOATS, assert_close, both_ways, check, normal, wide

SMOOTH = ["exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos", "abs"]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
ARITHMETIC = [operator.add, operator.sub, operator.mul]
BITWISE = [operator.and_, operator.or_, operator.xor]
SPECIAL = np.array([0, -0.0, 1, -1, 0.5, -2, 3, np.inf, -np.inf, np.nan], np.float32)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_each(functions, *arrays, oracles=None):
    """Under `jit` the functions share one kernel. NumPy gives the dtype, and computes floats in float64."""
    for results in both_ways(lambda *xs: [function(*xs) for function in functions], *arrays):
        for found, oracle in zip(results, oracles or functions, strict=True):
            assert found.dtype.numpy == oracle(*arrays).dtype, oracle
            assert_close(found, oracle(*map(wide, arrays)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions_of_one_float(device, rng, dtype):
    x = np.concatenate([normal(rng, 101, dtype), SPECIAL.astype(dtype.numpy)])
    check_each([getattr(pt, name) for name in SMOOTH], x, oracles=[getattr(np, name) for name in SMOOTH])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_operators_on_floats_with_every_pair_of_special_values(device, rng, dtype):
    a, b = (np.concatenate([normal(rng, 37), x.ravel()]).astype(dtype.numpy) for x in np.meshgrid(SPECIAL, SPECIAL))
    shared = [*ARITHMETIC, *COMPARISONS, operator.truediv, operator.pow, lambda a, b: -a, lambda a, b: abs(a)]
    check_each([*shared, pt.maximum, pt.minimum], a, b, oracles=[*shared, np.maximum, np.minimum])


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_operators_on_integers_wrap_and_never_trap(device, dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 2, 7, 64, limits.max, limits.min, *([-1, -2, -7] if limits.min else [])], dtype)
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    shared = [*ARITHMETIC, *BITWISE, operator.floordiv, operator.mod, operator.truediv, operator.lshift]
    shared += [operator.rshift, operator.lt, operator.ge, lambda a, b: ~a, lambda a, b: abs(-a), lambda a, b: a**5]
    check_each([*shared, pt.maximum, pt.minimum], a, b, oracles=[*shared, np.maximum, np.minimum])


def test_operators_on_bools(device):
    a, b = np.array([False, False, True, True]), np.array([False, True, False, True])
    shared = [*BITWISE, *COMPARISONS, operator.add, operator.mul, lambda a, b: ~a, lambda a, b: abs(a)]
    check_each([*shared, pt.maximum, pt.minimum], a, b, oracles=[*shared, np.maximum, np.minimum])


def test_numbers_and_numpy_arrays_on_the_left(device):
    x = np.array([1, 2, 5, -3], np.int32)
    operators = [operator.sub, operator.floordiv, operator.mod, operator.lshift, operator.rshift, *BITWISE]
    check_each([lambda x, f=f: f(7, x) for f in [*operators, operator.truediv, operator.lt]], x)
    check(lambda x: 2**x, 2.0**x, x.astype(np.float32), dtype=pt.float32)
    check(lambda y: x - y, x - x[::-1], x[::-1], dtype=pt.int32)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift"])
def test_in_place_operators_on_integers(device, name):
    a, b, update = np.array([13, -7, 0], np.int32), np.array([2, 3, 1], np.int32), getattr(operator, f"i{name}")
    check(lambda x, y: (update(x, y), x)[1], update(a.copy(), b), a, b, dtype=pt.int32)


@pytest.mark.parametrize("update", [operator.itruediv, operator.ipow, operator.imatmul])
def test_in_place_operators_keep_a_narrower_float(device, rng, update):
    a, b = np.abs(normal(rng, (3, 3))), normal(rng, (3, 3), pt.float64)
    check(lambda x, y: (update(x, y), x)[1], update(wide(a), b), a, b, dtype=pt.float32)


def test_every_pair_of_dtypes_promotes_as_in_numpy():
    for a, b in itertools.product([dtype for dtype in DTYPES.values() if dtype is not pt.bfloat16], repeat=2):
        assert OPERATORS["add"](Input((), a)(), Input((2,), b)()).dtype.numpy == np.result_type(a.numpy, b.numpy)


@pytest.mark.parametrize(
    ("dtype", "other", "result"),
    [
        (pt.bfloat16, np.ones(1, np.float16), pt.float32),
        (pt.bfloat16, np.ones(1, np.int8), pt.bfloat16),
        (pt.bfloat16, np.ones(1, np.int32), pt.float64),
        (pt.uint8, np.ones(1, np.int8), pt.int16),
        (pt.float16, 1.0, pt.float16),
        (pt.int8, 1, pt.int8),
        (pt.int64, 1.0, pt.float32),
        (pt.bool, 1, pt.int64),
    ],
    ids=str,
)
def test_promotion_with_bfloat16_and_python_numbers(device, dtype, other, result):
    check(lambda x: x + other, [2], np.ones(1, dtype.numpy), dtype=result)


def test_a_python_float_keeps_all_its_bits_beside_float64(device):
    for found in both_ways(lambda x: x * 0.1, np.float64([3])):
        assert found.item() == 3 * 0.1


def test_signed_integers_and_uint64_compare_exactly(device):
    a, b = np.array([2**63 - 1, 2**53 + 1, -1, 5]), np.array([2**63, 2**53, 2**64 - 1, 5], np.uint64)
    check_each(COMPARISONS, a, b)


@pytest.mark.parametrize("source", [pt.bool, pt.int8, pt.uint64, pt.bfloat16, pt.float32], ids=str)
def test_conversions_follow_numpy(device, source):
    x = np.array([0, 1, 2.75, 100.5, 127]).astype(source.numpy)
    for results in both_ways(lambda x: [pt.astype(x, dtype) for dtype in DTYPES.values()], x):
        for found, dtype in zip(results, DTYPES.values(), strict=True):
            np.testing.assert_array_equal(found.numpy(), x.astype(dtype.numpy), strict=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [((), ()), ((1,), (4099,)), ((7, 1), (13,)), ((2, 1, 5, 1), (3, 1, 7)), ((0, 3), (1, 3)), ((3, 1), (0,))],
    ids=str,
)
def test_broadcasting(device, rng, first, second):
    a, b = normal(rng, first), normal(rng, second)
    check(lambda a, b: pt.where(a > 0, a - b, 2), np.where(a > 0, wide(a) - b, 2), a, b, dtype=pt.float32)


@pytest.mark.parametrize(
    "view",
    [lambda x: x.mT, lambda x: x[::-1, ::-1, ::-1], lambda x: x[:, ::2, 1::3], lambda x: x[1:, 5, ::-2]],
    ids=["transposed", "reversed", "stepped", "mixed"],
)
def test_views_as_operands(device, rng, view):
    x = normal(rng, (3, 67, 131))
    y = normal(rng, view(x).shape)
    check(lambda x, y: view(x) - y, view(wide(x)) - y, x, y)


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (lambda x: x // pt.asarray([2, -2]), [-7, 7], [-4, -4]),
        (lambda x: x % pt.asarray([2, -2]), [-7, 7], [1, -1]),
        (lambda x: x // 0, np.int32([5]), [0]),
        (pt.nn.functional.relu, [np.nan, -1, 2], [np.nan, 0, 2]),
        (lambda x: pt.astype(pt.astype(x, pt.float16), pt.float32), [65536.0], [np.inf]),
        (pt.sin, [1e10], [np.sin(1e10)]),
        (pt.tanh, [100.0], [1]),
        (lambda x: x**3, [-2.0], [-8]),
        (lambda x: x**0.5, [-2.0], [np.nan]),
        (lambda x: x**0, [0.0, np.nan], [1, 1]),
        (lambda x: x**-2, [-2.0, 0], [0.25, np.inf]),
        (lambda x: 1 / (x * 0.0) - 1 / (x * -0.0), [1.0], [np.inf]),
    ],
)
def test_values_that_are_easy_to_get_wrong(device, function, given, expected):
    check(function, expected, given)


def test_a_reversed_numpy_view_is_read_backwards():
    reversed_view = np.array([1, 2, 3], np.float32)[::-1]
    for x in (pt.asarray(reversed_view, device="cpu"), pt.from_dlpack(reversed_view)):
        assert (x * 2).numpy().tolist() == pt.jit(lambda x: x * 2)(x).numpy().tolist() == [6, 4, 2]
