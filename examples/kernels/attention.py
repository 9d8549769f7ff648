"""Causal attention that never stores its matrix of scores, by the method of FlashAttention (Dao et al., 2022).

softmax(Q Kᵀ / √d) V has a score for each query and key, which for a long text is far more than all its operands.
Here a program takes a tile of queries and walks over the keys. As in the softmax tutorial, it keeps each row's
largest score so far, and rescales what it has added up when that grows. On a GPU both products use Tensor Cores.
"""

import argparse
import math

import numpy as np

import pentad as pt
from pentad import lang as pl


@pl.kernel
def attention(q, k, v, out, QUERIES: pl.const, KEYS: pl.const, DEPTH: pl.const):
    """Each array has the shape (heads, positions, DEPTH)."""
    head, first = pl.program_id(1), pl.program_id(0) * QUERIES
    queries = pl.load(q, (head, first, 0), (QUERIES, DEPTH))
    rows = first + pl.arange(0, QUERIES)[:, None]

    # The loop carries these three tiles, in registers.
    largest = pl.full((QUERIES, 1), -math.inf, pl.float32)
    total, weighted = pl.zeros((QUERIES, 1)), pl.zeros((QUERIES, DEPTH))
    for start in range(0, first + QUERIES, KEYS):  # No query here sees a later key, which halves the work.
        scores = pl.dot(queries, pl.load(k, (head, start, 0), (KEYS, DEPTH)).T) * DEPTH**-0.5
        scores = pl.where(start + pl.arange(0, KEYS)[None, :] <= rows, scores, -math.inf)
        new = pl.maximum(largest, pl.max(scores, axis=1, keepdims=True))  # Finite: every row sees the first key.
        weights, rescale = pl.exp(scores - new), pl.exp(largest - new)
        total = total * rescale + pl.sum(weights, axis=1, keepdims=True)
        values = pl.load(v, (head, start, 0), (KEYS, DEPTH))
        largest, weighted = new, pl.dot(weights.to(values.dtype), values, weighted * rescale)
    pl.store(out, (head, first, 0), weighted / total)


def main(device: str) -> None:
    heads, positions, depth = 2, 150, 64
    operands = np.random.default_rng(0).standard_normal((3, heads, positions, depth)).astype(np.float16)
    q, k, v = (pt.asarray(operand, device=device) for operand in operands)
    out = pt.zeros_like(q)

    attention[(pl.cdiv(positions, 64), heads)](q, k, v, out, QUERIES=64, KEYS=64, DEPTH=depth)

    queries, keys, values = operands.astype(np.float64)
    weights = np.tril(np.exp(queries @ keys.mT / math.sqrt(depth)))
    exact = weights / weights.sum(axis=-1, keepdims=True) @ values
    np.testing.assert_allclose(out.numpy(), exact, atol=2e-3)
    print(f"The largest error is {abs(out.numpy() - exact).max():.0e}, in float16.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
