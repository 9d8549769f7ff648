"""The text form of a kernel, one instruction a line. `parse(to_text(kernel))` gives the same kernel.

    tile kernel total (threads=(128, 1, 1))
    block(%0: global<float32>, %1: int32) {
      %2: int32 = const (value=0, dtype=int32) @ 'total.py':7
      %7: float32 = for %2, %1, %3, %4
      block(%5: int32, %6: float32) {
        ...
      }
    }

A block belongs to the instruction above it.
"""

import ast
import dataclasses
import math
import re
from collections.abc import Iterable
from typing import Any

from pentad.errors import IRError
from pentad.ir.builder import Value
from pentad.ir.program import Block, Instruction, Kernel, Location
from pentad.ir.types import DTYPES, SPACES, Pointer, TensorMap, Tile, Type
from pentad.ir.verify import verify

_OPTIONS = {f.name: f.default for f in dataclasses.fields(Kernel) if f.default is not dataclasses.MISSING}


def to_text(kernel: Kernel, locations: bool = True) -> str:
    names: dict[Value, str] = {}

    def define(values: Iterable[Value]) -> str:
        return ", ".join(f"{names.setdefault(value, f'%{len(names)}')}: {value.type}" for value in values)

    def write(block: Block, indent: str) -> None:
        lines.append(f"{indent}block({define(block.arguments)}) {{")
        for instruction in block.instructions:
            words = [define(instruction.results), "="] if instruction.results else []
            words += [instruction.op, ", ".join([names.get(v, "%?") for v in instruction.operands])]
            words.append(_attributes_text(instruction.attributes))
            if locations and instruction.location:
                words.append(f"@ {instruction.location.file!r}:{instruction.location.line}")
            lines.append(f"{indent}  {' '.join(filter(None, words))}")
            for inner in instruction.blocks:
                write(inner, indent + "  ")
        lines.append(f"{indent}}}")

    options = {name: getattr(kernel, name) for name in _OPTIONS if getattr(kernel, name) != _OPTIONS[name]}
    lines = [f"{kernel.level} kernel {kernel.name} {_attributes_text(options)}".rstrip()]
    write(kernel.body, "")
    return "\n".join(lines) + "\n"


def _attributes_text(attributes: dict[str, Any]) -> str:
    return f"({', '.join(f'{name}={value!r}' for name, value in attributes.items())})" if attributes else ""


_HEADER = re.compile(r"(tile|thread) kernel (\w+)(?: (\(.*\)))?")
_BLOCK = re.compile(r"block\((.*)\) \{")
_INSTRUCTION = re.compile(
    r"(?:(?P<results>%[^=]*) = )?(?P<op>\w+)(?: (?P<operands>%\w+(?:, %\w+)*))?"
    r"(?: (?P<attributes>\(.*\)))?(?: @ (?P<file>'(?:\\.|[^\\'])*'|\"(?:\\.|[^\\\"])*\"):(?P<line>\d+))?"
)
_NAMES = {**DTYPES, "inf": math.inf, "nan": math.nan}
_DEEPEST = 200  # Every pass recurses into blocks.


def parse(text: str) -> Kernel:
    """Reads and verifies a kernel. Blank lines and lines that start with # are skipped."""
    reader = _Reader()
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        try:
            if line and not line.startswith("#"):
                reader.read(line)
        except (IRError, SyntaxError, ValueError) as error:
            raise IRError(f"line {number}: {error}\n  {line}") from None
        except (RecursionError, MemoryError):  # How Python's parser refuses.
            raise IRError(f"line {number}: an attribute is nested too deeply.") from None
    if reader.kernel is None or reader.open or not reader.begun:
        raise IRError("The text ends before the kernel does.")
    verify(reader.kernel)
    return reader.kernel


