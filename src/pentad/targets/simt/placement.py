"""Gives shared allocations their addresses. In a lowered tile kernel, those that are never live together overlap.

That is safe because of two habits of the lowering: a barrier stands between each allocation and its first use, and
copies and products are waited for before anything else is allocated in their place.
"""

import itertools

from pentad.ir import Block, Instruction, Kernel, Pointer
from pentad.ir.program import root_of
from pentad.runtime.target import Target
from pentad.targets.refusals import require_shared


def place_shared(kernel: Kernel) -> dict[Instruction, int]:
    """The offset in bytes of each. The largest go first, each to the lowest address that is free all its life."""
    lives, offsets = _lives(kernel), dict[Instruction, int]()
    for new in sorted(lives, key=_bytes, reverse=True):
        offset = 0
        for old in sorted(offsets, key=offsets.__getitem__):
            meet = lives[old].start < lives[new].stop and lives[new].start < lives[old].stop
            if meet and offsets[old] < offset + _bytes(new):
                offset = max(offset, -(-(offsets[old] + _bytes(old)) // new["alignment"]) * new["alignment"])
        offsets[new] = offset
    return offsets


def lay_out_shared(kernel: Kernel, target: Target, by_tiles: bool) -> tuple[dict[Instruction, int], int]:
    """The offsets on a GPU, and the bytes in all. The arrays of a kernel that was written for threads never overlap."""
    offsets, end = place_shared(kernel) if by_tiles else {}, 0
    for each in kernel.body.walk():
        if each.op == "allocate" and each["space"] == "shared":
            start = offsets.setdefault(each, -(-end // each["alignment"]) * each["alignment"])
            end = max(end, start + _bytes(each))
            require_shared(kernel, target, each, end)
    return offsets, end


def _bytes(allocation: Instruction) -> int:
    return allocation["size"] * allocation["dtype"].itemsize


def _lives(kernel: Kernel) -> dict[Instruction, range]:
    """From each allocation to its last use, counted in instructions. A use in a later loop lasts all that loop."""
    lives: dict[Instruction, range] = {}
    clock = itertools.count()

    def visit(block: Block) -> set[Instruction | None]:
        used = set()
        for instruction in block.instructions:
            start = next(clock)
            if instruction.op == "allocate" and instruction["space"] == "shared":
                lives[instruction] = range(start, start + 1)
            own = {root_of(x).producer for x in instruction.operands if isinstance(x.type, Pointer)}
            own = own.union(*map(visit, instruction.blocks))
            end = next(clock)
            lives.update({a: range(lives[a].start, end) for a in own if a in lives and lives[a].start < start})
            used |= own
        return used

    visit(kernel.body)
    return lives
