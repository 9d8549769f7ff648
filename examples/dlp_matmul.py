"""A matrix product on the simulated deep-learning processor, from scalar loops to sixteen cores.

Each step keeps the one before and adds one idea. All run on the chip `dlp-m`, and are checked against NumPy.
docs/dlp-kernels.md explains the calls.
"""

import numpy as np

import pentad as pt
from pentad import lang as pl
from pentad.lang import accelerator


@pl.function
def inner_products(a, b, out, N):
    for i in range(N):
        for j in range(N):
            total = 0
            for k in range(N):
                total += a[i, k].to(pl.int32) * b[k, j].to(pl.int32)
            out[i, j] = total


@pl.kernel
def from_dram(a, b, out, N: pl.const):
    """The core waits for every element to come from off the chip."""
    inner_products(a, b, out, N)


@pl.kernel
def from_nram(a, b, out, N: pl.const):
    """DMA brings each matrix in one transfer. The same loops then read a scratchpad."""
    left, right = accelerator.nram((N, N), pl.int8), accelerator.nram((N, N), pl.int8)
    sums = accelerator.nram((N, N), pl.int32)
    accelerator.copy_in(left, a, (0, 0))
    accelerator.copy_in(right, b, (0, 0))
    inner_products(left, right, sums, N)
    accelerator.copy_out(out, (0, 0), sums)


@pl.kernel
def by_tiles(a, b, out, TILE: pl.const, DEPTH: pl.const):
    """One instruction multiplies two tiles. With one buffer each, the next copy waits for it, and it for the copy."""
    left, right = accelerator.nram((TILE, DEPTH), pl.int8), accelerator.wram((DEPTH, TILE), pl.int8)
    sums = accelerator.nram((TILE, TILE), pl.int32)
    for i in range(0, a.shape[0], TILE):
        for j in range(0, b.shape[1], TILE):
            for k in range(0, a.shape[1], DEPTH):
                accelerator.copy_in(left, a, (i, k))
                accelerator.copy_in(right, b, (k, j))
                accelerator.matmul(sums, left, right, accumulate=k > 0)
            accelerator.copy_out(out, (i, j), sums)


@pl.kernel
def overlapped(a, b, out, TILE: pl.const, DEPTH: pl.const, MULTICAST: pl.const):
    """Steps take two buffers in turn, so a copy fills one while the matrix unit reads the other.

    The programs share out the result's tiles. Neighbours lie in one column, and so need the same tiles of `b`.
    """
    left, right = accelerator.nram((2, TILE, DEPTH), pl.int8), accelerator.wram((2, DEPTH, TILE), pl.int8)
    sums = accelerator.nram((2, TILE, TILE), pl.int32)
    down, across, step = pl.cdiv(a.shape[0], TILE), pl.cdiv(b.shape[1], TILE), 0
    for number in range(pl.program_id(0), down * across, pl.num_programs(0)):
        i, j, total = number % down * TILE, number // down * TILE, sums[number // pl.num_programs(0) % 2]
        for k in range(0, a.shape[1], DEPTH):
            accelerator.copy_in(left[step % 2], a, (i, k))
            accelerator.copy_in(right[step % 2], b, (k, j), multicast=MULTICAST)
            accelerator.matmul(total, left[step % 2], right[step % 2], accumulate=k > 0)
            step += 1
        accelerator.copy_out(out, (i, j), total)


TILES = {"TILE": 64, "DEPTH": 256}
SMALL, LARGE, CORES = 24, 1024, 16  # Scalar loops over the large size would take hours to simulate.
STEPS = [
    ("Scalars from DRAM", SMALL, lambda *x: from_dram[1](*x, N=SMALL)),
    ("Scalars from NRAM", SMALL, lambda *x: from_nram[1](*x, N=SMALL)),
    ("Tensor instructions", SMALL, lambda *x: by_tiles[1](*x, TILE=SMALL, DEPTH=SMALL)),
    ("The same, larger", LARGE, lambda *x: by_tiles[1](*x, **TILES)),
    ("Two buffers", LARGE, lambda *x: overlapped[1](*x, **TILES, MULTICAST=False)),
    ("Sixteen cores", LARGE, lambda *x: overlapped[CORES](*x, **TILES, MULTICAST=False)),
    ("Multicast", LARGE, lambda *x: overlapped[CORES](*x, **TILES, MULTICAST=True)),
]


def main() -> list[float]:
    """Returns each step's multiply-adds a cycle."""
    rng, rates = np.random.default_rng(0), []
    for name, n, launch in STEPS:
        factors = rng.integers(-128, 128, (2, n, n), np.int8)
        a, b = (pt.asarray(factor, device="dlp") for factor in factors)
        out = pt.asarray(np.zeros((n, n), np.int32), device="dlp")
        with pt.dlp.simulate("dlp-m") as run:
            launch(a, b, out)
        np.testing.assert_array_equal(out.numpy(), np.matmul(*factors.astype(np.float64)))
        rates.append(n**3 / run.cycles)
        print(f"{name:20} n = {n:<5} {run.cycles:10,} cycles {rates[-1]:12,.3f} multiply-adds a cycle")
    return rates


if __name__ == "__main__":
    main()
