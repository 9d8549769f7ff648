"""A matrix product, tuned step by step: on-chip memory, tensor instructions, and many cores.

A product of n × n matrices does 2n³ operations on 3n² numbers. So it can be bound by arithmetic, but only if each
number that is fetched is used many times. The first three steps run on one core, or one multiprocessor of a GPU.
"""

import argparse
import time

import numpy as np

import pentad as pt
from pentad import lang as pl

SIDE = 16


@pl.thread_kernel
def from_memory(a, b, out):
    """One block walks over the result. Each multiplication costs two loads from the device's memory."""
    for top in range(0, out.shape[0], SIDE):
        for left in range(0, out.shape[1], SIDE):
            row, column, total = top + pl.thread_idx.y, left + pl.thread_idx.x, 0.0
            for k in range(a.shape[1]):
                total += a[row, k].to(pl.float32) * b[k, column]
            out[row, column] = total


@pl.thread_kernel
def on_chip(a, b, out):
    """The block fetches a square of each factor into shared memory, where each number serves 16 threads."""
    of_a = pl.shared((SIDE, SIDE), pl.float32)
    of_b = pl.shared((SIDE, SIDE), pl.float32)
    y, x = pl.thread_idx.y, pl.thread_idx.x
    for top in range(0, out.shape[0], SIDE):
        for left in range(0, out.shape[1], SIDE):
            total = 0.0
            for start in range(0, a.shape[1], SIDE):
                of_a[y, x], of_b[y, x] = a[top + y, start + x], b[start + y, left + x]
                pl.sync_threads()
                for k in pl.static_range(SIDE):
                    total = pl.fma(of_a[y, k], of_b[k, x], total)
                pl.sync_threads()  # Nobody may refill the squares while another still reads them.
            out[top + y, left + x] = total


@pl.kernel
def by_tiles(a, b, out, M: pl.const, N: pl.const, K: pl.const):
    """`pl.dot` runs on a GPU's Tensor Cores, while the next tiles are on their way. A CPU sums in vector registers.

    The programs share out the tiles of the result, so the same kernel serves one core and all of them.
    """
    across = pl.cdiv(out.shape[1], N)
    for tile in range(pl.program_id(0), pl.cdiv(out.shape[0], M) * across, pl.num_programs(0)):
        top, left, total = tile // across * M, tile % across * N, pl.zeros((M, N))
        for k in range(0, a.shape[1], K):
            total = pl.dot(pl.load(a, (top, k), (M, K)), pl.load(b, (k, left), (K, N)), total)
        pl.store(out, (top, left), total)


# The best sizes depend on the device. Tuning tries each once, on copies, and keeps its choice on disk.
SIZES = [(64, 64, 32, 4), (128, 128, 64, 8), (128, 256, 64, 8)]
tuned = pl.autotune([pl.Config({"M": m, "N": n, "K": k}, num_warps=warps) for m, n, k, warps in SIZES])(by_tiles)


def seconds(run, device):
    run()  # The first launch compiles.
    times = []
    for _ in range(3):
        device.synchronize()
        start = time.perf_counter()
        run()
        device.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def main(device: str) -> None:
    chosen = pt.device(device)
    n = {"emulator": 32, "cuda": 2048}.get(chosen.name, 256)  # The first two kernels need a multiple of 16.
    factors = np.random.default_rng(0).standard_normal((2, n, n)).astype(np.float16)
    a, b = (pt.asarray(factor, device=chosen) for factor in factors)
    exact = np.matmul(*factors.astype(np.float64))
    steps = {
        "From memory": lambda out: from_memory[1, (SIDE, SIDE)](a, b, out),
        "On-chip memory": lambda out: on_chip[1, (SIDE, SIDE)](a, b, out),
        "Tensor instructions": lambda out: by_tiles[1](a, b, out, M=64, N=64, K=32),
        "Many cores": lambda out: by_tiles[pl.cdiv(n, 64) ** 2](a, b, out, M=64, N=64, K=32),
        "Tuned sizes": lambda out: tuned[lambda meta: pl.cdiv(n, meta["M"]) * pl.cdiv(n, meta["N"])](a, b, out),
    }
    before = None
    for name, step in steps.items():
        out = pt.zeros((n, n), device=chosen)
        rate = 2 * n**3 / seconds(lambda: step(out), chosen) / 1e9
        np.testing.assert_allclose(out.numpy(), exact, atol=2e-6 * n)
        print(f"{name:20} {rate:12,.3f} GFLOP/s" + (f" {rate / before:8.1f} ×" if before else ""))
        before = rate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
