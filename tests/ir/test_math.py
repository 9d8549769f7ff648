"""The math functions against a wider type of NumPy's, on random bit patterns and on special values."""

import numpy as np
import pytest

import pentad.lang as pl
from fuzz import ulps
from pentad.ir.math import FUNCTIONS, division, floats, logarithm, trigonometric
from support.math_functions import COUNT, DERIVED, KERNEL_FUNCTIONS, ULPS, apply, arguments, exact, ulps_off

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_within(bound, result, wanted):
    assert ulps_off(result, wanted) <= bound


@pytest.mark.optimized
@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accurate_over_the_whole_range(name, dtype, device, rng):
    arrays = arguments(name, dtype, rng)
    assert_within(ULPS[name], apply(KERNEL_FUNCTIONS[name], device, *arrays), exact(name, *arrays))


@both_dtypes
@pytest.mark.parametrize("name", DERIVED)
def test_derived_functions_are_accurate_over_the_whole_range(name, dtype, device, rng):
    (function, bound), arrays = DERIVED[name], arguments(name, dtype, rng)
    assert_within(bound, apply(function, device, *arrays), exact(name, *arrays))


@both_dtypes
def test_nextafter_is_exact(dtype, device, rng):
    x, y = arguments("nextafter", dtype, rng)
    assert_within(0, apply(floats.nextafter, device, x, y), np.nextafter(x, y))


@both_dtypes
def test_floor_division_is_exact_while_the_quotient_fits(dtype, device, rng):
    x, y = arguments("floor_divide", dtype, rng)
    found, wanted = apply(division.floor_divide, device, x, y), exact("floor_divide", x, y)
    infinite = np.isinf(x) | np.isinf(y)  # The array API asks for the floor of x / y there, unlike Python.
    wanted[infinite] = np.floor(x / y)[infinite]
    fits = abs(wanted) < 0.25 / np.finfo(dtype).eps
    assert_within(0, found[fits], wanted[fits])
    assert_within(3, found, wanted)


@both_dtypes
def test_logarithms_of_exact_powers_are_whole(dtype, device):
    twos, tens = np.arange(-149, 128), np.arange(11 if dtype is np.float32 else 23)
    np.testing.assert_array_equal(apply(logarithm.log2, device, (2.0**twos).astype(dtype)), twos)
    np.testing.assert_array_equal(apply(logarithm.log10, device, np.array([10 ** int(n) for n in tens], dtype)), tens)


@both_dtypes
@pytest.mark.parametrize("name", [*FUNCTIONS, "tan"])
def test_accurate_where_fma_rounds_twice(name, dtype, rng, monkeypatch):
    fused = floats.elementwise

    def unfused(op, *operands):
        return operands[0] * operands[1] + operands[2] if op == "fma" else fused(op, *operands)

    monkeypatch.setattr(floats, "elementwise", unfused)
    arrays = arguments(name, dtype, rng)
    function, bound = (
        (trigonometric.tan, 3.3) if name == "tan" else (FUNCTIONS[name], 2 if name in ("sin", "cos") else 3)
    )
    assert_within(bound, apply(function, "cpu", *arrays), exact(name, *arrays))


@both_dtypes
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_next_to_a_multiple_of_half_pi(name, dtype, device):
    closest_of_all = 16367173 * 2.0**72 if dtype is np.float32 else 6381956970095103 * 2.0**797
    x = np.append(np.arange(1, COUNT) * (np.pi / 2), closest_of_all).astype(dtype)
    assert_within(2, apply(KERNEL_FUNCTIONS[name], device, x), exact(name, x))


@both_dtypes
def test_powers_that_fit_are_exact(dtype, device):
    limit = 2 / float(np.finfo(dtype).eps)
    cases = [(x, y, x**y) for x in range(-300, 301) for y in range(53) if abs(x**y) < limit]
    cases += [(2, y, 2.0**y) for y in range(-149, 128)] + [(x * x, 0.5, x) for x in range(4096)]
    x, y, wanted = (np.array(column, dtype) for column in zip(*cases, strict=True))
    np.testing.assert_array_equal(apply(KERNEL_FUNCTIONS["pow"], device, x, y), wanted)


@both_dtypes
@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_levels_off_at_one(name, dtype, device):
    result = apply(KERNEL_FUNCTIONS[name], device, np.linspace(2, 30, 10 * COUNT, dtype=dtype))
    assert result.max() == result[-1] == 1


def test_scalars_give_the_same_bits_as_tiles(rng):
    def total(x):
        return sum(function(x) for name, function in KERNEL_FUNCTIONS.items() if name != "pow") + x**x

    @pl.kernel
    def one_at_a_time(x, out):
        out[pl.program_id(0)] = total(x[pl.program_id(0)])

    x = rng.uniform(0, 3, 100).astype(np.float32)
    out = np.empty_like(x)
    one_at_a_time[(len(x),)](x, out)
    np.testing.assert_array_equal(out, apply(total, "cpu", x))


@pytest.mark.parametrize(
    ("function", "lowest", "highest"),
    [
        (pl.sqrt, 0.49, 0.5),
        (lambda x: x * (1 + 3 * 2.0**-23 * (x.dtype is pl.float32)), 5, 7),
        (lambda x: x + 0.0 if x.dtype is pl.float32 else x, np.inf, np.inf),
    ],
    ids=["rounded", "three steps off", "the wrong zero"],
)
def test_the_sweep_over_all_of_float32_finds_the_worst_error(function, lowest, highest, device):
    assert lowest <= ulps.swept(function, device, stride=1 << 14) <= highest
