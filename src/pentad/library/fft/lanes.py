"""The transform for vector units. Each lane takes a line of its own, so no butterfly needs a shuffle.

A program transposes its lines into scratch memory, runs the passes there, and transposes them back.
"""

import math
from dataclasses import replace
from typing import Any

from pentad import lang as pl
from pentad.ir.types import DType
from pentad.lang.array import restride
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import load_window, scratch, store_window
from pentad.library.fft.butterflies import Complex, Pass, butterfly
from pentad.library.fft.signals import Side, Signal, is_paired
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Scalar, View


def longest(target: Target, dtype: DType) -> int:
    """A program's two copies of its lines may spill from the second-level cache: four steps would cost more."""
    return (target.near_bytes // 2 if target.has("scratchpads") else 4 << 20) // (4 * target.vector_bytes)


def _side(x: Signal) -> Side:
    *outer, points = x[0].shape
    if is_paired(x) and x[0].strides[-1] == 2:
        return Side((replace(x[0], shape=(*outer, 2 * points), strides=(*x[0].strides[:-1], 1)),), True)
    return Side(x, False)


def schedule(
    target: Target, x: Signal, out: Signal, twiddles: View, passes: tuple[Pass, ...], sign: int, scale: Scalar
) -> Launch:
    *batch, lines, _ = out[0].shape
    width = target.vector_bytes // scale.dtype.itemsize
    programs = math.prod(batch) * pl.cdiv(lines, width)
    return transform_in_lanes.bind(target, programs, _side(x), _side(out), twiddles, scale, (passes, sign, width))


@tile_template
def transform_in_lanes(x: Side, out: Side, twiddles: pl.Array, scale: pl.Value, PLAN: pl.const) -> None:
    passes, sign, width = PLAN
    *batches, lines, _ = out.parts[0].shape
    *batch, number = unravel(pl.program_id(0), (*batches, pl.cdiv(lines, width)))
    at, n = (*batch, number * width), math.prod(passes[-1])
    # Rows 2 j and 2 j + 1 hold the two parts of point j.
    source, destination = (scratch((2 * pl.cdiv(n, width) * width, width), scale.dtype) for _ in range(2))
    for part, rows in _rows(x, source):
        for j in range(0, rows.shape[1], width):
            tile = pl.zeros((width, width), scale.dtype) if part is None else pl.load(part, (*at, j), (width, width))
            store_window(rows, (0, j), tile, ragged=False)
    for done, radix in passes:
        for start in range(0, n // radix, done):
            for k in range(done):
                points = [_load(source, start + k + t * (n // radix)) for t in range(radix)]
                if done > 1:
                    points[1:] = [z * _twiddle(twiddles, t * done + k) for t, z in enumerate(points[1:], 1)]
                for q, z in tuple(enumerate(butterfly(points, sign))):
                    _store(destination, start * radix + k + q * done, z, scale if done == 1 else None)
        source, destination = destination, source
    for part, rows in _rows(out, source):
        if part is not None:
            for j in range(0, part.shape[-1], width):
                pl.store(part, (*at, j), load_window(rows, (0, j), (width, width), ragged=False))


def _rows(side: Side, buffer: pl.Array) -> tuple[tuple[pl.Array | None, pl.Array], ...]:
    """Each array of a side, or None for a missing part, and the transposed view of the buffer that matches it."""
    if side.paired:
        return ((side.parts[0], buffer.mT),)
    shape = buffer.shape[0] // 2, buffer.shape[1]
    return tuple((part, restride(buffer, (i, 0), shape, (2, 1)).mT) for i, part in enumerate((*side.parts, None)[:2]))


def _twiddle(table: pl.Array, i: Any) -> Complex:
    return Complex(*(load_window(table, (i, part), (1,), ragged=False) for part in (0, 1)))


def _load(buffer: pl.Array, j: Any) -> Complex:
    return Complex(*(load_window(buffer, (2 * j + part, 0), buffer.shape[1:], ragged=False) for part in (0, 1)))


def _store(buffer: pl.Array, j: Any, z: Complex, scale: pl.Value | None) -> None:
    for part, tile in enumerate((z.re, z.im)):
        store_window(buffer, (2 * j + part, 0), tile if scale is None else tile * scale, ragged=False)
