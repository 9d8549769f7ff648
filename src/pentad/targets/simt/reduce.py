"""Reduces a spread tile along an axis: within each thread, then across a warp, then across warps."""

from functools import reduce

from pentad.ir.builder import Value, as_value, emit, emit_all, where
from pentad.ir.instructions.thread import ALL_LANES, WARP
from pentad.ir.types import uint32
from pentad.targets.simt.layout import Registers, Spread
from pentad.targets.simt.memory import Block, shared


def reduce_axis(block: Block, tile: Spread, axis: int, op: str) -> Spread:
    """Every thread that held a part of a row ends with the whole row's result, to the same bits."""
    layout, dtype = tile.layout, next(iter(tile.registers.values())).dtype
    neutral = {"add": 0, "mul": 1, "min": dtype.limits[1], "max": dtype.limits[0]}[op]

    def combine(a: Value, b: Value) -> Value:
        return emit(op, a, b)

    totals: Registers = {}
    for offset, element in tile.registers.items():
        element = where(layout.exists(block.thread, offset, [axis]), element, as_value(neutral, dtype))
        row = (*offset[:axis], 0, *offset[axis + 1 :])
        totals[row] = combine(totals[row], element) if row in totals else element

    bits, everyone = layout.thread_bits(axis), as_value(ALL_LANES, uint32)
    for bit in (1 << i for i in range(WARP.bit_length() - 1) if bits >> i & 1):
        totals = {row: combine(x, emit("shuffle", x, as_value(bit), everyone, mode="xor")) for row, x in totals.items()}

    if warp_bits := bits & -WARP:
        pointer, yes = shared(dtype, len(totals) * block.size), as_value(True)
        emit_all("sync_threads")  # In a loop, some threads may still be reading the last round's.
        for i, total in enumerate(totals.values()):
            emit_all("store", emit("advance", pointer, block.thread + i * block.size), yes, total)
        emit_all("sync_threads")
        first = emit("advance", pointer, block.thread & ~bits)
        others = [warp for warp in range(0, block.size, WARP) if warp & ~warp_bits == 0]
        for i, row in enumerate(totals):
            addresses = [emit("advance", first, as_value(i * block.size + warp)) for warp in others]
            totals[row] = reduce(combine, [emit("load", at, yes, totals[row], count=1) for at in addresses])

    kept = [None if i == axis else i for i in range(len(layout.shape))]
    return Spread(layout.follow((*layout.shape[:axis], 1, *layout.shape[axis + 1 :]), kept), totals)
