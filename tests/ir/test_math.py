"""The math functions against a wider type of NumPy's, on random bit patterns and on special values."""

import math

import numpy as np
import pytest

import pentad.lang as pl
from pentad.ir.math import FUNCTIONS, angles, division, floats, hyperbolic, logarithm, trigonometric
from pentad.ir.types import as_dtype
from pentad.lang.specialize import DEFAULT_THREADS, tile_template
from support.launching import Bench

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COUNT = 8192
ULPS = {"exp": 2, "expm1": 2, "log": 2, "log1p": 2, "tanh": 3, "erf": 3, "sin": 2, "cos": 2, "pow": 1.5}
KERNEL_FUNCTIONS = {name: getattr(pl, name) for name in ULPS if name != "pow"} | {"pow": lambda x, y: x**y}
# The functions that are no instructions, each with NumPy's name for it and its bound in ulps.
DERIVED = {
    "tan": (trigonometric.tan, 4),
    "arcsin": (angles.asin, 4),
    "arccos": (angles.acos, 4),
    "arctan": (angles.atan, 3),
    "arctan2": (angles.atan2, 3),
    "sinh": (hyperbolic.sinh, 4),
    "cosh": (hyperbolic.cosh, 4),
    "arcsinh": (hyperbolic.asinh, 3),
    "arccosh": (hyperbolic.acosh, 3),
    "arctanh": (hyperbolic.atanh, 3),
    "log2": (logarithm.log2, 2.5),
    "log10": (logarithm.log10, 2.5),
    "hypot": (floats.hypot, 1.5),
    "remainder": (division.remainder, 0.5),
}
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@tile_template
def map_tiles(function, out, inputs):
    start = pl.program_id(0) * 256
    pl.store(out, start, function(*[pl.load(x, start, [256]) for x in inputs]))


def apply(function, device, *arrays):
    bench = Bench(device)
    out = bench.poisoned(arrays[0].shape, as_dtype(arrays[0].dtype))
    grid, inputs = (pl.cdiv(len(arrays[0]), 256), 1, 1), tuple(map(bench.put, arrays))
    bench.run([map_tiles.launch(bench.target, grid, DEFAULT_THREADS, [function, out, inputs])])
    return bench.get(out)


def wide_erf(x):
    """A series whose terms are all positive, so nothing cancels."""
    size = np.minimum(abs(x), 7)
    term = total = size
    for n in range(1, 160):
        term = term * (2 * size * size / (2 * n + 1))
        total = total + term
    return np.copysign(total * np.exp(-size * size) / np.sqrt(np.arctan(x.dtype.type(1))), x)


def exact(name, *arrays):
    wide = np.float64 if arrays[0].dtype == np.float32 else np.longdouble
    if np.finfo(wide).nmant == np.finfo(arrays[0].dtype).nmant:
        pytest.skip("needs a long double that is wider than float64")
    oracle = {"erf": wide_erf, "pow": np.power}.get(name) or getattr(np, name)
    return oracle(*(array.astype(wide) for array in arrays))


def assert_within(ulps, result, wanted):
    """Signs, infinities, NaN and exact zeros must match."""
    info, rounded = np.finfo(result.dtype), wanted.astype(result.dtype)
    special, number = ~np.isfinite(rounded) | (wanted == 0), ~np.isnan(wanted)
    np.testing.assert_array_equal(result[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(result[number]), np.signbit(wanted[number]))
    exponent = np.maximum(np.frexp(wanted)[1] - 1, info.minexp) - info.nmant
    assert np.ldexp(abs(result - wanted), -exponent)[~special].max() <= ulps


def special_values(dtype):
    info = np.finfo(dtype)
    ends = np.array([info.smallest_subnormal, info.tiny, info.max], dtype)
    centres = np.concatenate([ends, np.log(ends), np.array([0, 0.5, 1, 2, 3, 1e10, 2 / info.eps], dtype)])
    sizes = np.concatenate([centres, np.nextafter(centres, -np.inf), np.nextafter(centres, np.inf)])
    return np.concatenate([sizes, -sizes, [np.nan]], dtype=dtype)


def arguments(name, dtype, rng):
    special, reach = special_values(dtype), 1.2 * math.log(np.finfo(dtype).max)
    patterns = np.frombuffer(rng.bytes(COUNT * special.itemsize), dtype)
    spread = [rng.normal(0, 2, COUNT), rng.uniform(-reach, reach, COUNT), 1 + rng.normal(0, 1e-4, COUNT)]
    x = np.concatenate([special, patterns, *spread], dtype=dtype)
    if name in ("arctan2", "hypot", "remainder", "nextafter", "floor_divide"):
        first, second = (each.ravel() for each in np.meshgrid(special, special))
        near = (x * rng.normal(0, 1, len(x))).astype(dtype)
        return [np.concatenate([x, x, first]), np.concatenate([rng.permutation(x), near, second])]
    if name != "pow":
        return [x]
    # Exponents that spread the results over the whole range, whole ones, and every pair of special values.
    spanning = rng.uniform(-reach, reach, len(x)) / np.log(abs(x))
    y = np.concatenate([spanning, rng.integers(-9, 10, len(x)), np.tile(special, len(special))], dtype=dtype)
    return [np.concatenate([abs(x), x, np.repeat(special, len(special))]), y]


@pytest.mark.optimized
@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accurate_over_the_whole_range(name, dtype, device, rng):
    arrays = arguments(name, dtype, rng)
    assert_within(ULPS[name], apply(KERNEL_FUNCTIONS[name], device, *arrays), exact(name, *arrays))


@both_dtypes
@pytest.mark.parametrize("name", DERIVED)
def test_derived_functions_are_accurate_over_the_whole_range(name, dtype, device, rng):
    (function, ulps), arrays = DERIVED[name], arguments(name, dtype, rng)
    assert_within(ulps, apply(function, device, *arrays), exact(name, *arrays))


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
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accurate_where_fma_rounds_twice(name, dtype, rng, monkeypatch):
    fused = floats.elementwise

    def unfused(op, *operands):
        return operands[0] * operands[1] + operands[2] if op == "fma" else fused(op, *operands)

    monkeypatch.setattr(floats, "elementwise", unfused)
    arrays = arguments(name, dtype, rng)
    assert_within(3, apply(FUNCTIONS[name], "cpu", *arrays), exact(name, *arrays))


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
