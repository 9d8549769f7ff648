"""The CPU's product with weights, which are packed ahead and as a whole. If they never change, that is done once.

It is `packed` with the roles exchanged. A model's weights come from memory, so they are fetched ahead, in order:

    a slice of the block's rows of `a`, packed     stays in the second-level cache
      a few panels of `b`                          arrive there while the ones before are multiplied
        the micro-kernel's sums                    stay in registers

The left factor may also be a convolution's windows, which packing unfolds a block at a time.
"""

import math
from dataclasses import replace
from typing import Any

from pentad import lang as pl
from pentad.ir.builder import as_value
from pentad.lang.array import restride, subarray
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import load_window, prefetch, scratch, store_window
from pentad.library.gemm import packed
from pentad.library.gemm.ending import LINE, end_tile, fetch_tile
from pentad.library.gemm.packed import SQUARE, STEP, Blocking
from pentad.library.gemm.problem import Product
from pentad.library.gemm.unfolding import Unfolded, unfold_rows
from pentad.library.gemm.words import Factor, Types
from pentad.library.operands import Fused, Work, kept
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_GROUP_BYTES = 128 << 10  # Of the panels that are multiplied with the same rows in one go.
_WIDEST = 512  # Of a block whose sums wait in scratch memory from one slice to the next.
_LOWEST = 48  # Rows of a block, however small the cache.
_READING_B = 12  # An element of `b` from memory takes as long as this many multiply-adds, if nothing hides it.


def suits(target: Target, product: Product) -> bool:
    """A batch of products with one `b` would pack it for each."""
    repeats = any(stride == 0 and size > 1 for size, stride in zip(product.batch, product.b.strides, strict=False))
    return packed.suits(target, product) and product.b.is_constant and not repeats


def schedule(target: Target, product: Product) -> list[Launch]:
    return multiply(target, Factor.of(target, product.a, -1), product.b, product.epilogue)


