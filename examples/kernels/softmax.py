"""Softmax in one pass over memory.

As separate operations, softmax reads its input three times, and stores what lies between them. Its speed is set by
those bytes and not by its arithmetic, so a kernel that keeps each row on the chip is several times as fast.
"""

import argparse
import math

import numpy as np

import pentad as pt
from pentad import lang as pl


@pl.kernel
def softmax(x, out, WIDTH: pl.const):
    """One program for each row. `WIDTH` is at least its length, and need not be a power of two."""
    at = (pl.program_id(0), 0)
    v = pl.load(x, at, shape=(1, WIDTH), fill=-math.inf)  # Past the row's end, exp gives 0.
    e = pl.exp(v - pl.max(v, axis=1, keepdims=True))  # Without the largest taken off, exp could overflow.
    pl.store(out, at, e / pl.sum(e, axis=1, keepdims=True))


@pl.kernel
def long_softmax(x, out, TILE: pl.const):
    """For rows that do not fit on the chip. The sum is kept relative to the largest element so far, and rescaled
    when that grows, so two passes suffice. The attention tutorial builds on this.
    """
    row = pl.program_id(0)
    largest, total = float(np.finfo(np.float32).min), 0.0  # Finite, because -inf minus -inf is NaN.
    for start in range(0, x.shape[1], TILE):
        v = pl.load(x, (row, start), (TILE,), fill=-math.inf)
        new = pl.maximum(largest, pl.max(v))
        largest, total = new, total * pl.exp(largest - new) + pl.sum(pl.exp(v - new))
    for start in range(0, x.shape[1], TILE):
        pl.store(out, (row, start), pl.exp(pl.load(x, (row, start), (TILE,)) - largest) / total)


def main(device: str) -> None:
    scores = 30 * np.random.default_rng(0).standard_normal((6, 1000), np.float32)
    scores[0, :900] = -math.inf  # A masked row.
    exact = np.exp(scores.astype(np.float64) - scores.max(axis=1, keepdims=True))
    exact /= exact.sum(axis=1, keepdims=True)

    @pt.jit  # Under jit, a kernel is one node of the graph, among Pentad's own operations.
    def both(x):
        short, long = pt.zeros_like(x), pt.zeros_like(x)
        softmax[(x.shape[0],)](x, short, WIDTH=x.shape[1])
        long_softmax[(x.shape[0],)](x, long, TILE=256)
        return short, long

    for name, out in zip(("In one tile", "In a loop"), both(pt.asarray(scores, device=device)), strict=True):
        np.testing.assert_allclose(out.numpy(), exact, rtol=1e-5, atol=1e-9)
        print(f"{name}: the largest error is {abs(out.numpy() - exact).max():.0e}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