class _Reader:
    def __init__(self) -> None:
        self.kernel: Kernel | None = None
        self.begun = False
        self.open: list[Block] = []
        self.values: dict[str, Value] = {}

    def read(self, line: str) -> None:
        if self.kernel is None:
            self.kernel = _parse_header(line)
        elif (match := _BLOCK.fullmatch(line)) and not self.begun:
            self.begun = True
            self.enter(self.kernel.body, match[1])
        elif not self.open:
            raise IRError("expected the kernel's one block.")
        elif match:
            if not self.open[-1].instructions:
                raise IRError("a nested block must follow its instruction.")
            if len(self.open) > _DEEPEST:
                raise IRError(f"blocks are nested more than {_DEEPEST} deep.")
            self.open[-1].instructions[-1].blocks += (block := Block(),)
            self.enter(block, match[1])
        elif line == "}":
            self.open.pop()
        else:
            self.open[-1].instructions.append(self.instruction(line))

    def enter(self, block: Block, arguments: str) -> None:
        self.open.append(block)
        block.arguments = self.define(arguments, None)

    def define(self, text: str | None, producer: Instruction | None) -> list[Value]:
        defined = []
        for item in text.split(", ") if text else []:
            name, _, type_text = item.partition(": ")
            if not re.fullmatch(r"%\w+", name):
                raise IRError(f"expected `%name: type`, not {item!r}.")
            if name in self.values:
                raise IRError(f"{name} is defined twice.")
            self.values[name] = Value(_parse_type(type_text), self.open[-1], producer)
            defined.append(self.values[name])
        return defined

    def instruction(self, line: str) -> Instruction:
        match = _INSTRUCTION.fullmatch(line)
        if not match:
            raise IRError("expected an instruction.")
        names = match["operands"].split(", ") if match["operands"] else []
        if missing := [name for name in names if name not in self.values]:
            raise IRError(f"{missing[0]} is not defined.")
        operands = tuple(self.values[name] for name in names)
        instruction = Instruction(match["op"], operands, _parse_attributes(match["attributes"]))
        if match["file"]:
            instruction.location = Location(ast.literal_eval(match["file"]), int(match["line"]))
        instruction.results = tuple(self.define(match["results"], instruction))
        return instruction


def _parse_header(line: str) -> Kernel:
    match = _HEADER.fullmatch(line)
    if not match:
        raise IRError("expected `tile kernel NAME` or `thread kernel NAME`.")
    options = _parse_attributes(match[3])
    if unknown := options.keys() - _OPTIONS.keys():
        raise IRError(f"a kernel has no option {min(unknown)}.")
    return Kernel(match[2], "tile" if match[1] == "tile" else "thread", Block(), **options)


def _parse_type(text: str) -> Type:
    if (match := re.fullmatch(r"(\w+)(?:\[(\d+(?:,\d+)*)\])?", text)) and match[1] in DTYPES:
        return Tile(DTYPES[match[1]], tuple(map(int, match[2].split(","))) if match[2] else ())
    if (match := re.fullmatch(r"(\w+)<(\w+)>", text)) and match[1] in SPACES and match[2] in DTYPES:
        return Pointer(DTYPES[match[2]], match[1])
    match = re.fullmatch(r"tensormap<(.+),(\d+)((?:,-?\d+:-?\d+:\d+)*)>", text)
    if match and isinstance(box := _parse_type(match[1]), Tile):
        sweep = [tuple(map(int, axis.split(":"))) for axis in match[3].split(",")[1:]]
        return TensorMap(box.dtype, box.shape, int(match[2]), tuple((low, high, step) for low, high, step in sweep))
    raise IRError(f"{text!r} is not a type.")


def _parse_attributes(text: str | None) -> dict[str, Any]:
    call = ast.parse(f"attributes{text or '()'}", mode="eval").body
    if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
        raise IRError("expected attributes as (name=value, ...).")
    attributes = {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}
    if len(attributes) < len(call.keywords):
        raise IRError("an attribute is given twice.")
    return attributes


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return value
        case ast.Name(id=name) if name in _NAMES:
            return _NAMES[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand) if isinstance(x := _literal(operand), int | float):
            return -x
        case ast.Tuple(elts=items):
            return tuple(map(_literal, items))
    raise IRError(f"{ast.unparse(node)} is not an attribute's value.")
