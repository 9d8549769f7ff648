"""Vector addition, at both levels of the language.

A launch runs a kernel once for each point of a grid. At the thread level, as in CUDA C, each point is a block of
threads, and the function says what one thread does. At the tile level, as in Triton, each point is a program that
works on whole tiles, and the compiler shares them out among a GPU's threads or a CPU's vector lanes.
"""

import argparse

import numpy as np

import pentad as pt
from pentad import lang as pl


@pl.thread_kernel
def add_by_threads(x, y, out):
    i = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    if i < out.shape[0]:  # The last block hangs over the end. Drop this line, and the emulator says who strayed.
        out[i] = x[i] + y[i]


@pl.thread_kernel
def add_by_fours(x, y, out):
    """A GPU reaches its bandwidth with 16 bytes an access. A grid of any size strides over the whole array."""
    first, threads = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x, pl.grid_dim.x * pl.block_dim.x
    fours = out.shape[0] // 4
    for i in range(first, fours, threads):
        xs, ys = pl.load_vector(x, 4 * i, 4), pl.load_vector(y, 4 * i, 4)
        pl.store_vector(out, 4 * i, [a + b for a, b in zip(xs, ys, strict=True)])
    for i in range(4 * fours + first, out.shape[0], threads):
        out[i] = x[i] + y[i]


@pl.kernel
def add_by_tiles(x, y, out, TILE: pl.const):
    """A tile's shape is known at compile time, hence `pl.const`. Loads and stores mind the array's end."""
    start = pl.program_id(0) * TILE
    pl.store(out, start, pl.load(x, start, (TILE,)) + pl.load(y, start, (TILE,)))


def main(device: str) -> None:
    n = 10_007
    a, b = np.random.default_rng(0).standard_normal((2, n), np.float32)
    x, y = pt.asarray(a, device=device), pt.asarray(b, device=device)
    outs = [pt.zeros_like(x) for _ in range(3)]

    add_by_threads[(pl.cdiv(n, 256),), (256,)](x, y, outs[0])
    add_by_fours[(4,), (256,)](x, y, outs[1])
    add_by_tiles[(pl.cdiv(n, 1024),)](x, y, outs[2], TILE=1024)

    for out in outs:
        np.testing.assert_array_equal(out.numpy(), a + b)
    print(f"All three kernels give NumPy's {n:,} sums on {x.device}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
