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
from pentad.ir.types import accumulator
from pentad.lang.array import restride, subarray
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import load_window, prefetch, scratch, store_window
from pentad.library.gemm import packed
from pentad.library.gemm.packed import LINE, SQUARE, STEP, Blocking
from pentad.library.gemm.problem import Product
from pentad.library.gemm.unfolding import Unfolded, unfold_rows
from pentad.library.gemm.words import SIGNS, Factor
from pentad.library.operands import Fused, Work, kept
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_GROUP_BYTES = 128 << 10  # Of the panels that are multiplied with the same rows in one go.
_WIDEST = 512  # Of a block whose sums wait in scratch memory from one slice to the next.
_READING_B = 12  # An element of `b` from memory takes as long as this many multiply-adds, if nothing hides it.


def suits(target: Target, product: Product) -> bool:
    """A batch of products with one `b` would pack it for each."""
    repeats = any(stride == 0 and size > 1 for size, stride in zip(product.batch, product.b.strides, strict=False))
    return packed.suits(target, product) and product.b.is_constant and not repeats


def schedule(target: Target, product: Product) -> list[Launch]:
    return multiply(target, Factor.of(target, product.a, -1), product.b, product.epilogue)


def multiply(target: Target, a: Factor | Unfolded, b: View, epilogue: Fused) -> list[Launch]:
    *batch, m, n = epilogue.outputs[0].shape
    sums, types, right = accumulator(b.dtype), packed.types_of(target, b.dtype), Factor.of(target, b, -2)
    blocking, k = Blocking.of(target, sums, n), right.first.shape[-2]
    rows, columns = blocking[:2]
    slices = pl.cdiv(k, depth := blocking.slice_depth(k))
    # Each panel has a row more, for the sums that int8 needs.
    panels = View.empty((*batch, slices, pl.cdiv(n, columns), depth + 1, columns), pl.int32 if types.by_words else sums)
    packing = pack.bind(target, panels.size // (depth + 1) // columns, right, panels, columns, types.shifts)

    tallest = max(target.far_bytes // 4 // (blocking.depth * sums.itemsize) // rows, 8) * rows
    most = tallest, _WIDEST if slices > 1 else pl.cdiv(n, columns) * columns
    height, width = packed.best_block(target, (batches := math.prod(batch), m, n), blocking, most, _READING_B)
    group = max(_GROUP_BYTES // (depth * columns * sums.itemsize), 1)
    programs = batches * pl.cdiv(m, height) * pl.cdiv(n, width)
    arguments = (a, panels, epilogue.argument(), (k, height, width, group), blocking, tallest, types)
    return [*kept(b, panels, [packing]), multiply_panels.bind(target, programs, *arguments)]


def _panels_at(panels: pl.Array, at: tuple[Any, ...], columns: int) -> pl.Array:
    """From that panel on, with the width that the compiler knows."""
    view = restride(subarray(panels, at[:-1]), (at[-1], 0, 0), (*panels.shape[-3:-1], columns), (1, 1, 1))
    return replace(view, strides=(view.strides[0], columns, 1))


@tile_template
def pack(b: Factor, out: pl.Array, COLUMNS: pl.const, SHIFTS: bool) -> None:
    *batch, number, q = at = unravel(pl.program_id(0), out.shape[:-2])
    depth, panel = out.shape[-2] - 1, _panels_at(out, tuple(at), COLUMNS)
    packed.pack_panels(b, (*batch, number * depth, q * COLUMNS), depth, 1, panel)
    if SHIFTS:
        packed.sum_shifts(panel, depth, 1, restride(panel, (0, depth, 0), panel.shape, (1, 1, 1)))


@tile_template
def multiply_panels(
    a: Any,
    b: pl.Array,
    epilogue: Work,
    sizes: tuple[int, int, int, int],
    BLOCKING: pl.const,
    TALLEST: pl.const,
    TYPES: pl.const,
) -> None:
    (rows, columns, most_depth, _), (k_end, height, width, group) = BLOCKING, sizes
    (*batches, m, n), depth, dtype = epilogue.outputs[0].shape, b.shape[-2] - 1, TYPES.sums
    *batch, j, i = unravel(pl.program_id(0), (*batches, pl.cdiv(n, width), pl.cdiv(m, height)))
    top, left = i * height, j * width
    tall, count = pl.cdiv(min(height, m - top), rows), pl.cdiv(min(width, n - left), columns)

    line, at_once = LINE // dtype.itemsize, rows * (8 if isinstance(a, Factor) and a.lies_along(-2) else 1)
    left_rows = scratch((TALLEST + at_once, most_depth + max(line, SQUARE)), b.dtype)
    partial = scratch((_WIDEST // columns, TALLEST // rows, rows, columns), dtype)
    pace = min(pl.cdiv(STEP * columns, 2 * tall), line)  # With it, fetching the next group lasts as long as this one.
    for number in range(b.shape[-4]):
        start, panels = number * depth, _panels_at(b, (*batch, number, left // columns), columns)
        length = min(depth, k_end - start)
        if isinstance(a, Unfolded):
            unfold_rows(a, top, tall * rows, start, length, left_rows, SIGNS * TYPES.shifts)
        else:
            for row in range(0, tall * rows, at_once):
                some = restride(left_rows, (row, 0), (at_once, left_rows.shape[1]), (1, 1))
                packed.pack_rows(a, (*batch, top + row, start), length, some, SIGNS * TYPES.shifts)
        for first in range(0, count, group):
            last = min(first + group, count)
            ahead = pl.where((last < count) | (b.shape[-4] == 1), last, b.shape[-3]) * panels.strides[0]
            for p in range(tall):
                for q in range(first, last):
                    sums = pl.zeros((rows, columns), dtype)
                    for k in range(0, length, STEP):
                        for _ in pl.static_range(2):
                            prefetch(panels, (0, 0, ahead))
                            ahead += pace
                        x = load_window(left_rows, (p * rows, k), (rows, STEP), ragged=False)
                        sums = TYPES.dot(x, load_window(panels, (q, k, 0), (STEP, columns), ragged=False), sums)
                    if TYPES.shifts:
                        sums -= load_window(panels, (q, depth, 0), (1, columns), ragged=False)
                    if start > 0:
                        sums += load_window(partial, (q, p, 0, 0), (rows, columns), ragged=False)
                    if start + depth < k_end:
                        store_window(partial, (q, p, 0, 0), sums, ragged=False)
                    else:
                        epilogue.finish(sums, (*batch, top + p * rows, left + q * columns))
