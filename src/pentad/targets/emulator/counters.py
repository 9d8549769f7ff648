"""Counts, by source line, what would slow a kernel on a GPU. Every count is of warps' instructions."""

from __future__ import annotations

import dataclasses
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from pentad.ir import Instruction, Location
from pentad.ir.instructions.thread import WARP
from pentad.targets.emulator.ordering import Array

_SECTOR, _BANKS, _BANK_BYTES = 32, 32, 4
_HEADINGS = ("branches", "divergent", "global", "sectors", "wasted", "shared", "conflicts")

counting: ContextVar[tuple[Counters, ...]] = ContextVar("counting", default=())


@dataclass
class Counts:
    branches: int = 0  # Tests of an `if` or a loop.
    divergent_branches: int = 0  # Those on which the warp's lanes disagreed.
    global_accesses: int = 0
    sectors: int = 0  # The aligned pieces of 32 bytes that those touched.
    wasted_sectors: int = 0  # How many fewer would have held the same bytes.
    shared_accesses: int = 0
    bank_conflicts: int = 0  # The extra passes that those needed, because lanes wanted different words of one bank.


class Counters:
    """`lines` has the counts of each (file, line), and `total` their sums. It prints as a table."""

    def __init__(self) -> None:
        self.lines: dict[Location, Counts] = {}

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*map(dataclasses.astuple, self.lines.values()), strict=True)))

    def __repr__(self) -> str:
        rows = [*((self.lines[line], str(line)) for line in sorted(self.lines)), (self.total, "total")]
        table = [(*_HEADINGS, "line"), *((*(f"{n:,}" for n in dataclasses.astuple(c)), text) for c, text in rows)]
        widths = [max(len(row[column]) for row in table) for column in range(len(_HEADINGS))]
        return "\n".join("  ".join([*map(str.rjust, row, widths), row[-1]]) for row in table)

    def _at(self, instruction: Instruction) -> Counts:
        return self.lines.setdefault(instruction.location or Location("", 0), Counts())

    def _count_branch(self, instruction: Instruction, mask: Array, condition: Array) -> None:
        taken, passed = ((mask & side).reshape(-1, WARP).any(axis=1) for side in (condition, ~condition))
        counts = self._at(instruction)
        counts.branches += int((taken | passed).sum())
        counts.divergent_branches += int((taken & passed).sum())

    def _count_access(self, instruction: Instruction, space: str, threads: Array, addresses: Array, size: int) -> None:
        if space not in ("global", "shared") or not threads.size:
            return
        counts, warps = self._at(instruction), threads // WARP
        if space == "global":
            wanted = np.bincount(_distinct(warps, addresses)[0]) * size
            sectors = len(_distinct(warps, addresses // _SECTOR)[0]) * -(-size // _SECTOR)
            counts.global_accesses += int(np.count_nonzero(wanted))
            counts.sectors += sectors
            counts.wasted_sectors += sectors - int((-(-wanted // _SECTOR)).sum())
        else:
            # One pass serves 128 bytes, so wide accesses go by halves or quarters of a warp.
            width = min(max(size, _BANK_BYTES), _BANKS * _BANK_BYTES)
            slots = _BANKS * _BANK_BYTES // width
            parts, words = _distinct(threads // slots, addresses // width)
            demand = np.bincount(parts * slots + words % slots, minlength=(parts[-1] + 1) * slots)
            counts.shared_accesses += len(np.unique(warps))
            counts.bank_conflicts += int(np.maximum(demand.reshape(-1, slots).max(axis=1) - 1, 0).sum())


def _distinct(groups: Array, numbers: Array) -> tuple[Array, Array]:
    """The distinct pairs, sorted."""
    lowest = numbers.min()
    keys = np.unique(groups << 40 | numbers - lowest)
    return keys >> 40, (keys & (1 << 40) - 1) + lowest
