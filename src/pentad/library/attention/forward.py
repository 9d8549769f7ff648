"""The result, and for each query the two numbers from which the gradients' kernels get its softmax again.

A program keeps each row's largest score so far, and rescales what it has added up when that grows. In decoding, there
are too few queries to fill a device. Then the keys are cut into parts, and a second kernel merges their results in
the same way.
"""

import math
from typing import Any

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library.attention import hopper
from pentad.library.attention.scores import Operands, weight
from pentad.library.attention.sizes import sizes
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_FEWEST_STEPS, _MOST_PARTS = 2, 64


def attend(target: Target, x: Operands, out: View, logs: View) -> list[Launch]:
    """`logs` is (*batch, queries, 2)."""
    tile = sizes(target, x, "forward")
    programs = math.prod(x.batch) * pl.cdiv(x.queries, tile.own)
    steps = max(1, pl.cdiv(x.keys, tile.step))
    wanted = target.units * (4 if target.has("threads") and tile.threads <= 128 else 1) // programs
    most = _MOST_PARTS if x.guard is None else 1  # Merging the parts is not guarded.
    share = pl.cdiv(steps, max(1, min(wanted, steps // _FEWEST_STEPS, most)))
    parts = pl.cdiv(steps, share)
    if hopper.suits(target, x) and (parts == 1 or x.causal or x.keys <= 8 * x.queries):
        return hopper.attend(target, x, out, logs, lambda guarded: attend(target, guarded, out, logs))
    partial = [
        view.broadcast_to((1, *view.shape)) if parts == 1 else View.empty((parts, *view.shape), logs.dtype)
        for view in (out, logs)
    ]
    options: dict[str, Any] = {"threads": tile.threads, "num_stages": tile.stages}
    wide = target.has("vectors") and x.v.dtype is pl.float16  # A CPU multiplies those in float32 anyway.
    launch = attention.bind(target, parts * programs, x, *partial, share * tile.step, tile, wide, **options)
    if parts == 1:
        return [launch]
    return [launch, merge_parts.bind(target, logs.size // 2, *partial, out, logs, tile.width)]


def _finite(largest: pl.Value) -> pl.Value:
    """While a row has seen no key, -inf minus -inf would be NaN."""
    return pl.where(largest == -math.inf, 0, largest)


def _finish(out: pl.Array, logs: pl.Array, at: Any, largest: pl.Value, total: pl.Value, weighted: pl.Value) -> None:
    """A row that sees no key gives zeros."""
    pl.store(out, at, weighted * pl.where(total == 0, 0, 1 / total))
    pl.store(logs, at, largest)
    pl.store(logs, (*at[:-1], 1), pl.log(total))


@tile_template
def attention(x: Operands, out: pl.Array, logs: pl.Array, share: int, TILE: pl.const, WIDE: pl.const) -> None:
    if x.is_idle():
        return
    tiles, dtype = pl.cdiv(x.queries, TILE.own), accumulator(x.q.dtype)
    *batch, part, number = unravel(pl.program_id(0), (*x.batch, out.shape[0], tiles))
    i = (tiles - 1 - number) * TILE.own  # Under a causal mask the last queries take longest, so they start first.
    queries = pl.load(x.q, (*batch, i, 0), (TILE.own, TILE.depth))

    def step(j: int, largest: pl.Value, total: pl.Value, weighted: pl.Value, at_edge: bool) -> tuple[pl.Value, ...]:
        keys = pl.load(x.k, (*batch, j, 0), (TILE.step, TILE.depth))
        if TILE.own == 1:  # Transposing the keys would take a CPU longer than this.
            products = pl.sum(queries.to(dtype) * keys.to(dtype), axis=1)[None, :]
        else:
            products = pl.dot(queries, keys.T)
        scores = x.scores(products, batch, i, j, at_edge)
        new = pl.maximum(largest, pl.max(scores, axis=1, keepdims=True))
        weights, rescale = (weight(y - _finite(new), x.q.dtype) for y in (scores, largest))
        values = pl.load(x.v, (*batch, j, 0), (TILE.step, TILE.width))
        values = values.to(dtype) if WIDE else values
        weighted = pl.dot(x.dropped(weights, batch, i, j).to(values.dtype), values, weighted * rescale)
        return new, total * rescale + pl.sum(weights, axis=1, keepdims=True), weighted

    state = (
        pl.full((TILE.own, 1), -math.inf, dtype),
        pl.zeros((TILE.own, 1), dtype),
        pl.zeros((TILE.own, TILE.width), dtype),
    )
    whole, end = x.keys_seen(i, TILE.own, TILE.step)
    start = part * share
    for j in range(start, pl.minimum(whole, start + share), TILE.step):
        state = step(j, *state, False)  # type: ignore[assignment]
    for j in range(pl.maximum(whole, start), pl.minimum(end, start + share), TILE.step):
        state = step(j, *state, True)  # type: ignore[assignment]
    _finish(out, logs, (part, *batch, i, 0), *state)


@tile_template
def merge_parts(results: pl.Array, their_logs: pl.Array, out: pl.Array, logs: pl.Array, WIDTH: pl.const) -> None:
    row = unravel(pl.program_id(0), out.shape[:-1])
    largest = pl.full((1,), -math.inf, logs.dtype)
    total = pl.zeros((1,), logs.dtype)
    weighted = pl.zeros((WIDTH,), logs.dtype)
    for part in range(results.shape[0]):
        own, log = (pl.load(their_logs, (part, *row, i), (1,)) for i in (0, 1))
        new = pl.maximum(largest, own)
        share = pl.exp(own - _finite(new) + log)
        rescale = pl.exp(largest - _finite(new))
        weighted = weighted * rescale + share * pl.load(results, (part, *row, 0), (WIDTH,))
        largest, total = new, total * rescale + share
    _finish(out, logs, (*row, 0), largest, total, weighted)
