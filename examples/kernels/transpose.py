"""A transpose without bank conflicts.

Device memory moves in sectors of 32 bytes, so a warp's accesses should be neighbours: they should *coalesce*. A
transpose reads rows and writes columns, and only one of the two can. The remedy is to turn each tile in shared
memory, which has a rule of its own. Its words lie in 32 banks, in turn, and a bank serves one word at a time.

The emulator counts both costs, whichever device runs the kernels. Print its `counts` to see them line by line.
"""

import argparse

import numpy as np

import pentad as pt
from pentad import lang as pl

SIDE, ROWS = 32, 8  # A block of 32 × 8 threads moves a tile of 32 × 32.


@pl.thread_kernel
def directly(x, out):
    """A warp writes one word into each of 32 sectors."""
    top, column = pl.block_idx.y * SIDE, pl.block_idx.x * SIDE + pl.thread_idx.x
    for row in range(top + pl.thread_idx.y, top + SIDE, ROWS):
        if row < x.shape[0] and column < x.shape[1]:
            out[column, row] = x[row, column]


@pl.thread_kernel
def through_shared(x, out, PADDING: pl.const):
    """With rows of 32 words, a column lies in one bank. With 33, it lies in all of them."""
    tile = pl.shared((SIDE, SIDE + PADDING), pl.float32)
    top, left, lane = pl.block_idx.y * SIDE, pl.block_idx.x * SIDE, pl.thread_idx.x
    for i in range(pl.thread_idx.y, SIDE, ROWS):
        if top + i < x.shape[0] and left + lane < x.shape[1]:
            tile[i, lane] = x[top + i, left + lane]
    pl.sync_threads()
    for j in range(pl.thread_idx.y, SIDE, ROWS):
        if top + lane < x.shape[0] and left + j < x.shape[1]:
            out[left + j, top + lane] = tile[lane, j]


@pl.kernel
def by_tiles(x, out):
    """At the tile level, the compiler goes through shared memory, and pads it. A CPU turns blocks in registers."""
    top, left = pl.program_id(1) * SIDE, pl.program_id(0) * SIDE
    pl.store(out, (left, top), pl.load(x, (top, left), (SIDE, SIDE)).T)


def main(device: str) -> None:
    matrix = np.random.default_rng(0).standard_normal((96, 136), np.float32)
    x = pt.asarray(matrix, device=device)
    grid, block = (pl.cdiv(x.shape[1], SIDE), pl.cdiv(x.shape[0], SIDE)), (SIDE, ROWS)
    ways = {
        "Directly": lambda x, out: directly[grid, block](x, out),
        "Through shared memory": lambda x, out: through_shared[grid, block](x, out, PADDING=0),
        "Through padded shared memory": lambda x, out: through_shared[grid, block](x, out, PADDING=1),
        "By tiles": lambda x, out: by_tiles[grid](x, out),
    }
    for name, transpose in ways.items():
        out = pt.zeros(x.shape[::-1], device=device)
        transpose(x, out)
        np.testing.assert_array_equal(out.numpy(), matrix.T)
        with pl.emulate() as counts:
            transpose(pt.asarray(matrix), pt.empty(out.shape))
        print(f"{name}: {counts.total.wasted_sectors:,} wasted sectors, {counts.total.bank_conflicts:,} bank conflicts")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, emulator, opencl or cuda")
    main(parser.parse_args().device)
