"""Gives each slot its address.

Where a program's slots fit into half a scratchpad, a core's programs take the halves in turn, so the loads of one run
while the one before computes. Tiles that do not fit at all wait in DRAM between their uses.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.ir.types import int64, uint8
from pentad.targets.dlp.isa import PLACES, Instruction, Operand
from pentad.targets.dlp.virtual import BASES, Register, Slot, constant, lifetimes, place

_ALIGNMENT = 16
_MOVES = {"nram": ("VLOAD", "VSTORE"), "wram": ("MLOAD", "MSTORE")}
Code = list[Instruction]
Spans = Mapping[Slot, tuple[int, int]]


def _size(slot: Slot) -> int:
    return -(-slot.nbytes // _ALIGNMENT) * _ALIGNMENT


def _pack(spans: Spans, reuses: bool) -> tuple[dict[Slot, int], int, list[Slot]]:
    """The offsets, the bytes that they need, and the slots that are alive when all of those are first needed."""
    offsets: dict[Slot, int] = {}
    alive: list[Slot] = []
    needed = 0
    fullest: list[Slot] = []
    for slot in sorted(spans, key=lambda slot: (spans[slot][0], -slot.nbytes)):
        alive = [each for each in alive if not reuses or each.is_array or spans[each][1] >= spans[slot][0]]
        offset, position = 0, 0
        while position < len(alive) and offsets[alive[position]] < offset + slot.nbytes:
            offset = offsets[alive[position]] + _size(alive[position])
            position = position + 1
        offsets[slot] = offset
        alive.insert(position, slot)
        if offset + slot.nbytes > needed:
            needed, fullest = offset + slot.nbytes, alive.copy()
    return offsets, needed, fullest


def _spill(code: Sequence[Instruction], slot: Slot, offset: int) -> list[Instruction]:
    """Each instruction gets a copy of its own. What it writes is its first operand."""
    far = place("spill")
    far.recipe += (Instruction("SADD", (int64,), (Operand("register", far), Operand("number", offset))),)
    load, store = _MOVES[slot.space]
    count = Operand("register", constant(slot.nbytes))
    spilled: list[Instruction] = []
    for instruction in code:
        if not (places := [i for i, operand in enumerate(instruction.operands) if operand.value is slot]):
            spilled.append(instruction)
            continue
        near = Operand(slot.space, Slot(slot.space, slot.nbytes, slot.location))
        if places != [0] or instruction.mnemonic == "MMM":
            spilled.append(Instruction(load, (uint8,), (near, count, Operand("dram", far)), instruction.location))
        operands = tuple(near if i in places else operand for i, operand in enumerate(instruction.operands))
        spilled.append(instruction._replace(operands=operands))
        if 0 in places:
            spilled.append(Instruction(store, (uint8,), (Operand("dram", far), count, near), instruction.location))
    return spilled


def _too_small(name: str, space: str, capacity: int, needed: int, slots: Sequence[Slot]) -> KernelError:
    largest = max(slots, key=lambda slot: slot.nbytes)
    return KernelError(
        f"{name} needs {needed:,} bytes of {space.upper()} at once, and the chip has {capacity:,} "
        f"(`scratchpads.{space}_bytes`). Its largest {'array' if largest.is_array else 'tile'} there takes "
        f"{largest.nbytes:,}." + (f"\n  {largest.location}" if largest.location else "")
    )


def place_slots(name: str, code: Code, capacities: Mapping[str, int]) -> tuple[Code, Code, int]:
    """The instructions that choose the halves, the code with a register for each slot, and the bytes that it spills."""
    spill_bytes, addresses, entry = 0, dict[Any, Register](), list[Instruction]()
    original = every = lifetimes(code, Slot)[0]
    for space, capacity in capacities.items():
        while True:
            spans = {slot: span for slot, span in every.items() if slot.space == space}
            offsets, needed, fullest = _pack(spans, reuses=sum(map(_size, spans)) > capacity // 2)
            if needed <= capacity:
                break
            if not (tiles := [slot for slot in fullest if slot in original and not slot.is_array]):
                raise _too_small(name, space, capacity, needed, fullest)
            victim = max(tiles, key=lambda slot: slot.nbytes * (spans[slot][1] - spans[slot][0]))
            code = _spill(code, victim, spill_bytes)
            spill_bytes = spill_bytes + _size(victim)
            every = lifetimes(code, Slot)[0]
        half = capacity // 2 // _ALIGNMENT * _ALIGNMENT
        base = Operand("register", BASES.get(space))
        if space in BASES and 0 < needed <= half:
            entry.append(Instruction("SID", (), (base, Operand("place", PLACES.index("turn")))))
            entry.append(Instruction("SAND", (int64,), (base, base, Operand("number", 1))))
            entry.append(Instruction("SMUL", (int64,), (base, base, Operand("number", half))))
            for slot, offset in offsets.items():
                addresses[slot] = Register((Instruction("SADD", (int64,), (base, Operand("number", offset))),))
        else:
            addresses |= {slot: constant(offset) for slot, offset in offsets.items()}

    def with_addresses(instruction: Instruction) -> Instruction:
        return instruction._replace(operands=tuple(Operand(k, addresses.get(x, x)) for k, x in instruction.operands))

    return entry, list(map(with_addresses, code)), spill_bytes
