"""Runs a wave's strands. The one furthest behind in the program goes first, so divergent threads join again.

A strand that cannot pass a gate, or that spins, waits. When none can run, all the waiting try again, and if
nothing has changed since they last did, that is a deadlock.
"""

import math
from typing import Any

import numpy as np

from pentad.errors import KernelError
from pentad.ir import Instruction
from pentad.targets.emulator.decode import Code, Segment
from pentad.targets.emulator.ordering import Array, runs
from pentad.targets.emulator.wave import GATES, Strand, Wave, error

_BARRIERS = ("sync_threads", "sync_cluster")
_MOST_NAMED = 3  # Ranges of threads, in a message.


def run_wave(wave: Wave, code: Code, arguments: list[Any]) -> None:
    entry, registers = code.segments[0], [None] * code.registers
    for register, argument in zip(entry.arguments, arguments, strict=True):
        registers[register] = argument
    ready = {entry: Strand(wave.exists, registers)}
    waiting: dict[Segment, Strand] = {}
    changes = -1
    while ready or waiting:
        if not ready:
            if changes == wave.changes:
                raise _stuck(wave, waiting)
            ready, waiting, changes = waiting, {}, wave.changes
        segment = min(ready, key=lambda segment: segment.number)
        strand: Strand | None = ready.pop(segment)
        assert strand
        if segment in waiting:
            strand = strand.merge(waiting.pop(segment), segment.live)
        if (instruction := segment.instruction) and instruction.op in GATES:
            operands = [strand.registers[i] for i in segment.gate_operands]
            strand, held = strand.split(GATES[instruction.op](wave, strand, instruction, *operands))
            if held:
                waiting[segment] = held
        for target, part in _run_segment(wave, segment, strand) if strand else ():
            table, part.rests = waiting if part.rests else ready, False
            table[target] = table[target].merge(part, target.live) if target in table else part


def _run_segment(wave: Wave, segment: Segment, strand: Strand) -> list[tuple[Segment, Strand]]:
    registers = strand.registers
    for step in segment.steps:
        step(wave, strand, registers)
    if segment.branch:
        parts = strand.split(registers[segment.condition])
        for counters in wave.run.counters:
            counters._count_branch(segment.branch, strand.mask, registers[segment.condition])
        return [(jump.target, part) for jump, part in zip(segment.jumps, parts, strict=True) if part]
    if not segment.jumps:
        wave.running &= ~strand.mask
        wave.changes += 1
        return []
    target, sources = segment.jumps[0]
    for register, value in zip(target.arguments, [registers[i] for i in sources], strict=True):
        registers[register] = value
    return [(target, strand)]


def _stuck(wave: Wave, waiting: dict[Segment, Strand]) -> KernelError:
    """Tells where the threads of one block stand: if there is one, of a block that waits only for its own."""
    places = [(s.instruction, waiting[s].mask) for s in sorted(waiting, key=lambda s: s.number) if s.instruction]
    depends = np.zeros(len(wave.blocks), bool)
    for instruction, mask in places:
        depends[wave.block_of[mask]] |= instruction.op in ("while", "mbarrier_wait")
    stuck = np.unique(wave.block_of[wave.running])
    block = int(stuck[np.argmin(depends[stuck])])
    own = slice(block * wave.width, (block + 1) * wave.width)
    places = [(instruction, mask[own]) for instruction, mask in places if mask[own].any()]
    instructions = [instruction for instruction, _ in places]
    states = [_state(instruction, mask) for instruction, mask in places]
    if (finished := wave.exists[own] & ~wave.running[own]).any():
        states.append(_threads(finished, "has finished", "have finished"))
    where = f" in {wave.run.block_name(wave.blocks[block])}" * (math.prod(wave.run.grid) > 1)
    if depends[block]:
        kind, advice = "deadlock", "No thread that could end the wait is able to run."
        if left := math.prod(wave.run.grid) - wave.blocks.stop:
            advice += f" {left:,} more blocks can start only when these have finished."
    elif all(instruction.op in _BARRIERS for instruction in instructions):
        kind = "divergent barrier"
        advice = "Every thread of a block must reach the same barrier, equally often."
    else:
        kind = "divergent warp"
        advice = "Every lane that a mask names must reach the same call, with the same mask."
    return error(f"{kind}{where}: {', and '.join(states)}.", *instructions, advice=advice)


def _state(instruction: Instruction, mask: Array) -> str:
    line = f" at line {instruction.location.line}" if instruction.location else ""
    if instruction.op == "while":
        return _threads(mask, "loops", "loop") + f" for ever{line}"
    return _threads(mask, "waits", "wait") + f" in {instruction.op}{line}"


def _threads(mask: Array, one_does: str, many_do: str) -> str:
    spans = [(run.start, run.stop - 1) for run in runs(mask) if mask[run.start]]
    named = ", ".join(f"{first} to {last}" if last > first else str(first) for first, last in spans[:_MOST_NAMED])
    if mask.sum() == 1:
        return f"thread {named} {one_does}"
    return f"threads {named}{' and more' * (len(spans) > _MOST_NAMED)} {many_do}"
