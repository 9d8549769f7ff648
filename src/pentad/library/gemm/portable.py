"""The product that runs on every device: each program sums one tile of the result with `dot`."""

from typing import Any

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import DEFAULT_THREADS, tile_template
from pentad.library.gemm.problem import Guard, Product
from pentad.library.gemm.tiling import Tiling
from pentad.library.operands import Work
from pentad.library.sizes import covering
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target

_SUMS_PER_THREAD, _MOST_THREADS = 64, 512


def suits(target: Target, product: Product) -> bool:
    return True


def schedule(target: Target, product: Product, tiling: Tiling | None = None) -> list[Launch]:
    m, n, _ = product.sizes
    tile = tuple(covering(size, largest, 8) for size, largest in zip(product.sizes, target.dot_tile, strict=True))
    threads, stages = DEFAULT_THREADS[0], 0
    if tiling:
        tile, stages = (tiling.rows, tiling.columns, tiling.depth), tiling.stages or 0
        while threads < _MOST_THREADS and threads * _SUMS_PER_THREAD < tiling.rows * tiling.columns:
            threads *= 2
    programs = product.batches * pl.cdiv(m, tile[0]) * pl.cdiv(n, tile[1])
    arguments = product.as_pieces[:2], product.epilogue.argument(), product.guard, product.as_pieces.terms, tile
    widens = product.on_plain_cores and product.dtype.itemsize < 4
    return [gemm.bind(target, programs, *arguments, widens, threads=threads, num_stages=stages)]


@tile_template
def gemm(factors: Any, epilogue: Work, guard: Guard | None, TERMS: pl.const, TILE: pl.const, WIDENS: bool) -> None:
    if guard is not None and not guard.passes():
        return
    rows, columns, depth = TILE
    a = factors[0][0]
    b = factors[1][0]
    grid = (*a.shape[:-2], pl.cdiv(a.shape[-2], rows), pl.cdiv(b.shape[-1], columns))
    *batch, i, j = unravel(pl.program_id(0), grid)
    i, j, dtype = i * rows, j * columns, accumulator(a.dtype)
    total = pl.zeros((rows, columns), dtype)
    for k in range(0, a.shape[-1], depth):
        left = [pl.load(x, (*batch, i, k), (rows, depth)).to(dtype if WIDENS else a.dtype) for x in factors[0]]
        right = [pl.load(y, (*batch, k, j), (depth, columns)).to(dtype if WIDENS else a.dtype) for y in factors[1]]
        # The Tensor Core truncates as it accumulates, so a refined product's steps are added here, rounded to nearest.
        sums = pl.zeros((rows, columns), dtype) if len(TERMS) > 1 else total
        for p, q in TERMS:
            sums = pl.dot(left[p], right[q], sums)
        total = total + sums if len(TERMS) > 1 else sums
    epilogue.finish(total, (*batch, i, j))
