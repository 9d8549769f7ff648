"""The kernels that `pentad bench kernels` times, as a user would write them. `triton_kernels` has their twins."""

import math

from pentad import lang as pl

EPSILON = 1e-5
GROUP = 8  # Programs take the result's tiles in bands of this many rows, so that they share factors in the cache.


@pl.kernel
def softmax(x: pl.Array, out: pl.Array, WIDTH: pl.const) -> None:
    at = (pl.program_id(0), 0)
    v = pl.load(x, at, shape=(1, WIDTH), fill=-math.inf).to(pl.float32)
    e = pl.exp(v - pl.max(v, axis=1, keepdims=True))
    pl.store(out, at, e / pl.sum(e, axis=1, keepdims=True))


@pl.kernel
def layer_norm(x: pl.Array, weight: pl.Array, bias: pl.Array, out: pl.Array, WIDTH: pl.const) -> None:
    at, n = (pl.program_id(0), 0), x.shape[1]
    v = pl.load(x, at, (WIDTH,)).to(pl.float32)
    centred = pl.where(pl.arange(0, WIDTH) < n, v - pl.sum(v) / n, 0)
    scale = 1 / pl.sqrt(pl.sum(centred * centred) / n + EPSILON)
    pl.store(out, at, centred * scale * pl.load(weight, 0, (WIDTH,)) + pl.load(bias, 0, (WIDTH,)))


@pl.kernel
def matmul(a: pl.Array, b: pl.Array, out: pl.Array, M: pl.const, N: pl.const, K: pl.const) -> None:
    band = GROUP * pl.cdiv(b.shape[1], N)
    first, place = pl.program_id(0) // band * GROUP, pl.program_id(0) % band
    height = pl.minimum(pl.cdiv(a.shape[0], M) - first, GROUP)
    row, column = (first + place % height) * M, place // height * N
    total = pl.zeros((M, N))
    for k in range(0, a.shape[1], K):
        total = pl.dot(pl.load(a, (row, k), (M, K)), pl.load(b, (k, column), (K, N)), total)
    pl.store(out, (row, column), total)


@pl.kernel
def add(x: pl.Array, y: pl.Array, out: pl.Array, WIDTH: pl.const) -> None:
    at = pl.program_id(0) * WIDTH
    pl.store(out, at, pl.load(x, at, (WIDTH,)) + pl.load(y, at, (WIDTH,)))


@pl.thread_kernel
def saxpy(a: float, x: pl.Array, y: pl.Array) -> None:
    i = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    if i < x.shape[0]:
        y[i] = a * x[i] + y[i]
