"""The CPU's product, after Goto: pack the operands, block for the caches, and run a micro-kernel.

Each program owns a block of the result, and walks the depth in slices:

    a slice of the block's columns of `b`, packed in panels   stays in the second-level cache
      a slice of a few rows of `a`, packed                    stays in the first-level cache
        the micro-kernel's rows × columns of sums             stay in registers

A program packs for itself, so packed data never leaves its core, and the whole product is one launch.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.types import Shape
from pentad.lang.array import subarray
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import load_window, prefetch, scratch, store_window
from pentad.library.gemm.ending import LINE, end_tile, fetch_tile
from pentad.library.gemm.problem import Product
from pentad.library.gemm.words import SIGNS, Factor, Types
from pentad.library.operands import Work
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target

STEP = 4  # The micro-kernel's unrolling. Packing pads the depth with zeros.
SQUARE = 16  # The side of a tile that packing transposes.
_SLICE_BYTES = 2048  # Of one row of `a`. The micro-kernel's rows then fill under half of a first-level cache.
_MOST_ROWS = 2048  # Of a block. Its sums wait in scratch memory from one slice to the next.
_MOST_COLUMNS = 1024
# Packing an element of `a` or of `b` takes as long as this many multiply-adds.
_PACKING_A, _PACKING_B = 8, 24
_MANY_CORES = 8


class Blocking(NamedTuple):
    rows: int  # Of the micro-kernel.
    columns: int
    depth: int  # Of a slice.

    @staticmethod
    def of(target: Target, types: Types, n: int) -> "Blocking":
        dtype = types.sums
        rows, columns = (2 * SQUARE, 2 * SQUARE) if types.in_tiles else target.register_block(dtype.itemsize)
        while columns // 2 >= max(n, target.vector_bytes // dtype.itemsize):  # Whole vectors would be padding.
            columns //= 2
        return Blocking(rows, columns, _SLICE_BYTES // dtype.itemsize)

    def slice_depth(self, k: int) -> int:
        """For slices of equal length."""
        return pl.cdiv(k, pl.cdiv(k, self.depth) * SQUARE) * SQUARE


def suits(target: Target, product: Product) -> bool:
    return target.has("vectors") and product.sizes[2] > 0


def schedule(target: Target, product: Product) -> list[Launch]:
    (m, n, _), types = product.sizes, Types.of(target, product.dtype)
    blocking = Blocking.of(target, types, n)
    a, b = Factor.of(target, product.a, -1), Factor.of(target, product.b, -2)
    depth = blocking.slice_depth(a.first.shape[-1])
    fitting = target.far_bytes // 2 // (depth * types.packed.itemsize)
    most = _MOST_ROWS + blocking.rows, min(max(fitting, 2 * blocking.columns), _MOST_COLUMNS)
    # Among many cores some are slowed by a neighbour, and the others wait for about half of a last block.
    lag = 0.5 if target.units >= _MANY_CORES else 0
    height, width = best_block(target, (product.batches, m, n), blocking[:2], most, _PACKING_B, lag)
    programs = product.batches * pl.cdiv(m, height) * pl.cdiv(n, width)
    arguments = (a, b, product.epilogue.argument(), (height, width, depth), blocking, types)
    return [multiply.bind(target, programs, *arguments)]


def best_block(target: Target, sizes: Shape, steps: Shape, most: Shape, cost_of_b: int, lag: float = 0) -> Shape:
    """The height and width with which the busiest core, `lag` blocks late, finishes first. Large ones pack less."""
    batches, m, n = sizes

    def sides(size: int, step: int, most: int) -> list[int]:
        fewest = pl.cdiv(size, most // step * step)
        return [pl.cdiv(size, count * step) * step for count in range(fewest, fewest + 2 * target.units)]

    def time(block: tuple[int, int]) -> float:
        height, width = block
        rounds = pl.cdiv(batches * pl.cdiv(m, height) * pl.cdiv(n, width), target.units)
        return (rounds + lag) * (height * width + _PACKING_A * height + cost_of_b * width)

    heights, widths = sides(m, steps[0], most[0]), sides(n, steps[1], most[1])
    return min(((height, width) for height in dict.fromkeys(heights) for width in dict.fromkeys(widths)), key=time)


@tile_template
def multiply(
    a: Factor, b: Factor, epilogue: Work, block: tuple[int, int, int], BLOCKING: pl.const, TYPES: pl.const
) -> None:
    (rows, columns, most_depth), dtype, element = BLOCKING, TYPES.sums, TYPES.packed
    (*batches, m, k_end), n, (height, width, depth) = a.first.shape, b.first.shape[-1], block
    *batch, j, i = unravel(pl.program_id(0), (*batches, pl.cdiv(n, width), pl.cdiv(m, height)))
    top, left, most_panels = i * height, j * width, _MOST_COLUMNS // columns
    height, count = min(height, m - top), min(pl.cdiv(min(width, n - left), columns), most_panels)

    line = LINE // dtype.itemsize
    # Where the columns of `a` lie along memory, a few panels are packed together, to use whole cache lines.
    group = rows * (8 if a.lies_along(-2) and rows < SQUARE else 1)
    # Gaps between the panels would leave some sets of the cache unused.
    panels = replace(scratch((most_panels, most_depth, columns), element), strides=(depth * columns, columns, 1))
    # A line of padding keeps the rows that the micro-kernel reads together in different sets of the cache.
    packed = scratch((group, most_depth + line), element)
    tile = scratch((rows, columns), dtype)
    partial = scratch(((_MOST_ROWS // rows + 1) * most_panels, rows, columns), dtype)
    shifted = scratch((most_panels, 1, columns), dtype)  # What the 128 that each byte of `a` has gained add to a sum.
    for start in range(0, k_end, depth):
        length, is_last = min(depth, k_end - start, most_depth), start + depth >= k_end
        length = padded_depth(length, TYPES)
        pack_panels(b, (*batch, start, left), length, count, panels, TYPES)
        if TYPES.shifts:
            sum_shifts(panels, length, count, shifted, TYPES)
        for p in range(pl.cdiv(height, rows)):
            row = top + p * rows
            if p * rows % group == 0:
                pack_rows(a, (*batch, row, start), length, packed, TYPES)
            for q in range(count):
                at, number = (*batch, row, left + q * columns), p * count + q
                if is_last:
                    fetch_tile(epilogue, at, rows, columns)
                if start > 0:
                    for offset in pl.static_range(0, rows * columns, line):
                        prefetch(partial, (number, *divmod(offset, columns)))
                if TYPES.in_tiles:
                    multiply_squares(packed, 0, subarray(panels, (q,)), length, tile, TYPES)
                else:
                    sums = pl.zeros((rows, columns), dtype)
                    for k in range(0, length, STEP):
                        if group == rows:  # Fetches the next rows of `a`, a line at each step, while this one computes.
                            ahead = rows + min(q, 1) * (line // STEP) + k % line // STEP
                            prefetch(a.first, (*batch, row + ahead, start + k // line * line))
                        x = load_window(packed, (p * rows % group, k), (rows, STEP), ragged=False)
                        sums = TYPES.dot(x, load_window(panels, (q, k, 0), (STEP, columns), ragged=False), sums)
                    store_window(tile, (0, 0), sums, ragged=False)
                excess, earlier = subarray(shifted, (q,)) if TYPES.shifts else None, subarray(partial, (number,))
                end_tile(tile, min(rows, m - row), excess, earlier, start == 0, is_last, epilogue, at)


def padded_depth(length: int, types: Types) -> int:
    return pl.cdiv(length, SQUARE) * SQUARE if types.in_tiles else length


@pl.function
def multiply_squares(a: pl.Array, top: int, panel: pl.Array, length: int, out: pl.Array, types: Types) -> None:
    """The micro-kernel of a matrix unit. Its sums pass through memory after each step, so the steps are long."""
    (rows, columns), done = out.shape, length - length
    sums = pl.zeros((rows, columns), out.dtype)
    for step in (8 * SQUARE, 2 * SQUARE, SQUARE):
        for k in range(done, length - step + 1, step):
            x = load_window(a, (top, k), (rows, step), ragged=False)
            sums = types.dot(x, load_window(panel, (k, 0), (step, columns), ragged=False), sums)
        done = length // step * step
    store_window(out, (0, 0), sums, ragged=False)


@pl.function
def pack_panels(b: Factor, corner: tuple[Any, ...], length: int, count: int, panels: pl.Array, types: Types) -> None:
    """Reads along memory: the whole depth of one panel, or a few rows of them all."""
    (*batch, start, left), columns = corner, panels.shape[-1]
    if b.lies_along(-2):
        side = min(SQUARE, columns)
        for j in range(0, count * columns, side):
            for k in range(0, length, SQUARE):
                tile = b.load((*batch, start + k, left + j), (SQUARE, side))
                store_window(panels, (j // columns, k, j % columns), types.of_b(tile), ragged=False)
    else:
        for k in range(0, length, STEP):
            for q in range(count):
                tile = b.load((*batch, start + k, left + q * columns), (STEP, columns))
                store_window(panels, (q, k, 0), types.of_b(tile), ragged=False)


@pl.function
def sum_shifts(panels: pl.Array, length: int, count: int, shifted: pl.Array, types: Types) -> None:
    columns = panels.shape[-1]
    for q in range(count):
        sums = pl.zeros((1, columns), pl.int32)
        for k in range(0, length, STEP):
            words = load_window(panels, (q, k, 0), (STEP, columns), ragged=False)
            sums = types.dot(pl.full((1, STEP), SIGNS, pl.int32), words, sums)
        store_window(shifted, (q, 0, 0), sums, ragged=False)


@pl.function
def pack_rows(a: Factor, corner: tuple[Any, ...], length: int, packed: pl.Array, types: Types) -> None:
    (*batch, top, start), rows = corner, packed.shape[0]
    height = SQUARE if a.lies_along(-2) else rows
    for k in range(0, length, SQUARE):
        for i in range(0, rows, height):
            tile = a.load((*batch, top + i, start + k), (height, SQUARE))
            store_window(packed, (i, k), types.of_a(tile), ragged=False)
