"""Tensor Cores, the second way: a template whose tile, stages and epilogue you choose, as in CUTLASS.

The library's kernel brings the copy engine, the warps' roles and the barriers. You say

    tile      the rows and columns that a block computes, and the depth of a step. A larger tile loads less for each
              product, but there are fewer to share among the multiprocessors.
    stages    how many steps shared memory holds at once. More hide more of the memory's delay.
    epilogue  what happens to each sum while it is still in a register, which saves a pass over the result.
"""

import argparse

import numpy as np

import pentad as pt
from pentad import lang as pl


def swish(sums, bias):
    """An elementwise function in the kernel language. The sums are float32, and have not been rounded yet."""
    x = sums + bias
    return x * pl.sigmoid(x)


def main(device: str) -> None:
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(shape).astype(np.float16) for shape in ((150, 200), (200, 136), 136)]
    a, b, bias = (operand.astype(np.float64) for operand in operands)
    exact = (a @ b + bias) / (1 + np.exp(-(a @ b + bias)))

    for tile, stages in (((64, 64, 64), 4), ((64, 128, 64), 2)):
        layer = pt.blas.Gemm(tile, stages=stages, epilogue=swish, out_dtype=pt.float32)
        out = layer(*(pt.asarray(operand, device=device) for operand in operands))
        error = abs(out.numpy() - exact).max()
        assert error < 2e-4
        print(f"With the tile {tile} and {stages} stages, the largest error is {error:.0e}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
