"""Instructions as text: the assembler and the disassembler."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pentad.errors import KernelError
from pentad.ir.program import Location
from pentad.ir.types import DTYPES, DType, Shape
from pentad.targets.dlp.isa import DEFINITIONS, KINDS, PLACES, REGISTERS, SPACES, TYPES, WORDS, Instruction, Operand

_NAME = r"[A-Za-z_]\w*"
_MOST_PROGRAMS = 1 << 20
_EXAMPLES = {
    "register": "a register like $1",
    "number": "a number",
    "label": "a label",
    "place": f"one of {', '.join(PLACES)}",
    "nram": "an address like [$1]",
} | {space: f"an address like {space}[$1]" for space in SPACES[1:]}


@dataclass
class Source:
    instructions: list[Instruction] = field(default_factory=list)
    arrays: dict[str, tuple[DType, Shape]] = field(default_factory=dict)  # In DRAM. Their addresses are the arguments.
    programs: int = 1


class _Mistake(Exception):
    pass


def assemble(text: str, name: str = "<assembly>") -> Source:
    source, labels, pending = Source(), dict[str, int](), list[tuple[int, str]]()
    number, line = 0, ""
    try:
        for number, line in enumerate(text.split("\n"), 1):
            line = re.split(r"//|#|;", line)[0].strip()
            while found := re.match(rf"({_NAME})\s*:\s*", line):
                if found[1] in labels:
                    raise _Mistake(f"the label {found[1]} is defined a second time")
                labels[found[1]], line = len(pending), line[found.end() :]
            if line.startswith("."):
                _directive(source, line.replace(",", " ").split())
            elif line:
                pending.append((number, line))
        for number, line in pending:
            source.instructions.append(_instruction(line, labels, source)._replace(location=Location(name, number)))
    except _Mistake as mistake:
        raise KernelError(f"{name}, line {number}: {mistake}.\n  {line[:200]}") from None
    if not source.instructions:
        raise KernelError(f"{name} holds no instruction.")
    return source


def _directive(source: Source, words: list[str]) -> None:
    match words:
        case [".programs", count]:
            source.programs = _number(count, 1, _MOST_PROGRAMS)
        case [".array", name, dtype, *sizes] if re.fullmatch(_NAME, name) and dtype in DTYPES and 0 < len(sizes) <= 32:
            if name in source.arrays:
                raise _Mistake(f"the array {name} is declared a second time")
            source.arrays[name] = DTYPES[dtype], tuple(_number(size, 1, (1 << 31) - 1) for size in sizes)
        case _:
            raise _Mistake("a directive is like `.programs 4` or `.array x float32 8 16`")


def _number(text: str, lowest: int, highest: int) -> int:
    try:
        number = int(text, 0)
    except ValueError:
        raise _Mistake(f"{text!r} is not a whole number") from None
    if not lowest <= number <= highest:
        raise _Mistake(f"{text} is not between {lowest:,} and {highest:,}")
    return number


def _instruction(line: str, labels: dict[str, int], source: Source) -> Instruction:
    head, *rest = line.split(maxsplit=1)
    mnemonic, *names = head.split(".")
    if not (definition := DEFINITIONS.get(mnemonic := mnemonic.upper())):
        close = difflib.get_close_matches(mnemonic, DEFINITIONS, 1)
        raise _Mistake(f"there is no instruction {mnemonic}" + (f". The nearest is {close[0]}" if close else ""))
    if len(names) != len(definition.types):
        raise _Mistake(f"{mnemonic} is written {mnemonic}{'.TYPE' * len(definition.types)}")
    for name, kinds in zip(names, definition.types, strict=True):
        allowed = [each for each, dtype in TYPES.items() if (each if each == "int4" else dtype.kind) in kinds.split()]
        if name not in allowed:
            raise _Mistake(f"{mnemonic} takes {', '.join(allowed)}, and not {name!r}")
    texts = [text.strip() for text in rest[0].split(",")] if rest else []
    if len(texts) != len(definition.letters):
        raise _Mistake(f"{mnemonic} takes the operands {', '.join(definition.names)}")
    operands = []
    for text, letter, name in zip(texts, definition.letters, definition.names, strict=True):
        if name == "word":
            word = list(source.arrays).index(text) if text in source.arrays else _word(text)
            operands.append(Operand("number", word))
        elif (operand := _operand(text, letter, labels, [TYPES[name] for name in names])).kind in KINDS[letter]:
            operands.append(operand)
        else:
            raise _Mistake(f"`{name}` of {mnemonic} must be {' or '.join(_EXAMPLES[kind] for kind in KINDS[letter])}")
    return Instruction(mnemonic, tuple(TYPES[name] for name in names), tuple(operands))


def _word(text: str) -> int:
    if re.fullmatch(_NAME, text):
        raise _Mistake(f"no .array declares {text}")
    return _number(text, 0, WORDS - 1)


def _operand(text: str, letter: str, labels: dict[str, int], types: Sequence[DType]) -> Operand:
    if found := re.fullmatch(r"\$(\d+)|(\w*)\[\s*\$(\d+)\s*\]", text):
        if len(digits := found[1] or found[3]) > 2 or int(digits) >= REGISTERS:
            raise _Mistake(f"the registers are $0 to ${REGISTERS - 1}")
        space = (found[2] or "nram").lower()
        return Operand("register" if found[1] else space if space in SPACES else "", int(digits))
    if letter == "l":
        if text not in labels:
            raise _Mistake(f"there is no label {text!r}")
        return Operand("label", labels[text])
    if text in PLACES:
        return Operand("place", PLACES.index(text))
    if letter not in "xi":
        return Operand("", 0)
    if types and types[0].is_float:  # It would be taken for the float's bits.
        raise _Mistake("a float must be in a register. Convert an integer with SCAST, or move its bits with SMOVE")
    return Operand("number", _number(text, -(1 << 31), (1 << 31) - 1))


def _text(operand: Operand) -> str:
    kind, value = operand
    if kind in SPACES:
        return f"{kind.removeprefix('nram')}[${value}]"
    return PLACES[value] if kind == "place" else {"register": "$", "label": "L", "number": ""}[kind] + str(value)


def show(instruction: Instruction) -> str:
    name = ".".join([instruction.mnemonic, *map(str, instruction.types)])
    return f"{name:<15} {', '.join(map(_text, instruction.operands))}"


def disassemble(instructions: Iterable[Instruction]) -> str:
    """Text that assembles to the same words. A comment gives each line of the source where its instructions start."""
    instructions, lines, location = list(instructions), [], None
    targets = {operand.value for each in instructions for operand in each.operands if operand.kind == "label"}
    for i, instruction in enumerate(instructions):
        lines += [f"L{i}:"] * (i in targets)
        if instruction.location not in (None, location):
            lines.append(f"    // {(location := instruction.location)}")
        lines.append(f"    {show(instruction)}")
    return "\n".join([*lines, *[f"L{len(instructions)}:"] * (len(instructions) in targets), ""])
