"""The CPU's product, after Goto and BLIS: pack the operands, block for the caches, and run a micro-kernel.

A first launch copies `b` into panels as wide as the micro-kernel. Each program of the second then owns a block
of the result, and walks the depth in slices:

    a slice of the block's rows of `a`, packed here   stays in the second-level cache
      a slice of one panel of `b`                     stays in the first-level cache
        the micro-kernel's rows × columns of sums     stay in registers
"""

from typing import NamedTuple

from pentad import lang as pl
from pentad.ir.types import DType, accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import load_window, scratch, store_window
from pentad.library.gemm.problem import Product
from pentad.library.operands import Work
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_STEP = 4  # The micro-kernel's unrolling. Packing pads the depth to this with zeros.
_PACK_DEPTH = 16
_LINE = 64


class Blocking(NamedTuple):
    rows: int  # Of the micro-kernel.
    columns: int
    depth: int  # Of a slice.
    most_row_panels: int  # Of a program's block.
    most_column_panels: int

    @staticmethod
    def of(target: Target, dtype: DType) -> "Blocking":
        rows, columns = target.register_block(dtype.itemsize)
        depth = max(128, target.near_bytes // 2 // (columns * dtype.itemsize) // 64 * 64)
        row_panels = min(48, target.far_bytes // 3 // (rows * depth * dtype.itemsize))
        return Blocking(rows, columns, depth, max(row_panels, 4), 1024 // columns)


def suits(target: Target, product: Product) -> bool:
    return target.has("vectors") and product.sizes[2] > 0


def schedule(target: Target, product: Product) -> list[Launch]:
    (m, n, k), b, dtype = product.sizes, product.b, accumulator(product.dtype)
    blocking = Blocking.of(target, dtype)
    row_panels, column_panels = pl.cdiv(m, blocking.rows), pl.cdiv(n, blocking.columns)

    # Batches that repeat `b` share one packed copy.
    distinct = [size if stride else 1 for size, stride in zip(product.batch, b.strides, strict=False)]
    source = b.slice([0] * b.ndim, (*distinct, k, n))
    panels = View.empty((*distinct, column_panels, pl.cdiv(k, _PACK_DEPTH) * _PACK_DEPTH, blocking.columns), dtype)
    # Each program reads along memory: several panels of a few rows, or the whole depth of one panel.
    span = (1, panels.shape[-2]) if b.strides[-2] == 1 else (max(1, 256 // blocking.columns), 4 * _PACK_DEPTH)
    packers = source.size // (k * n) * pl.cdiv(column_panels, span[0]) * pl.cdiv(panels.shape[-2], span[1])

    row_blocks, column_blocks = _split(target, product.batches, row_panels, column_panels, blocking)
    share = pl.cdiv(row_panels, row_blocks), pl.cdiv(column_panels, column_blocks)
    programs = product.batches * pl.cdiv(row_panels, share[0]) * pl.cdiv(column_panels, share[1])
    shared_panels = panels.broadcast_to((*product.batch, *panels.shape[-3:]))
    return [
        pack.bind(target, packers, source, panels, span, blocking.columns),
        multiply.bind(target, programs, product.a, shared_panels, product.epilogue.argument(), share, blocking),
    ]


def _split(target: Target, batches: int, row_panels: int, column_panels: int, blocking: Blocking) -> tuple[int, int]:
    """How many blocks to cut each side into: few enough to reuse what is packed, and a fair share a core."""
    rows, columns = (
        pl.cdiv(row_panels, blocking.most_row_panels),
        pl.cdiv(column_panels, blocking.most_column_panels),
    )
    while (count := batches * rows * columns) % target.units and count < 6 * target.units:
        taller = row_panels * blocking.rows / rows * 2 > column_panels * blocking.columns / columns
        if taller and rows < row_panels:
            rows += 1
        elif columns < column_panels:
            columns += 1
        else:
            break
    return rows, columns


@tile_template
def pack(b: pl.Array, panels: pl.Array, span: tuple[int, int], COLUMNS: pl.const) -> None:
    count, depth = panels.shape[-3:-1]
    *batch, row, column = unravel(pl.program_id(0), (*b.shape[:-2], pl.cdiv(depth, span[1]), pl.cdiv(count, span[0])))
    for k in range(row * span[1], min((row + 1) * span[1], depth), _PACK_DEPTH):
        for panel in range(column * span[0], min((column + 1) * span[0], count)):
            tile = pl.load(b, (*batch, k, panel * COLUMNS), (_PACK_DEPTH, COLUMNS))
            store_window(panels, (*batch, panel, k, 0), tile, ragged=False)


@tile_template
def multiply(a: pl.Array, panels: pl.Array, epilogue: Work, share: tuple[int, int], BLOCKING: pl.const) -> None:
    rows, columns, depth, most_rows, most_columns = BLOCKING
    dtype, k_end = panels.dtype, a.shape[-1]
    all_rows, all_columns = pl.cdiv(a.shape[-2], rows), panels.shape[-3]
    # The panels' own rows follow one another, whatever strides the signature left to run time.
    panels = pl.Array(panels._pointer, panels.shape, (*panels.strides[:-2], columns, 1))
    grid = (*a.shape[:-2], pl.cdiv(all_columns, share[1]), pl.cdiv(all_rows, share[0]))
    *batch, block_column, block_row = unravel(pl.program_id(0), grid)
    first_row, first_column = block_row * share[0], block_column * share[1]
    row_count, column_count = min(share[0], all_rows - first_row), min(share[1], all_columns - first_column)

    # A line of padding keeps the rows that the micro-kernel reads together in different sets of the cache.
    packed = scratch((most_rows * rows, depth + _LINE // dtype.itemsize), dtype)
    partial = scratch((most_columns, most_rows, rows, columns), dtype)
    for start in range(0, k_end, depth):
        length = min(depth, k_end - start)
        _pack_rows(a, batch, first_row * rows, row_count * rows, start, length, packed)
        for q in range(column_count):
            for p in range(row_count):
                sums = pl.zeros((rows, columns), dtype)
                for k in range(0, length, _STEP):
                    left = load_window(packed, (p * rows, k), (rows, _STEP), ragged=False)
                    right = load_window(
                        panels, (*batch, first_column + q, start + k, 0), (_STEP, columns), ragged=False
                    )
                    sums = pl.dot(left, right, sums)
                if start > 0:
                    sums += load_window(partial, (q, p, 0, 0), (rows, columns), ragged=False)
                if start + depth < k_end:
                    store_window(partial, (q, p, 0, 0), sums, ragged=False)
                else:
                    epilogue.finish(sums, (*batch, (first_row + p) * rows, (first_column + q) * columns))


@pl.function
def _pack_rows(
    a: pl.Array,
    batch: list[pl.Value],
    top: pl.Value,
    count: pl.Value,
    start: int,
    length: pl.Value,
    packed: pl.Array,
) -> None:
    if isinstance(a.strides[-2], int) and a.strides[-2] == 1:  # Columns lie along memory: transpose in squares.
        for k in range(0, length, 16):
            for i in range(0, count, 16):
                pl.store(packed, (i, k), pl.load(a, (*batch, top + i, start + k), (16, 16)))
    else:
        for i in range(count):
            for k in range(0, length, 64):
                store_window(packed, (i, k), pl.load(a, (*batch, top + i, start + k), (1, 64)), ragged=False)
