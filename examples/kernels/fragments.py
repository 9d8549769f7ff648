"""Tensor Cores, the first way: warp-level fragments, as in CUDA's WMMA.

A Tensor Core multiplies small matrices that lie spread over the registers of a warp's 32 threads. Such a matrix is a
*fragment*. You declare one, fill or load it, multiply, and store it, and the whole warp makes each of these calls.
Everything else is yours: which warp takes which part, and how the factors get near. This kernel reads them straight
from the device's memory. src/pentad/bench/fragments.py adds a ring of stages in shared memory.

It needs Tensor Cores or the emulator. On other devices, the error names the feature `mma`.
"""

import argparse

import numpy as np

import pentad as pt
from pentad import lang as pl

PART, DEPTH = 32, 16  # Each of a block's 2 × 2 warps computes a square of the result.
LEFT = pl.fragment("a", (PART, DEPTH), pl.float16)
RIGHT = pl.fragment("b", (DEPTH, PART), pl.float16)
SUMS = pl.fragment("accumulator", (PART, PART), pl.float32)


@pl.thread_kernel
def gemm(alpha, a, b, beta, c):
    """c = alpha × a @ b + beta × c. Past an array's edge, a load gives zeros and a store does nothing."""
    warp = pl.thread_idx.x // pl.warp_size
    top, left = (2 * pl.block_idx.y + warp // 2) * PART, (2 * pl.block_idx.x + warp % 2) * PART
    total = SUMS.fill(0)
    for k in range(0, a.shape[1], DEPTH):
        total = pl.mma_sync(LEFT.load(a, (top, k)), RIGHT.load(b, (k, left)), total)
    # Which lane holds which element is the hardware's affair, but it is the same in fragments that are declared alike.
    total.map(lambda new, old: alpha * new + beta * old, SUMS.load(c, (top, left))).store(c, (top, left))


def main(device: str) -> None:
    rng, (m, n, k) = np.random.default_rng(0), (100, 72, 120)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
    c = rng.standard_normal((m, n), np.float32)
    x, y, z = (pt.asarray(matrix, device=device) for matrix in (a, b, c))

    gemm[(pl.cdiv(n, 2 * PART), pl.cdiv(m, 2 * PART)), (4 * pl.warp_size,)](1.5, x, y, -1.0, z)

    error = abs(z.numpy() - (1.5 * a.astype(np.float64) @ b - c)).max()
    assert error < 1e-4
    print(f"The largest error is {error:.0e}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
