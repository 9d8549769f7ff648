"""Turns a program's words into one Python generator, whose local variables are the registers.

Most instructions are scalar arithmetic on addresses. As lines of Python they run some twenty times faster than through
a loop that decodes and dispatches. The generator yields wherever its core may have to wait for another.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pentad.ir.types import DType, uint64
from pentad.targets.dlp.encoding import decode, encode
from pentad.targets.dlp.execute import FUNCTIONS
from pentad.targets.dlp.execute.vectors import function_of
from pentad.targets.dlp.isa import COMPARISONS, DEFINITIONS, REGISTERS, Instruction
from pentad.targets.dlp.registers import number_in, register_of

FILE = "<dlp program>"
_JUMPS = ("JUMP", "CB", "CBZ")
_ALL = (1 << 64) - 1
# Each function of integers as an expression of Python, before it is cut to its type.
_INTEGER = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "gt": "1 if {0} > {1} else 0",
    "lt": "1 if {0} < {1} else 0",
    "le": "1 if {0} <= {1} else 0",
    "eq": "1 if {0} == {1} else 0",
    "ne": "1 if {0} != {1} else 0",
    "neg": "-{0}",
    "abs": "abs({0})",
    "not": "~{0}",
    "shl": "{0} << ({1} if 0 <= {1} < 64 else 64)",
    "shr": "{0} >> ({1} if 0 <= {1} < 64 else 64)",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "cast": "{0}",
    "quot": "{0} // {1} if {0} >= 0 < {1} else quotient({0}, {1})",
    "rem": "{0} - quotient({0}, {1}) * {1}",
}


def _quotient(a: int, b: int) -> int:
    return 0 if b == 0 else a // b if (a < 0) == (b < 0) else -(-a // b)


def _wrapped(expression: str, dtype: DType) -> str:
    if dtype.kind == "int" or dtype is uint64:
        half = 1 << dtype.bits - 1
        return f"(({expression}) + {half} & {2 * half - 1}) - {half}"
    return f"({expression}) & {int(dtype.limits[1])}"


def _on_floats(instruction: Instruction, op: str) -> Callable[..., int]:
    function, types, _, _ = function_of(op, instruction.types, len(instruction.operands) - 1)
    return lambda *registers: register_of(function(*map(number_in, registers, types)))


class Translation:
    """`run(core, counts, limit)` gives the generator. It adds to `counts` how often it ran each basic block.

    A program that `is_compiled` gives each instruction numbers of its own type, so they need no cutting to size.
    """

    def __init__(self, instructions: Sequence[Instruction], is_compiled: bool = False) -> None:
        self._is_compiled = is_compiled
        # The core runs what the words say. Only the source's lines, for messages, come from beside them.
        self.instructions = [decode(encode(each))._replace(location=each.location) for each in instructions]
        self._names: dict[str, Any] = {"quotient": _quotient}
        self._text = ["def run(core, counts, limit):", f" {' = '.join(f'r{i}' for i in range(REGISTERS))} = pc = 0"]
        self._text += [" n, words, places = core.issued, core.words, core.places", " while n <= limit:"]
        self.lines: list[Instruction | None] = [None] * (len(self._text) + 1)  # By the number of the line of Python.
        self.blocks: list[Counter[str]] = []  # Their instructions, by class.
        jumps = [(i, each.operands[-1].value) for i, each in enumerate(self.instructions) if each.mnemonic in _JUMPS]
        starts = sorted({0, len(instructions), *(i + 1 for i, _ in jumps), *(target for _, target in jumps)})
        for start, end in zip(starts, starts[1:], strict=False):  # noqa: RUF007
            self._block(start, end)
        self._text += ["  break", " core.issued = n", " return", " yield"]
        exec(compile("\n".join(self._text), FILE, "exec"), self._names)
        self.run = self._names["run"]

    def _line(self, text: str, instruction: Instruction | None = None) -> None:
        self._text.append(f"  {text}")
        self.lines.append(instruction)

    def _name(self, thing: Any) -> str:
        self._names[name := f"given{len(self._names)}"] = thing
        return name

    def _block(self, start: int, end: int) -> None:
        block = self.instructions[start:end]
        self._line(f"if pc == {start}:")
        self._line(f" counts[{len(self.blocks)}] += 1; n += {end - start}; pc = {end}")
        self.blocks.append(Counter(DEFINITIONS[each.mnemonic].group for each in block))
        for i, instruction in enumerate(block, start):
            self._line(f" {self._statement(instruction, i, f'n - {end - i}')}", instruction)

    def _statement(self, instruction: Instruction, index: int, position: str) -> str:
        mnemonic, definition = instruction.mnemonic, DEFINITIONS[instruction.mnemonic]
        x = [
            f"({value})" if kind in ("number", "label", "place") else f"r{value}"
            for kind, value in instruction.operands
        ]
        if mnemonic in _JUMPS:
            jump = f"pc = {x[-1]}" + "; continue" * (instruction.operands[-1].value <= index)
            return {"JUMP": "", "CB": f"if {x[0]}: ", "CBZ": f"if not {x[0]}: "}[mnemonic] + jump
        if definition.group == "scalar":
            return f"{x[0]} = {self._scalar(instruction, x[1:])}"
        if mnemonic in FUNCTIONS:
            result, x = (f"{x[0]} = ", x[1:]) if definition.letters[0] == "d" else ("", x)
            arguments = ", ".join(["core", position, self._name(instruction), *x])
            call = f"{result}{self._name(FUNCTIONS[mnemonic])}({arguments})"
            if mnemonic == "SWAP":
                return f"{call}; yield 'atomic', n, ({index}, {', '.join(f'r{i}' for i in range(REGISTERS))})"
            if mnemonic == "TMULTICAST":  # It is one transfer, so every core reads before any goes on and writes.
                return f"yield 'multicast', n, ({x[1]}, core.axes); {call}; yield 'pause', n"
            return call
        return {
            "SMOVE": "{0} = {1}",
            "SHIGH": "{0} = {1} & 0xFFFFFFFF | {2} << 32",
            "SID": "{0} = places[{1}]",
            "SGET": "{0} = words[{1}]",
            "SPUT": "words[{1}] = {0}",
            "AXIS": "core.axes.append(({0}, {1}, {2}, {3}))",
            "BARRIER": f"yield 'barrier', {position}, ({{0}}, {{1}})",
            "TRAP": "yield 'trap', n, {0}; break",
        }[mnemonic].format(*x)

    def _read(self, operand: str, dtype: DType) -> str:
        if self._is_compiled or dtype.is_float:
            return operand
        return f"(1 if {operand} else 0)" if dtype.kind == "bool" else f"({_wrapped(operand, dtype)})"

    def _scalar(self, instruction: Instruction, x: list[str]) -> str:
        op, types = DEFINITIONS[instruction.mnemonic].op or "", instruction.types
        if op == "select":
            return f"{self._read(x[1], types[0])} if {x[0]} else {self._read(x[2], types[0])}"
        x = [self._read(each, types[0]) for each in x]
        if any(dtype.is_float for dtype in types):
            return f"{self._name(_on_floats(instruction, op))}({', '.join(x)})"
        if op == "cast" and types[1].kind == "bool":
            return f"1 if {x[0]} else 0"
        expression = _INTEGER[op].format(*(f"({each} & {_ALL})" if types[0] is uint64 else each for each in x))
        stays_inside = op in COMPARISONS or (op in ("and", "or", "min", "max", "shr") and types[0] is not uint64)
        return expression if stays_inside else _wrapped(expression, types[-1])
