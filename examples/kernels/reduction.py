"""A sum of many numbers, in which threads have to cooperate.

Each thread first adds up its own share, with no help. What is left is to combine the threads: within a warp by
shuffles, within a block through shared memory, and across blocks by an atomic or a second launch.
"""

import argparse

import numpy as np

import pentad as pt
from pentad import lang as pl

THREADS, ALL_LANES = 256, 0xFFFFFFFF


@pl.function  # It loops a number of times that is known only at run time.
def own_share(x):
    total = 0.0
    for i in range(pl.block_idx.x * THREADS + pl.thread_idx.x, x.shape[0], pl.grid_dim.x * THREADS):
        total += x[i]
    return total


@pl.thread_kernel
def sum_by_tree(x, out):
    """Halves the partial sums in each round. Without the barrier, the emulator reports a race."""
    partial, t = pl.shared((THREADS,), pl.float32), pl.thread_idx.x
    partial[t] = own_share(x)
    half = THREADS // 2
    while half > 0:
        pl.sync_threads()
        if t < half:
            partial[t] += partial[t + half]
        half //= 2
    if t == 0:
        pl.atomic_add(out, 0, partial[0])


def warp_sum(value):
    """Lanes exchange registers, with no memory and no barrier. This loop is plain Python, so it is unrolled."""
    for distance in (16, 8, 4, 2, 1):
        value += pl.shfl_xor_sync(ALL_LANES, value, distance)
    return value


@pl.thread_kernel
def sum_by_shuffles(x, out):
    """One barrier in place of eight."""
    of_warps = pl.shared((THREADS // pl.warp_size,), pl.float32)
    warp, lane = pl.thread_idx.x // pl.warp_size, pl.lane_id()
    total = warp_sum(own_share(x))
    if lane == 0:
        of_warps[warp] = total
    pl.sync_threads()
    if warp == 0:
        total = warp_sum(of_warps[lane] if lane < of_warps.shape[0] else 0.0)
        pl.atomic_add(out, 0, total, mask=lane == 0)


@pl.kernel
def sum_by_tiles(x, out, TILE: pl.const):
    """`pl.sum` becomes those shuffles on a GPU. Each program leaves its own sum, so no atomic is needed."""
    totals = pl.zeros((TILE,))
    for start in range(pl.program_id(0) * TILE, x.shape[0], pl.num_programs(0) * TILE):
        totals += pl.load(x, start, (TILE,))
    out[pl.program_id(0)] = pl.sum(totals)


def main(device: str) -> None:
    numbers = np.random.default_rng(0).random(50_021, np.float32)
    x, blocks = pt.asarray(numbers, device=device), 8
    outs = {name: pt.zeros(1, device=device) for name in ("a tree", "shuffles", "tiles")}

    # Atomics arrive in any order, so the last bits of these two sums may change from run to run.
    sum_by_tree[(blocks,), (THREADS,)](x, outs["a tree"])
    sum_by_shuffles[(blocks,), (THREADS,)](x, outs["shuffles"])
    # Two launches add in a fixed order.
    partial = pt.zeros(blocks, device=device)
    sum_by_tiles[(blocks,)](x, partial, TILE=1024)
    sum_by_tiles[(1,)](partial, outs["tiles"], TILE=1024)

    for name, out in outs.items():
        np.testing.assert_allclose(out.numpy(), numbers.sum(dtype=np.float64), rtol=1e-6)
        print(f"By {name}: {float(out[0]):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
