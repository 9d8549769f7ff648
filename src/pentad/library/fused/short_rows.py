"""Elementwise work and any number of reductions over rows that fit on the chip, in one pass over memory.

Softmax, the norms and their gradients are this kernel, with their definitions as its function.
"""

import math

from pentad import lang as pl
from pentad.ir.builder import as_value, broadcast_to
from pentad.ir.instructions.common import neutral
from pentad.lang.reductions import reduce_with
from pentad.lang.specialize import tile_template
from pentad.library.fused.maps import tile_corner, tile_grid
from pentad.library.operands import Fused, Work, positions, repeats
from pentad.library.sizes import holding
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target


def schedule(target: Target, work: Fused, length: int) -> Launch:
    views, width = work.views, holding(length)
    height = 1 << (max(min(2048, target.row_elements) // width, 1).bit_length() - 1)
    tile = (width,) if views[0].ndim == 1 else (height, width)
    programs = math.prod(tile_grid((*views[0].shape[:-1], length), tile))
    threads = 128 if width <= 2048 else 256
    return whole_rows.bind(target, programs, work.argument(), length, tile, threads=threads)


@tile_template
def whole_rows(work: Work, length: int, TILE: pl.const) -> None:
    axis = len(TILE) - 1
    at = [*tile_corner(pl.program_id(0), (*work.outputs[0].shape[:-1], 1), (*TILE[:-1], 1))[:-1], as_value(0)]
    in_row = positions(TILE, axis, as_value(0)) < length

    def reduce_row(combine: str, tile: pl.Value) -> pl.Value:
        padded = pl.where(in_row, tile, as_value(neutral(combine, tile.dtype), tile.dtype))
        return reduce_with(combine, broadcast_to(padded, TILE), axis, keepdims=True)

    for output, tile in zip(work.outputs, work.function(reduce_row, *work.read(at, TILE)), strict=True):
        pl.store(output, at, broadcast_to(tile, (*TILE[:-1], 1) if repeats(output, -1) else TILE))
