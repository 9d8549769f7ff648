"""Fourier transforms. `transform` reduces any length to lengths whose lines fit on the chip.

butterflies      short transforms, and the passes that make a longer one of them
lanes, threads   the kernels
signals          complex arrays, tables of roots of unity, and products with them
"""

import math
from typing import Any

from pentad import lang as pl
from pentad.library import fused
from pentad.library.fft import butterflies, lanes, signals, threads
from pentad.library.fft.signals import Signal, counter, each, first_points, number
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Scalar, merge_axes


def flops(n: int) -> int:
    """The usual count, which is that of radix 2."""
    return round(5 * n * math.log2(n))


def fast_length(least: int) -> int:
    """A length that needs few passes, and is at most a quarter more than `least`."""
    return min(odd << (pl.cdiv(least, odd) - 1).bit_length() for odd in (1, 3, 5, 7))


def transform(target: Target, x: Signal, out: Signal, axis: int, n: int, sign: int, scale: float = 1) -> list[Launch]:
    """out[k] = scale × Σ x[j] exp(sign × 2πi j k / n) along `axis`, on which each may have fewer than n points."""
    if out[0].size == 0:
        return []
    # The kernels take neighbours along the last other axis together, so that is the one that lies along memory.
    order = [*(i for i in x[0].order if i != axis % x[0].ndim), axis % x[0].ndim]
    views = merge_axes([view.permute(order) for view in (*x, *out)], 0, len(order) - 1)
    views = [view.broadcast_to((1, *view.shape)) if view.ndim == 1 else view for view in views]
    x, out, kernel = tuple(views[: len(x)]), tuple(views[len(x) :]), threads if target.has("threads") else lanes
    if x[0].size == 0:
        return [launch for part in out for launch in fused.clear(target, part)]
    if butterflies.prime_factors(n) is None:
        return _by_convolution(target, x, out, n, sign, scale)
    longest = kernel.longest(target, x[0].dtype)
    if n > longest:
        return _in_four_steps(target, x, out, n, sign, scale, longest)
    passes = butterflies.passes(n)
    twiddles, launches = signals.twiddles(target, passes, sign, x[0].dtype)
    return [*launches, kernel.schedule(target, x, out, twiddles, passes, sign, Scalar(x[0].dtype, scale))]


def _product(j: pl.Value, k: pl.Value, n: pl.Value) -> tuple[Any, Any]:
    return j * k, n


def _in_four_steps(target: Target, x: Signal, out: Signal, n: int, sign: int, scale: float, most: int) -> list[Launch]:
    """After Bailey (1990): as a matrix, transform the columns, turn each element, and transform the rows."""
    *batch, given = x[0].shape
    kept = out[0].shape[-1]
    dtype = x[0].dtype
    launches = []
    height = max(size for size in range(1, min(most, math.isqrt(n)) + 1) if n % size == 0)
    matrix = height, n // height
    if given < n:
        padded = signals.empty((*batch, n), dtype)[: len(x)]
        for part, whole in zip(x, padded, strict=True):
            launches += fused.pad(target, part, whole)
        x = padded
    result = out if kept == n else signals.empty((*batch, n), dtype)[: len(out)]
    columns, turned = (signals.empty((*batch, *matrix), dtype) for _ in range(2))
    roots = signals.empty(matrix, dtype)
    launches += transform(target, each(x, lambda view: view.reshape((*batch, *matrix))), columns, -2, height, sign)
    places = [counter(matrix, 0), counter(matrix, 1), number(matrix, n)]
    launches += signals.roots(target, _product, places, sign, roots)
    launches += signals.multiply(target, columns, roots, turned)
    transposed = each(result, lambda view: view.reshape((*batch, *matrix[::-1])).mT)
    launches += transform(target, turned, transposed, -1, n // height, sign, scale)
    if kept < n:
        for source, destination in zip(first_points(result, kept), out, strict=True):
            launches += fused.copy(target, source, destination)
    return launches


def _chirp(i: pl.Value, n: pl.Value, wraps_at: pl.Value, length: pl.Value) -> tuple[Any, Any]:
    distance = pl.where(i < wraps_at, i, length - i)
    return distance * distance, 2 * n


def _by_convolution(target: Target, x: Signal, out: Signal, n: int, sign: int, scale: float) -> list[Launch]:
    """After Bluestein (1970): j k = (j² + k² - (k - j)²) / 2, so this is a convolution, which any length can do."""
    *batch, given = x[0].shape
    kept = out[0].shape[-1]
    dtype = x[0].dtype
    length = fast_length(given + kept - 1)
    chirp, reverse, response = (signals.empty((size,), dtype) for size in (n, length, length))
    spun, spectrum, filtered, result = (signals.empty((*batch, size), dtype) for size in (given, length, length, kept))

    def fill(table: Signal, wraps_at: int, sign: int) -> list[Launch]:
        shape = table[0].shape
        inputs = [counter(shape, 0), *(number(shape, value) for value in (n, wraps_at, length))]
        return signals.roots(target, _chirp, inputs, sign, table)

    return [
        *fill(chirp, n, sign),
        *fill(reverse, kept, -sign),
        *transform(target, reverse, response, -1, length, -1),
        *signals.multiply(target, x, first_points(chirp, given), spun),
        *transform(target, spun, spectrum, -1, length, -1),
        *signals.multiply(target, spectrum, response, filtered),
        *transform(target, filtered, result, -1, length, 1, scale / length),
        *signals.multiply(target, result, first_points(chirp, kept), out),
    ]
