"""The complex functions, against NumPy's in a wider type, on random bit patterns and on special values."""

import math

import numpy as np
import pytest

import pentad as pt
from pentad.ir.math.complex_plane import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
inf, nan, pi = math.inf, math.nan, math.pi

# Where the array API says something other than C libraries, or NumPy has no care for special values.
DEMANDED = {
    "tanh": [(inf, 2, 1, 0), (inf, inf, 1, 0), (0, inf, 0, nan), (0, nan, 0, nan), (nan, 0, nan, 0)],
    "acosh": [(0, nan, nan, pi / 2), (0, 0, 0, pi / 2)],
    "expm1": [(-0.0, 0, 0, 0), (inf, 0, inf, 0), (-inf, inf, -1, 0), (inf, nan, inf, nan), (nan, 0, nan, 0)],
    "log1p": [(-1, 0, -inf, 0), (-inf, 1, inf, pi), (inf, inf, inf, pi / 4), (nan, inf, inf, nan)],
}
# The part that is an angle. Where it is infinite, the result's signs are not specified.
ANGLES = dict.fromkeys(["exp", "expm1", "sinh", "cosh", "tanh"], np.imag) | dict.fromkeys(
    ["sin", "cos", "tan"], np.real
)


def join(a, b, dtype):
    z = np.empty(len(a), dtype)
    z.real, z.imag = a, b
    return z


def arguments(dtype, rng, count=2048):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-10, 0.5, 1, 2, 30, np.log(info.max) + 0.3, 1e10, info.max, inf]
    special = np.array([*sizes, *(-np.array(sizes)), nan])
    a, b = (x.ravel() for x in np.meshgrid(special, special))
    patterns = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    spread = rng.standard_normal((2, count)) * 10.0 ** rng.uniform(-6, 3, (2, count))
    near_poles = rng.choice([1, -1, 1j, -1j], count) + join(*spread, dtype) / 1000
    circle = np.exp(1j * rng.uniform(-pi, pi, count))
    return np.concatenate([join(a, b, dtype), patterns, join(*spread, dtype), near_poles, circle], dtype=dtype)


def exact(name, z):
    wide = z.astype(np.complex128 if z.dtype == np.complex64 else np.clongdouble)
    if np.finfo(wide.dtype).nmant == np.finfo(z.dtype).nmant:
        pytest.skip("needs a long double that is wider than float64")
    if name not in ("expm1", "log1p"):
        return getattr(np, name)(wide)
    series = sum(wide**n / (math.factorial(n) if name == "expm1" else -n * (-1) ** n) for n in range(1, 20))
    plain = np.exp(wide) - 1 if name == "expm1" else np.log(join(wide.real + 1, wide.imag, wide.dtype))
    return np.where(abs(wide) < 0.05, series, plain)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, np.complex64) for name in FUNCTIONS]
    + [(name, np.complex128) for name in ("expm1", "log", "sqrt", "cosh", "tanh", "acos", "atanh")],
)
def test_accurate_over_the_whole_plane(name, dtype, device, rng):
    z = arguments(dtype, rng)
    found, wanted, info = getattr(pt, name)(pt.asarray(z)).numpy(), exact(name, z), np.finfo(dtype)
    if name in ("acosh", "tanh", "tan"):  # `DEMANDED` has these on an axis beside a NaN, where C has changed.
        z, found, wanted = (x[~np.isnan(z) | ((z.real != 0) & (z.imag != 0))] for x in (z, found, wanted))
    size = abs(join(*(np.nan_to_num(x, posinf=0, neginf=0) for x in (wanted.real, wanted.imag)), wanted.dtype))
    for ours, theirs in ((found.real, wanted.real), (found.imag, wanted.imag)):
        rounded = theirs.astype(ours.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(abs(ours[~finite]), abs(rounded[~finite]))
        assert (abs(ours - theirs) <= 6 * info.eps * size + 2 * info.smallest_subnormal)[finite].all()
        signed = ~np.isnan(z) & ~np.isnan(theirs) & np.isfinite(ANGLES.get(name, np.zeros_like)(z))
        signed &= (rounded != 0) | ((name not in ("expm1", "log1p")) & (np.isfinite(z) | (name not in ("tan", "tanh"))))
        np.testing.assert_array_equal(np.signbit(ours[signed]), np.signbit(theirs[signed]))


@pytest.mark.parametrize("name", DEMANDED)
def test_special_cases_of_the_array_api(name, device):
    a, b, u, v = np.array(DEMANDED[name]).T
    found = getattr(pt, name)(pt.asarray(join(a, b, np.complex128))).numpy()
    for ours, wanted in ((found.real, u), (found.imag, v)):
        np.testing.assert_allclose(ours, wanted, rtol=1e-15)
        assert not np.signbit(ours[wanted == 0]).any()
