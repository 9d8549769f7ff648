"""Conversions to and from the 16-bit floats: in software, and however the device does them."""

import numpy as np
import pytest

import pentad.lang as pl
from pentad.ir.math import conversions
from pentad.ir.types import bfloat16, float16, float32, float64
from pentad.lang.specialize import DEFAULT_THREADS, tile_template
from support.launching import Bench

pytestmark = [
    pytest.mark.optimized,
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("half", [float16, bfloat16], ids=str),
]
both_ways = pytest.mark.parametrize("software", [True, False], ids=["software", "cast"])


@tile_template
def map_tiles(function, out, x):
    start = pl.program_id(0) * 256
    pl.store(out, start, function(pl.load(x, start, [256])))


def apply(function, device, x, dtype):
    bench = Bench(device)
    out, grid = bench.poisoned(x.shape, dtype), (pl.cdiv(len(x), 256), 1, 1)
    bench.run([map_tiles.launch(bench.target, grid, DEFAULT_THREADS, [function, out, bench.put(x)])])
    return bench.get(out)


def assert_same(result, wanted):
    """The same bits, except that any NaN will do for another."""
    number, bits = ~np.isnan(wanted), f"u{wanted.itemsize}"
    np.testing.assert_array_equal(~np.isnan(result), number)
    np.testing.assert_array_equal(result[number].view(bits), wanted[number].view(bits))


def every_value(half):
    return np.arange(1 << 16).astype(np.uint16).view(half.numpy)


def around_ties(half, wide):
    """Values just below, at and just above each tie between two halves, and what they must round to."""
    halves = every_value(half)
    halves = halves[: np.isinf(halves).argmax() + 1]
    values = halves.astype(np.float64)
    values[-1] = 2 * values[-2] - values[-3]  # In rounding, infinity stands where the next number would.
    ties = ((values[:-1] + values[1:]) / 2).astype(wide.numpy)
    even = halves[(np.arange(len(ties)) + 1) & ~1]
    x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    wanted = np.concatenate([halves[:-1], even, halves[1:]])
    return np.concatenate([x, -x]), np.concatenate([wanted, -wanted])


@both_ways
def test_widening_is_exact(half, software, device):
    x = every_value(half)
    widen = conversions.widen if software else lambda x: x.to(float32)
    assert_same(apply(widen, device, x, float32), x.astype(np.float32))


@both_ways
def test_narrowing_rounds_to_nearest_even(half, software, device, rng):
    near, rounded = around_ties(half, float32)
    patterns = np.frombuffer(rng.bytes(1 << 18), np.float32)
    others = np.concatenate([patterns, every_value(half).astype(np.float32)])

    def narrow(x):
        return conversions.narrow(x, half) if software else x.to(half)

    result = apply(narrow, device, np.concatenate([near, others]), half)
    assert_same(result, np.concatenate([rounded, others.astype(half.numpy)]))


@both_ways
def test_float64_is_rounded_once(half, software, device):
    near, rounded = around_ties(half, float64)
    extremes = np.array([0.0, -0.0, 1e-300, -1e-300, 1e300, -1e300, np.inf, -np.inf, np.nan])

    def narrow(x):
        return conversions.narrow(conversions.round_to_odd(x), half) if software else x.to(half)

    result = apply(narrow, device, np.concatenate([near, extremes]), half)
    assert_same(result, np.concatenate([rounded, extremes.astype(half.numpy)]))


def test_a_round_trip_is_not_optimised_away(half, device):
    x = np.array([65536, 1 + 2**-12, 1e-10], np.float32)
    result = apply(lambda x: x.to(half).to(float32), device, x, float32)
    assert_same(result, x.astype(half.numpy).astype(np.float32))
