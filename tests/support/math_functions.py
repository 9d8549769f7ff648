"""The math functions, their bounds in ulps, arguments that span their range, and their values in a wider type."""

import math
import unittest

import numpy as np

import pentad.lang as pl
from pentad.ir.math import angles, division, floats, hyperbolic, logarithm, trigonometric
from pentad.ir.types import as_dtype
from pentad.lang.specialize import DEFAULT_THREADS, tile_template
from support.launching import Bench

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
        raise unittest.SkipTest("needs a long double that is wider than float64")
    oracle = {"erf": wide_erf, "pow": np.power}.get(name) or getattr(np, name)
    return oracle(*(array.astype(wide) for array in arrays))


def ulps_off(result, wanted):
    """The worst error. It is infinite unless signs, infinities, NaN and exact zeros match."""
    info, rounded = np.finfo(result.dtype), wanted.astype(result.dtype)
    special, number = ~np.isfinite(rounded) | (wanted == 0), ~np.isnan(wanted)
    if not np.array_equal(result[special], rounded[special], equal_nan=True) or np.isnan(result[number]).any():
        return math.inf
    if (np.signbit(result) != np.signbit(wanted))[number].any():
        return math.inf
    exponent = np.maximum(np.frexp(wanted)[1] - 1, info.minexp) - info.nmant
    return float(np.ldexp(abs(result - wanted), -exponent)[~special].max())


def special_values(dtype):
    info = np.finfo(dtype)
    ends = np.array([info.smallest_subnormal, info.tiny, info.max], dtype)
    centres = np.concatenate([ends, np.log(ends), np.array([0, 0.5, 1, 2, 3, 1e10, 2 / info.eps], dtype)])
    sizes = np.concatenate([centres, np.nextafter(centres, -np.inf), np.nextafter(centres, np.inf)])
    return np.concatenate([sizes, -sizes, [np.nan]], dtype=dtype)


def arguments(name, dtype, rng, count=COUNT):
    special, reach = special_values(dtype), 1.2 * math.log(np.finfo(dtype).max)
    patterns = np.frombuffer(rng.bytes(count * special.itemsize), dtype)
    spread = [rng.normal(0, 2, count), rng.uniform(-reach, reach, count), 1 + rng.normal(0, 1e-4, count)]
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
