"""Prints the math functions' worst errors in ulps, for docs/math.md. It fails if one in float32 is over 4."""

import argparse
import math
import sys

import numpy as np

from pentad import lang as pl
from pentad.ir.math.floats import is_negative
from pentad.lang.specialize import DEFAULT_THREADS, tile_template
from support.launching import Bench
from support.math_functions import DERIVED, KERNEL_FUNCTIONS, apply, arguments, exact, ulps_off

_OF_TWO = ("pow", "arctan2", "hypot", "remainder")
_WIDTH, _PROGRAMS = 256, 1024


def _error(found, wanted):
    """As `ulps_off`, but on the device. An infinity counts as the power of two after the largest number."""
    a, b = (pl.minimum(pl.maximum(x, -(2.0**128)), 2.0**128) for x in (found.to(pl.float64), wanted))
    binade = (b.to(pl.int64, bitcast=True) & 0x7FF << 52).to(pl.float64, bitcast=True)
    error = abs(a - b) / (pl.minimum(pl.maximum(binade, 2.0**-126), 2.0**127) * 2.0**-23)
    error = pl.where((a == a) & (is_negative(a) == is_negative(b)), error, math.inf)
    return pl.where(b == b, error, pl.where(a == a, math.inf, 0.0).to(pl.float64))


@tile_template
def _sweep(function, out, rounds, stride):
    worst = pl.full((_WIDTH,), 0, pl.float64)
    for i in range(rounds):
        bits = ((pl.program_id(0) * rounds + i).to(pl.uint32) * _WIDTH + pl.arange(0, _WIDTH).to(pl.uint32)) * stride
        x = bits.to(pl.uint32).to(pl.float32, bitcast=True)
        worst = pl.maximum(worst, _error(function(x), function(x.to(pl.float64))))
    pl.store(out, (pl.program_id(0), 0), worst)


def swept(function, device, stride=1):
    """The worst error over float32's bit patterns, against the same function in float64."""
    bench, rounds = Bench(device), -(-(1 << 32) // (stride * _WIDTH * _PROGRAMS))
    out = bench.poisoned((_PROGRAMS, _WIDTH), pl.float64)
    bench.run([_sweep.launch(bench.target, (_PROGRAMS, 1, 1), DEFAULT_THREADS, [function, out, rounds, stride])])
    return float(bench.get(out).max())


def sampled(name, function, dtype, device, count):
    """The worst error on random and special arguments, against NumPy in a wider type."""
    with np.errstate(all="ignore"):
        arrays = arguments(name, dtype, np.random.default_rng(0), count // 4)
        return ulps_off(apply(function, device, *arrays), exact(name, *arrays))


def main():
    parser = argparse.ArgumentParser("python -m fuzz.ulps", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--stride", type=int, default=1, help="between the bit patterns that are swept")
    parser.add_argument("names", nargs="*", help="of the functions, by default all")
    options, worst = parser.parse_args(), 0
    print("| Function | float32, swept | float32 | float64 |\n| --- | --- | --- | --- |")
    functions = KERNEL_FUNCTIONS | {name: pair[0] for name, pair in DERIVED.items()}
    for name in options.names or functions:
        function = functions[name]
        every = None if name in _OF_TWO else swept(function, options.device, options.stride)
        single, double = (sampled(name, function, t, options.device, options.samples) for t in (np.float32, np.float64))
        print(f"| `{name}` | {'' if every is None else f'{every:.2f}'} | {single:.2f} | {double:.2f} |", flush=True)
        worst = max(worst, every or 0, single)
    return worst > 4


if __name__ == "__main__":
    sys.exit(main())