def multiply(target: Target, a: Factor | Unfolded, b: View, epilogue: Fused) -> list[Launch]:
    *batch, m, n = epilogue.outputs[0].shape
    types, right = Types.of(target, b.dtype), Factor.of(target, b, -2)
    blocking, k = Blocking.of(target, types, n), right.first.shape[-2]
    sums = types.sums
    rows, columns = blocking[:2]
    slices = pl.cdiv(k, depth := blocking.slice_depth(k))
    # Each panel has a row more, for the sums that int8 needs.
    panels = View.empty((*batch, slices, pl.cdiv(n, columns), depth + 1, columns), types.packed)
    packing = pack.bind(target, panels.size // (depth + 1) // columns, right, panels, columns, types)

    tallest = max(target.far_bytes // 4 // (blocking.depth * sums.itemsize) // rows, pl.cdiv(_LOWEST, rows)) * rows
    most = tallest, _WIDEST if slices > 1 else pl.cdiv(n, columns) * columns
    height, width = packed.best_block(target, (batches := math.prod(batch), m, n), (1, columns), most, _READING_B)
    group = max(_GROUP_BYTES // (depth * columns * sums.itemsize), 1)
    programs = batches * pl.cdiv(m, height) * pl.cdiv(n, width)
    # A core gets neighbouring programs. With the rows outermost, it keeps to those that it has just written, and all
    # cores read all of `b`. That pays if `b` is the smaller.
    outer = pl.cdiv(m, height) if k * n < m * (k + n) else 1
    arguments = (a, panels, epilogue.argument(), (k, height, width, group, outer), blocking, tallest, types)
    return [*kept(b, panels, [packing]), multiply_panels.bind(target, programs, *arguments)]


def _panels_at(panels: pl.Array, at: tuple[Any, ...], columns: int) -> pl.Array:
    """From that panel on, with the width that the compiler knows."""
    view = restride(subarray(panels, at[:-1]), (at[-1], 0, 0), (*panels.shape[-3:-1], columns), (1, 1, 1))
    return replace(view, strides=(view.strides[0], columns, 1))


@tile_template
def pack(b: Factor, out: pl.Array, COLUMNS: pl.const, TYPES: pl.const) -> None:
    *batch, number, q = at = unravel(pl.program_id(0), out.shape[:-2])
    depth, panel = out.shape[-2] - 1, _panels_at(out, tuple(at), COLUMNS)
    packed.pack_panels(b, (*batch, number * depth, q * COLUMNS), depth, 1, panel, TYPES)
    if TYPES.shifts:
        packed.sum_shifts(panel, depth, 1, restride(panel, (0, depth, 0), panel.shape, (1, 1, 1)), TYPES)


@tile_template
def multiply_panels(
    a: Any,
    b: pl.Array,
    epilogue: Work,
    sizes: tuple[int, ...],
    BLOCKING: pl.const,
    TALLEST: pl.const,
    TYPES: pl.const,
) -> None:
    (rows, columns, most_depth), (k_end, height, width, group, outer) = BLOCKING, sizes
    (*batches, m, n), depth, dtype = epilogue.outputs[0].shape, b.shape[-2] - 1, TYPES.sums
    i, *batch, j, inner = unravel(pl.program_id(0), (outer, *batches, pl.cdiv(n, width), pl.cdiv(m, height) // outer))
    top, left = (i + inner) * height, j * width
    height, count = min(height, m - top), pl.cdiv(min(width, n - left), columns)
    # The last tiles have one row fewer, so that none multiplies padding: 49 rows are 4 × 6 + 5 × 5.
    tall = pl.cdiv(height, rows)
    whole = tall if TYPES.in_tiles else max(height - (rows - 1) * tall, 0)

    line, at_once = (
        LINE // dtype.itemsize,
        rows * (8 if isinstance(a, Factor) and a.lies_along(-2) and rows < SQUARE else 1),
    )
    left_rows = scratch((TALLEST + at_once, most_depth + max(line, SQUARE)), b.dtype)
    tile = scratch((rows, columns), dtype)
    partial = scratch((_WIDEST // columns, TALLEST // rows, rows, columns), dtype)
    pace = min(pl.cdiv(STEP * columns, 2 * tall), line)  # With it, fetching the next group lasts as long as this one.
    for number in range(b.shape[-4]):
        start, panels = number * depth, _panels_at(b, (*batch, number, left // columns), columns)
        length, is_last = min(depth, k_end - start, most_depth), start + depth >= k_end
        if isinstance(a, Unfolded):
            unfold_rows(a, top, max(height, (rows - 1) * tall), start, length, left_rows, TYPES)
        else:
            for row in range(0, max(height, (rows - 1) * tall), at_once):
                some = restride(left_rows, (row, 0), (at_once, left_rows.shape[1]), (1, 1))
                packed.pack_rows(a, (*batch, top + row, start), length, some, TYPES)
        for first in range(0, count, group):
            last = min(first + group, count)
            ahead = pl.where((last < count) | (b.shape[-4] == 1), last, b.shape[-3]) * panels.strides[0]
            for p in range(tall):
                row = p * rows - max(p - whole, 0)
                for q in range(first, last):
                    at, fetched = (*batch, top + row, left + q * columns), (panels, ahead, pace)
                    if is_last:
                        fetch_tile(epilogue, at, rows, columns)
                    panel = subarray(panels, (q,))
                    if TYPES.in_tiles:
                        packed.multiply_squares(left_rows, row, panel, packed.padded_depth(length, TYPES), tile, TYPES)
                    elif p < whole:
                        _multiply_tile(left_rows, row, panel, length, fetched, tile, rows, TYPES)
                    else:
                        _multiply_tile(left_rows, row, panel, length, fetched, tile, rows - 1, TYPES)
                    ahead += 2 * pace * pl.cdiv(length, STEP)
                    excess = restride(panel, (depth, 0), panel.shape, (1, 1)) if TYPES.shifts else None
                    taken, earlier = min(pl.where(p < whole, rows, rows - 1), height - row), subarray(partial, (q, p))
                    end_tile(tile, taken, excess, earlier, start == 0, is_last, epilogue, at)


@pl.function
def _multiply_tile(
    a: pl.Array, top: int, panel: pl.Array, length: int, fetched: Any, out: pl.Array, rows: int, types: Types
) -> None:
    """Meanwhile it fetches later panels: `fetched` is their array, the first element, and the step."""
    (panels, ahead, pace), columns = fetched, out.shape[1]
    sums = pl.zeros((rows, columns), out.dtype)
    ahead, pace, a = ahead.to(pl.int64), pace.to(pl.int64), restride(a, (top, 0), a.shape, (1, 1))
    for k in range(0, as_value(length, pl.int64), STEP):  # Narrower indices would be widened at every step.
        for _ in pl.static_range(2):
            prefetch(panels, (0, 0, ahead))
            ahead += pace
        x = load_window(a, (0, k), (rows, STEP), ragged=False)
        sums = types.dot(x, load_window(panel, (k, 0), (STEP, columns), ragged=False), sums)
    store_window(out, (0, 0), sums, ragged=False)
