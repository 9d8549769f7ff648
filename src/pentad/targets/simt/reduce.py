"""Reduces a spread tile along an axis: within each thread, then across a warp, then across warps."""

from functools import reduce

from pentad.ir.builder import Value, as_value, emit, emit_all, where
from pentad.ir.instructions.common import neutral
from pentad.ir.instructions.thread import ALL_LANES, WARP
from pentad.ir.types import uint32
from pentad.targets.simt.layout import Layout, Registers, Spread
from pentad.targets.simt.memory import Block, shared


def reduce_axis(block: Block, tile: Spread, axis: int, op: str) -> Spread:
    """Every thread that held a part of a row ends with the whole row's result, to the same bits."""
    layout, dtype = tile.layout, next(iter(tile.registers.values())).dtype

    def combine(a: Value, b: Value) -> Value:
        return emit(op, a, b)

    totals: Registers = {}
    for offset, element in tile.registers.items():
        element = where(layout.exists(block.thread, offset, [axis]), element, as_value(neutral(op, dtype), dtype))
        row = (*offset[:axis], 0, *offset[axis + 1 :])
        totals[row] = combine(totals[row], element) if row in totals else element

    def across_lanes(rows: Registers, bits: int) -> Registers:
        """All rows shuffle together, so that a device without warps needs one barrier for them."""
        for bit in (1 << i for i in range(WARP.bit_length() - 1) if bits >> i & 1):
            partner = as_value(bit), as_value(ALL_LANES, uint32)
            theirs = {row: emit("shuffle", x, *partner, mode="xor") for row, x in rows.items()}
            rows = {row: combine(x, theirs[row]) for row, x in rows.items()}
        return rows

    bits = layout.thread_bits(axis)
    totals = across_lanes(totals, bits)

    if warp_bits := bits & -WARP:
        pointer, yes = shared(dtype, len(totals) * block.size), as_value(True)
        emit_all("sync_threads")
        for i, total in enumerate(totals.values()):
            emit_all("store", emit("advance", pointer, block.thread + i * block.size), yes, total)
        emit_all("sync_threads")
        # Lanes that hold the same row share out the warps' totals, and shuffle once more.
        lane_bits = warp_bits // WARP & bits
        first = emit("advance", pointer, block.thread & ~warp_bits | (block.thread & lane_bits) * WARP)
        others = [warp for warp in range(0, block.size, WARP) if warp & ~(warp_bits ^ lane_bits * WARP) == 0]
        for i, row in enumerate(totals):
            addresses = [emit("advance", first, as_value(i * block.size + warp)) for warp in others]
            parts = [emit("load", at, yes, totals[row], count=1) for at in addresses]
            totals[row] = reduce(combine, parts)
        totals = across_lanes(totals, lane_bits)

    return Spread(reduced_layout(layout, axis), totals)


def reduced_layout(layout: Layout, axis: int) -> Layout:
    kept = [None if i == axis else i for i in range(len(layout.shape))]
    return layout.follow((*layout.shape[:axis], 1, *layout.shape[axis + 1 :]), kept)
