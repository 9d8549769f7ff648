"""One kernel, seen as SIMT and as SIMD.

Both kinds of hardware apply one instruction to many numbers. They differ in who keeps track of the lanes.

    SIMT   A GPU's code describes one thread, with ordinary branches. Where a warp's threads disagree, the hardware
           runs both sides, and switches lanes off.
    SIMD   A CPU's code describes whole vectors, and has no branch for one lane. So the compiler turns each condition
           into a mask, and repeats a loop for as long as any lane needs it.

Either way, a group of lanes takes as long as its slowest.
"""

import argparse
import re

import numpy as np

import pentad as pt
from pentad import lang as pl


@pl.thread_kernel
def collatz(starts, out):
    """Counts the steps to 1, which differ wildly between neighbouring numbers."""
    i = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    n, steps = starts[i], 0
    while n != 1:
        n = n >> 1 if n & 1 == 0 else 3 * n + 1
        steps += 1
    out[i] = steps


def steps_in_python(n):
    return 0 if n == 1 else 1 + steps_in_python(3 * n + 1 if n % 2 else n // 2)


def excerpt(text, pattern):
    return "\n".join(f"    {' '.join(line.split())}" for line in text.splitlines() if re.search(pattern, line))


def main(device: str) -> None:
    numbers = np.arange(1, 257, dtype=np.int32)
    starts, out, launch = (
        pt.asarray(numbers, device=device),
        pt.zeros(256, dtype=pt.int32, device=device),
        collatz[8, 32],
    )
    launch(starts, out)
    steps = np.array([steps_in_python(n) for n in numbers.tolist()])
    np.testing.assert_array_equal(out.numpy(), steps)

    ptx = pt.explain(launch, starts, out, target="sm_90a", layers="ptx").layers["ptx"]
    print("SIMT: one thread's comparisons and branches, in PTX", excerpt(ptx, r"setp|bra\b"), sep="\n")
    x86 = pt.explain(launch, starts, out, target="AVX-512", layers="assembly").layers["assembly"]
    print(
        "SIMD: 16 threads at a time, under the masks %k1 to %k7, in AVX-512", excerpt(x86, r"zmm.*%k|kortest"), sep="\n"
    )

    for name, order in (("In order", numbers), ("Sorted by their steps", numbers[np.argsort(steps)])):
        with pl.emulate() as counts:
            launch(order, np.zeros_like(order))
        print(
            f"{name}, the warps take {counts.total.branches:,} branches, {counts.total.divergent_branches:,} divergent."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
