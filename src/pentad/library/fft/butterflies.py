"""Short transforms in registers, and how a longer one is made of them. Values are tiles or scalars.

A transform of n = r₁ r₂ ... points takes one pass for each *radix* r, in Stockham's order, which needs no final
shuffle. Before a pass, `done` is the product of the earlier radices. Its butterfly j, with k = j mod done,

    reads       the points j + t n / r, for t below r
    turns       point t by exp(±2πi t k / (r done)), which is entry t done + k of the *twiddles*
    transforms  these r points
    writes      result q to the point (j - k) r + k + q done
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad import lang as pl

PRIMES = (13, 11, 7, 5, 3, 2)  # Those that have butterflies.
_LARGEST_RADIX = 16


@dataclass(frozen=True)
class Complex:
    re: Any
    im: Any

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex | complex) -> Complex:
        c, s = (other.real, other.imag) if isinstance(other, complex) else (other.re, other.im)
        return Complex(pl.fma(self.re, c, -(self.im * s)), pl.fma(self.re, s, self.im * c))

    def times_i(self, sign: int) -> Complex:
        return Complex(-self.im, self.re) if sign > 0 else Complex(self.im, -self.re)

    def plus(self, other: Complex, weight: float) -> Complex:
        return Complex(pl.fma(other.re, weight, self.re), pl.fma(other.im, weight, self.im))


class Pass(NamedTuple):
    done: int
    radix: int


def prime_factors(n: int) -> list[int] | None:
    """From the largest, or None if one has no butterfly."""
    found = []
    for prime in PRIMES:
        while n % prime == 0:
            found.append(prime)
            n //= prime
    return found if n == 1 else None


def passes(n: int) -> tuple[Pass, ...]:
    """Each prime joins the first radix that has room for it."""
    radices = [1]
    for prime in prime_factors(n) or ():
        place = next((i for i, radix in enumerate(radices) if radix * prime <= _LARGEST_RADIX), len(radices))
        radices[place : place + 1] = [prime * math.prod(radices[place : place + 1])]
    return tuple(Pass(math.prod(radices[:i]), radix) for i, radix in enumerate(radices))


def butterfly(x: Sequence[Complex], sign: int) -> list[Complex]:
    """Σ x[t] exp(sign × 2πi t q / r) for each q, by Cooley and Tukey's recursion."""
    r = len(x)
    if r <= 2:
        return list(x) if r == 1 else [x[0] + x[1], x[0] - x[1]]
    if r in PRIMES:
        return _of_odd_prime(x, sign)
    outer = 4 if r % 4 == 0 and r > 4 else next(prime for prime in PRIMES if r % prime == 0)
    inner = [butterfly(x[t::outer], sign) for t in range(outer)]
    rows = [butterfly([_turned(y[k], t * k, r, sign) for t, y in enumerate(inner)], sign) for k in range(r // outer)]
    return [row[q] for q in range(outer) for row in rows]


def _turned(z: Complex, numerator: int, denominator: int, sign: int) -> Complex:
    """By that share of a whole turn. Quarter turns cost nothing."""
    quarters, rest = divmod(4 * numerator, denominator)
    if rest:
        return z * cmath.exp(sign * 2j * math.pi * numerator / denominator)
    for _ in range(quarters):
        z = z.times_i(sign)
    return z


def _of_odd_prime(x: Sequence[Complex], sign: int) -> list[Complex]:
    """Points t and r - t meet the same cosines and opposite sines, and so do results q and r - q."""
    r, half = len(x), range(1, len(x) // 2 + 1)
    sums = [x[t] + x[r - t] for t in half]
    differences = [x[t] - x[r - t] for t in half]
    results = [sum(sums, x[0])] * r
    for q in half:
        angles = [2 * math.pi * t * q / r for t in half]
        even = x[0]
        odd = Complex(differences[0].re * math.sin(angles[0]), differences[0].im * math.sin(angles[0]))
        for z, angle in zip(sums, angles, strict=True):
            even = even.plus(z, math.cos(angle))
        for z, angle in zip(differences[1:], angles[1:], strict=True):
            odd = odd.plus(z, math.sin(angle))
        results[q], results[r - q] = even + odd.times_i(sign), even - odd.times_i(sign)
    return results
