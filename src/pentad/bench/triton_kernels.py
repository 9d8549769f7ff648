"""The twins in Triton of `user_kernels`, with the same masks at the arrays' edges. Only Triton's users import this."""

import triton
import triton.language as tl

from pentad.bench import user_kernels

EPSILON, GROUP = tl.constexpr(user_kernels.EPSILON), tl.constexpr(user_kernels.GROUP)


@triton.jit
def softmax(x, out, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at, inside = tl.program_id(0) * n + columns, columns < n
    v = tl.load(x + at, inside, -float("inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, 0))
    tl.store(out + at, e / tl.sum(e, 0), inside)


@triton.jit
def layer_norm(x, weight, bias, out, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    at, inside = tl.program_id(0) * n + columns, columns < n
    v = tl.load(x + at, inside, 0).to(tl.float32)
    centred = tl.where(inside, v - tl.sum(v, 0) / n, 0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 0) / n + EPSILON)
    tl.store(out + at, centred * scale * tl.load(weight + columns, inside) + tl.load(bias + columns, inside), inside)


@triton.jit
def matmul(a, b, out, m, n, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    band = GROUP * tl.cdiv(n, N)
    first, place = tl.program_id(0) // band * GROUP, tl.program_id(0) % band
    height = tl.minimum(tl.cdiv(m, M) - first, GROUP)
    rows = (first + place % height) * M + tl.arange(0, M)[:, None]
    columns, steps = place // height * N + tl.arange(0, N)[None, :], tl.arange(0, K)
    left, right = a + rows * depth + steps[None, :], b + steps[:, None] * n + columns
    total = tl.zeros((M, N), tl.float32)
    for k in range(0, depth, K):
        x = tl.load(left, (rows < m) & (steps[None, :] < depth - k), 0)
        y = tl.load(right, (steps[:, None] < depth - k) & (columns < n), 0)
        total = tl.dot(x, y, total)
        left, right = left + K, right + K * n
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def add(x, y, out, n, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)
