"""Scans a spread tile along an axis, one digit of the index at a time, from the least significant up.

Each register carries its element's result within the group that the digits so far span, and that group's total.
A digit joins neighbouring groups: the later ones take in the totals of the earlier.
"""

from pentad.ir.builder import Value, as_value, emit, emit_all, where
from pentad.ir.instructions.thread import ALL_LANES, WARP
from pentad.ir.types import uint32
from pentad.targets.simt.layout import Spread
from pentad.targets.simt.memory import Block, shared


def scan_axis(block: Block, tile: Spread, axis: int, op: str) -> Spread:
    """Padding lies after every element, so it needs no mask."""
    results, totals, place = dict(tile.registers), dict(tile.registers), 1
    for size, thread_step in reversed(tile.layout.digits[axis]):
        if thread_step:
            for bit in (thread_step << i for i in range(size.bit_length() - 1)):
                others = _from_partner(block, list(dict.fromkeys(totals.values())), bit)
                for offset, total in totals.items():
                    joined = emit(op, others[total], results[offset])
                    results[offset] = where(block.thread & bit != 0, joined, results[offset])
                    totals[offset] = emit(op, total, others[total])
        else:
            for first in [offset for offset in results if offset[axis] // place % size == 0]:
                group = [(*first[:axis], first[axis] + i * place, *first[axis + 1 :]) for i in range(size)]
                total = totals[first]
                for offset in group[1:]:
                    results[offset] = emit(op, total, results[offset])
                    total = emit(op, total, totals[offset])
                totals.update(dict.fromkeys(group, total))
        place *= size
    return Spread(tile.layout, results)


def _from_partner(block: Block, values: list[Value], bit: int) -> dict[Value, Value]:
    """Each value as the thread holds it whose number differs from this one's in `bit`."""
    if bit < WARP:
        return {x: emit("shuffle", x, as_value(bit), as_value(ALL_LANES, uint32), mode="xor") for x in values}
    pointer = shared(values[0].dtype, len(values) * block.size)
    yes = as_value(True)
    emit_all("sync_threads")
    for i, x in enumerate(values):
        emit_all("store", emit("advance", pointer, block.thread + i * block.size), yes, x)
    emit_all("sync_threads")
    partner = block.thread ^ bit
    return {
        x: emit("load", emit("advance", pointer, partner + i * block.size), yes, x, count=1)
        for i, x in enumerate(values)
    }
