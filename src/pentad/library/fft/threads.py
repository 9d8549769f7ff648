"""The transform for blocks of threads. A block's lines are read once and written once.

Each thread takes a butterfly at a time in its registers. Between passes, the points change hands in shared memory.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from pentad import lang as pl
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import DType
from pentad.lang.scalars import unravel
from pentad.lang.specialize import thread_template
from pentad.lang.threads import load_aligned, store_aligned
from pentad.library.fft.butterflies import Complex, Pass, butterfly
from pentad.library.fft.signals import Side, Signal, is_paired
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Scalar, View

_MOST_THREADS, _MOST_POINTS = 256, 4096  # Of a block.
_BANKS = 16  # In pairs. A gap after every so many points spreads the first pass's strided writes over all of them.


def longest(target: Target, dtype: DType) -> int:
    return min(_MOST_POINTS, 1 << (target.near_bytes // (4 * dtype.itemsize)).bit_length() - 1)


@dataclass(frozen=True)
class Plan:
    passes: tuple[Pass, ...]
    sign: int
    lines: int  # Of a block.
    across: tuple[bool, bool]  # Whether neighbours in memory belong to different lines, in the input and the output.

    @property
    def n(self) -> int:
        return math.prod(self.passes[-1])

    @property
    def threads(self) -> int:
        butterflies = self.lines * self.n // max(radix for _, radix in self.passes)
        return pl.cdiv(butterflies, pl.cdiv(butterflies, _MOST_THREADS) * WARP) * WARP


def _side(x: Signal) -> Side:
    """Pairs get one more axis."""
    if is_paired(x):
        return Side((replace(x[0], shape=(*x[0].shape, 2), strides=(*x[0].strides, 1)),), True)
    return Side(x, False)


def _shape(side: Side) -> tuple[Any, ...]:
    return side.parts[0].shape[: -1 if side.paired else None]


def schedule(
    target: Target, x: Signal, out: Signal, twiddles: View, passes: tuple[Pass, ...], sign: int, scale: Scalar
) -> Launch:
    (*batch, lines, _), n = out[0].shape, math.prod(passes[-1])
    reads_across, writes_across = (0 < abs(view.strides[-2]) < abs(view.strides[-1]) for view in (x[0], out[0]))
    most = min(longest(target, scale.dtype) // n, _MOST_THREADS)
    if not (reads_across or writes_across):  # More blocks hide more waiting.
        most = min(most, pl.cdiv(_MOST_POINTS // 2, n))
    plan = Plan(passes, sign, most, (reads_across, writes_across))
    blocks = math.prod(batch) * pl.cdiv(lines, plan.lines)
    return transform_in_threads.bind(target, blocks, _side(x), _side(out), twiddles, scale, plan, threads=plan.threads)


@thread_template
def transform_in_threads(x: Side, out: Side, twiddles: pl.Array, scale: pl.Value, PLAN: pl.const) -> None:
    *batches, lines, _ = _shape(out)
    *batch, number = unravel(pl.block_idx.x, (*batches, pl.cdiv(lines, PLAN.lines)))
    staged = pl.shared((PLAN.lines, _spaced(PLAN.n) | 1, 2), scale.dtype)
    for position in pl.static_range(len(PLAN.passes)):
        _run_pass(x, out, staged, twiddles, scale, (*batch, number * PLAN.lines), PLAN, position)


def _spaced(point: Any) -> Any:
    return point + point // _BANKS


def _run_pass(
    x: Side, out: Side, staged: pl.Array, twiddles: pl.Array, scale: pl.Value, corner: Any, plan: Plan, position: int
) -> None:
    done, radix = plan.passes[position]
    is_first = position == 0
    is_last = position == len(plan.passes) - 1
    (*batch, top), count, results = corner, plan.n // radix, []
    across = plan.across[0] if is_first else is_last and plan.across[1]
    for start in range(0, plan.lines * count, plan.threads):
        own = start + pl.thread_idx.x
        line, j = unravel(own, (None, plan.lines))[::-1] if across else unravel(own, (None, count))
        active = start + plan.threads <= plan.lines * count or own < plan.lines * count
        k = unravel(j, (None, done))[1]
        places = [j + t * count for t in range(radix)]
        if is_first:
            points = [_load(x, (*batch, top + line, place), active) for place in places]
        else:
            points = [Complex(*load_aligned(staged, (line, _spaced(place)), 2, active)) for place in places]
            points[1:] = [z * Complex(*load_aligned(twiddles, [t * done + k], 2)) for t, z in enumerate(points[1:], 1)]
        first = (j - k) * radix + k
        results += [(line, first + q * done, z, active) for q, z in enumerate(butterfly(points, plan.sign))]
    if is_last:
        for line, place, z, active in results:
            _store(out, (*batch, top + line, place), (z.re * scale, z.im * scale), active)
        return
    if not is_first:
        pl.sync_threads()  # All have read the last pass's points.
    for line, place, z, active in results:
        store_aligned(staged, (line, _spaced(place)), (z.re, z.im), active)
    pl.sync_threads()


def _exists(side: Side, at: Any, active: Any) -> pl.Value:
    *_, lines, points = _shape(side)
    return (at[-2] < lines) & (at[-1] < points) & active


def _load(side: Side, at: Any, active: Any) -> Complex:
    mask = _exists(side, at, active)
    if side.paired:
        return Complex(*load_aligned(side.parts[0], (*at, 0), 2, mask))
    real, *imaginary = (load_aligned(part, at, 1, mask)[0] for part in side.parts)
    return Complex(real, imaginary[0] if imaginary else 0.0)


def _store(side: Side, at: Any, values: tuple[pl.Value, pl.Value], active: Any) -> None:
    for i, part in enumerate(side.parts):
        place, own = ((*at, 0), values) if side.paired else (at, values[i : i + 1])
        store_aligned(part, place, own, _exists(side, at, active))
