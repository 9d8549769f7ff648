"""The product that runs on every device: each program sums one tile of the result with `dot`."""

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import DEFAULT_THREADS, tile_template
from pentad.library.gemm.problem import Product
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
    arguments = product.a, product.b, product.epilogue.argument(), tile
    return [gemm.bind(target, programs, *arguments, threads=threads, num_stages=stages)]


@tile_template
def gemm(a: pl.Array, b: pl.Array, epilogue: Work, TILE: pl.const) -> None:
    rows, columns, depth = TILE
    grid = (*a.shape[:-2], pl.cdiv(a.shape[-2], rows), pl.cdiv(b.shape[-1], columns))
    *batch, i, j = unravel(pl.program_id(0), grid)
    i, j = i * rows, j * columns
    total = pl.zeros((rows, columns), accumulator(a.dtype))
    for k in range(0, a.shape[-1], depth):
        total = pl.dot(pl.load(a, (*batch, i, k), (rows, depth)), pl.load(b, (*batch, k, j), (depth, columns)), total)
    epilogue.finish(total, (*batch, i, j))
