"""A program before it has registers and addresses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pentad.ir.program import Location
from pentad.targets.dlp.isa import PLACES, Instruction, Operand

LABEL = "LABEL"  # The mnemonic of an instruction that only marks a place. Its operand is any object.
BASES = {"nram": 62, "wram": 63}  # These registers hold the start of the program's half of each scratchpad.


@dataclass(eq=False)
class Register:
    """One that is never written has a `recipe`: instructions that make its number, given it as their first operand."""

    recipe: tuple[Instruction, ...] = ()


@dataclass(eq=False)
class Slot:
    """Room in a scratchpad. As an operand it stands for its address."""

    space: str
    nbytes: int
    location: Location | None
    is_array: bool = False  # Then the program computes addresses in it, so it stays for the whole program.


def _recipe(mnemonic: str, *operands: Operand) -> tuple[Instruction, ...]:
    return (Instruction(mnemonic, (), operands),)


def constant(bits: int) -> Register:
    low = (bits + (1 << 31)) % (1 << 32) - (1 << 31)
    register = Register(_recipe("SMOVE", Operand("number", low)))
    if low != bits:
        register.recipe += _recipe("SHIGH", Operand("register", register), Operand("number", bits >> 32))
    return register


def argument(word: int) -> Register:
    return Register(_recipe("SGET", Operand("number", word)))


def place(name: str) -> Register:
    return Register(_recipe("SID", Operand("place", PLACES.index(name))))


def lifetimes(code: Sequence[Instruction], kind: type) -> tuple[dict[Any, tuple[int, int]], list[int]]:
    """The first and the last instruction that needs each register or slot, and each instruction's depth in loops."""
    spans: dict[Any, tuple[int, int]] = {}
    labels: dict[Any, int] = {}
    depths = [0] * len(code)
    loops = []
    for i, (mnemonic, _, operands, _) in enumerate(code):
        for _, x in operands:
            if isinstance(x, kind):
                is_given = x.recipe if isinstance(x, Register) else getattr(x, "is_array", False)
                spans[x] = spans[x][0] if x in spans else -1 if is_given else i, i
        if mnemonic == LABEL:
            labels[operands[0].value] = i
        elif operands[-1].kind == "label" and operands[-1].value in labels:
            loops.append((labels[operands[-1].value], i))
    for start, end in loops:  # An inner loop ends first. What enters a loop is needed again in its next turn.
        spans.update({x: (first, end) for x, (first, last) in spans.items() if first < start <= last < end})
        depths[start : end + 1] = [depth + 1 for depth in depths[start : end + 1]]
    return spans, depths
