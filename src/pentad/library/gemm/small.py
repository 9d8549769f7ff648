"""Batches of small matrices on Tensor Cores. They wait for memory, and share nothing between them.

So there is no shared memory and no barrier: each warp takes a matrix, or a quarter of one, straight into fragments.
"""

import math

from pentad import lang as pl
from pentad.ir.instructions.matrix import MMA_COLUMNS, MMA_ROWS, mma_depth
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import thread_template
from pentad.library.gemm import sums
from pentad.library.gemm.problem import Product
from pentad.library.gemm.tiles import Corner
from pentad.library.operands import Work
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target

_LONGEST_SIDE, _LARGEST_PART, _WARPS = 64, 32, 4


def suits(target: Target, product: Product) -> bool:
    m, n, k = product.sizes
    # The copy engine's boxes suit matrices that nearly fill them.
    fills_boxes = target.has("wgmma") and product.dtype.is_half and min(m, n, k) > _LARGEST_PART
    is_small = product.batches > 1 and k > 0 and max(m, n, k) <= _LONGEST_SIDE and not fills_boxes
    return is_small and not product.pieces and mma_depth(product.dtype, target.features) > 0


def _side(size: int, least: int) -> int:
    """Of a warp's part: a power of two."""
    return min(_LARGEST_PART, max(least, 1 << (size - 1).bit_length()))


def schedule(target: Target, product: Product) -> list[Launch]:
    m, n, _ = product.sizes
    rows, columns = _side(m, MMA_ROWS), _side(n, MMA_COLUMNS)
    part = rows, columns, mma_depth(product.dtype, target.features)
    blocks = pl.cdiv(product.batches * pl.cdiv(m, rows) * pl.cdiv(n, columns), _WARPS)
    arguments = product.a, product.b, product.epilogue.argument(), part
    return [small_gemm.bind(target, blocks, *arguments, threads=_WARPS * WARP)]


@thread_template
def small_gemm(a: pl.Array, b: pl.Array, work: Work, PART: pl.const) -> None:
    rows, columns, depth = PART
    grid = (*a.shape[:-2], pl.cdiv(a.shape[-2], rows), pl.cdiv(b.shape[-1], columns))
    number = pl.block_idx.x * _WARPS + pl.thread_idx.x // WARP
    if number < math.prod(grid):
        *batch, i, j = unravel(number, grid)
        total = pl.fragment("accumulator", (rows, columns), accumulator(a.dtype)).fill(0)
        for k in range(0, a.shape[-1], depth):
            x = pl.fragment("a", (rows, depth), a.dtype).load(a, (*batch, i * rows, k))
            y = pl.fragment("b", (depth, columns), a.dtype).load(b, (*batch, k, j * columns))
            total = pl.mma_sync(x, y, total)
        sums.finish(total, work, Corner(batch, i * rows, j * columns))
