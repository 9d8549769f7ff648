"""The gradients. With the softmax's weights p and the result's gradient g,

    of the values    pᵀ g
    of the scores    d = p × (g vᵀ - overlap), where a query's overlap is the inner product of its g and its result
    of the queries   d k × scale, and of the keys dᵀ q × scale

Queries and keys each have a kernel, and both compute the weights. One kernel would need atomics, and their order.
"""

import math
from typing import Any

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library.attention import hopper
from pentad.library.attention.scores import Operands
from pentad.library.attention.sizes import sizes
from pentad.library.operands import positions
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


def gradients(target: Target, x: Operands, g: View, logs: View, overlaps: View, *outs: View) -> list[Launch]:
    """`outs` are the gradient of the queries, or those of the keys and the values."""
    if hopper.suits(target, x, g):

        def portable(guarded: Operands) -> list[Launch]:
            return gradients(target, guarded, g, logs, overlaps, *outs)

        return hopper.gradients(target, x, g, logs, overlaps, outs, portable)
    kernel, name = (attention_by_queries, "queries") if len(outs) == 1 else (attention_by_keys, "keys")
    tile = sizes(target, x, name)
    programs = math.prod(x.batch) * pl.cdiv(outs[0].shape[-2], tile.own)
    arguments = x, g, logs, overlaps, *outs, tile
    return [kernel.bind(target, programs, *arguments, threads=tile.threads, num_stages=tile.stages)]


@tile_template
def attention_by_queries(
    x: Operands, g: pl.Array, logs: pl.Array, overlaps: pl.Array, out: pl.Array, TILE: pl.const
) -> None:
    if x.is_idle():
        return
    tiles, dtype = pl.cdiv(x.queries, TILE.own), x.q.dtype
    *batch, number = unravel(pl.program_id(0), (*x.batch, tiles))
    i = (tiles - 1 - number) * TILE.own
    at = (*batch, i, 0)
    queries = pl.load(x.q, at, (TILE.own, TILE.depth))
    gradient = pl.load(g, at, (TILE.own, TILE.width))
    largest, log, overlap = (
        pl.load(y, (*batch, i, c), (TILE.own, 1)) for y, c in ((logs, 0), (logs, 1), (overlaps, 0))
    )

    def step(j: int, total: pl.Value, at_edge: bool) -> pl.Value:
        keys = pl.load(x.k, (*batch, j, 0), (TILE.step, TILE.depth))
        values = pl.load(x.v, (*batch, j, 0), (TILE.step, TILE.width))
        weights = x.weights(x.scores(pl.dot(queries, keys.T), batch, i, j, at_edge), largest, log)
        of_weights = x.dropped(pl.dot(gradient, values.T), batch, i, j)
        return pl.dot((weights * (of_weights - overlap)).to(dtype), keys, total)

    total = pl.zeros((TILE.own, TILE.depth), accumulator(dtype))
    whole, end = x.keys_seen(i, TILE.own, TILE.step)
    for j in range(0, whole, TILE.step):
        total = step(j, total, False)
    for j in range(whole, end, TILE.step):
        total = step(j, total, True)
    pl.store(out, at, total * x.scale)


@tile_template
def attention_by_keys(
    x: Operands, g: pl.Array, logs: pl.Array, overlaps: pl.Array, of_k: pl.Array, of_v: pl.Array, TILE: pl.const
) -> None:
    """Its scores are transposed, so that they are the left factor of each later product, and stay in registers."""
    if x.is_idle():
        return
    *batch, number = unravel(pl.program_id(0), (*x.batch, pl.cdiv(x.keys, TILE.own)))
    j, dtype = number * TILE.own, x.q.dtype
    at = (*batch, j, 0)
    keys = pl.load(x.k, at, (TILE.own, TILE.depth))
    values = pl.load(x.v, at, (TILE.own, TILE.width))

    def step(i: Any, by_keys: pl.Value, by_values: pl.Value, at_edge: bool) -> Any:
        queries = pl.load(x.q, (*batch, i, 0), (TILE.step, TILE.depth))
        gradient = pl.load(g, (*batch, i, 0), (TILE.step, TILE.width))
        largest, log, overlap = (
            pl.load(y.mT, (*batch, r, i), (1, TILE.step)) for y, r in ((logs, 0), (logs, 1), (overlaps, 0))
        )
        weights = x.weights(x.scores(pl.dot(keys, queries.T), batch, i, j, at_edge, by_keys=True), largest, log)
        if_query = pl.where(positions(weights.shape, 1, i) < x.queries, weights, 0) if at_edge else weights
        by_values = pl.dot(x.dropped(if_query, batch, i, j, by_keys=True).to(dtype), gradient, by_values)
        of_weights = x.dropped(pl.dot(values, gradient.T), batch, i, j, by_keys=True)
        return pl.dot((if_query * (of_weights - overlap)).to(dtype), queries, by_keys), by_values

    sums = tuple(pl.zeros((TILE.own, size), accumulator(dtype)) for size in (TILE.depth, TILE.width))
    # The tiles of queries on the diagonal, and a last one that is not whole, are the edge.
    first = j // TILE.step * TILE.step if x.causal else 0
    whole = x.queries // TILE.step * TILE.step
    past = pl.minimum(pl.cdiv(j + TILE.own - 1, TILE.step) * TILE.step, whole) if x.causal else 0
    for i in range(past, whole, TILE.step):
        sums = step(i, sums[0], sums[1], False)
    for i in range(first, pl.maximum(past, first) + x.queries - whole, TILE.step):
        sums = step(pl.where(i < past, i, whole), sums[0], sums[1], True)
    pl.store(of_k, at, sums[0] * x.scale)
    pl.store(of_v, at, sums[1])
