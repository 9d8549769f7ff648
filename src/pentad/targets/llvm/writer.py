"""Writes one LLVM function as text. Variables are stack slots, which LLVM turns into registers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pentad.ir.types import DType, bool_


class Reg(NamedTuple):
    """An LLVM value, which is a vector if it has more than one lane."""

    element: str
    name: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """How the type is spelled in an intrinsic's name."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Variable(NamedTuple):
    element: str
    address: Reg
    lanes: int


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def register_type(dtype: DType) -> str:
    """16-bit floats travel as their bits, so that LLVM never calls a run-time library for them."""
    return {"bool": "i1", "float32": "float", "float64": "double"}.get(dtype.name, f"i{dtype.bits}")


def memory_type(dtype: DType) -> str:
    return "i8" if dtype is bool_ else register_type(dtype)


def literal(number: float, element: str, lanes: int = 1) -> Reg:
    text = f"0x{struct.pack('>d', number).hex()}" if element in ("float", "double") else str(int(number))
    return Reg(element, text if lanes == 1 else f"splat ({element} {text})", lanes)


def constant(number: float, dtype: DType, lanes: int = 1) -> Reg:
    return literal(dtype.encode(number) if dtype.is_half else number, register_type(dtype), lanes)


def sequence(numbers: Sequence[int], element: str = "i32") -> Reg:
    if len(numbers) == 1:
        return literal(numbers[0], element)
    return Reg(element, f"<{', '.join(f'{element} {number}' for number in numbers)}>", len(numbers))


def escaped(data: bytes) -> str:
    """The inside of an LLVM string."""
    return "".join(chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}" for byte in data)


class Writer:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.helpers: dict[object, tuple[str, Reg]] = {}  # The name and the result of each function defined so far.
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def function(self, header: str, result: Reg | None = None) -> str:
        return "\n".join([f"{header} {{", *self._entry, *self._lines, f"  ret {result or 'void'}", "}"])

    def line(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def assign(self, element: str, text: str, lanes: int = 1) -> Reg:
        result = Reg(element, f"%{self._fresh()}", lanes)
        self._lines.append(f"  {result.name} = {text}")
        return result

    def binary(self, op: str, a: Reg, b: Reg | int) -> Reg:
        other = literal(b, a.element, a.lanes) if isinstance(b, int) else b
        element = "i1" if op.startswith(("icmp", "fcmp")) else a.element
        return self.assign(element, f"{op} {a}, {other.name}", a.lanes)

    def convert(self, op: str, a: Reg, element: str, lanes: int | None = None) -> Reg:
        lanes = lanes or a.lanes
        if (a.element, a.lanes) == (element, lanes):
            return a
        return self.assign(element, f"{op} {a} to {vector_type(element, lanes)}", lanes)

    def select(self, condition: Reg, a: Reg, b: Reg) -> Reg:
        return self.assign(a.element, f"select {condition}, {a}, {b}", a.lanes)

    def call(self, name: str, element: str, arguments: Sequence[Reg] = (), lanes: int = 1) -> Reg:
        returns = vector_type(element, lanes)
        if name not in self.declarations:
            self.declarations[name] = f"declare {returns} @{name}({', '.join(a.type for a in arguments)})"
        text = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        if element == "void":
            self.line(text)
            return Reg("void", "")
        return self.assign(element, text, lanes)

    def intrinsic(self, name: str, *arguments: Reg) -> Reg:
        """Calls an intrinsic that returns the type of its first argument."""
        first = arguments[0]
        return self.call(f"llvm.{name}.{first.suffix}", first.element, arguments, first.lanes)

    def splat(self, a: Reg, lanes: int) -> Reg:
        if a.lanes == lanes:
            return a
        first = self.insert(Reg(a.element, "poison", lanes), a, 0)
        return self.assign(a.element, f"shufflevector {first}, {first}, <{lanes} x i32> zeroinitializer", lanes)

    def insert(self, vector: Reg, a: Reg, lane: int) -> Reg:
        return self.assign(a.element, f"insertelement {vector}, {a}, i32 {lane}", vector.lanes)

    def extract(self, vector: Reg, lane: int) -> Reg:
        if vector.lanes == 1:
            return vector
        return self.assign(vector.element, f"extractelement {vector}, i32 {lane}")

    def pack(self, scalars: Sequence[Reg]) -> Reg:
        if len(scalars) == 1:
            return scalars[0]
        vector = Reg(scalars[0].element, "poison", len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = self.insert(vector, scalar, lane)
        return vector

    def shuffle(self, a: Reg, b: Reg, lanes: Sequence[int]) -> Reg:
        if len(lanes) == 1:
            return self.extract(a, lanes[0])
        return self.assign(a.element, f"shufflevector {a}, {b}, {sequence(lanes)}", len(lanes))

    def advance(self, pointer: Reg, dtype: DType, offset: Reg | int) -> Reg:
        steps = literal(offset, "i64") if isinstance(offset, int) else offset
        return self.assign(pointer.element, f"getelementptr {memory_type(dtype)}, {pointer}, {steps}", steps.lanes)

    def to_memory(self, a: Reg) -> Reg:
        return self.convert("zext", a, "i8") if a.element == "i1" else a

    def from_memory(self, a: Reg, dtype: DType) -> Reg:
        return self.binary("icmp ne", a, 0) if dtype is bool_ else a

    def load(self, pointer: Reg, dtype: DType, lanes: int = 1, alignment: int | None = None) -> Reg:
        element = memory_type(dtype)
        text = f"load {vector_type(element, lanes)}, {pointer}, align {alignment or dtype.itemsize}"
        return self.from_memory(self.assign(element, text, lanes), dtype)

    def store(self, pointer: Reg, dtype: DType, a: Reg, alignment: int | None = None) -> None:
        self.line(f"store {self.to_memory(a)}, {pointer}, align {alignment or dtype.itemsize}")

    def stack(self, type_: str, alignment: int | None = None) -> Reg:
        address = Reg("ptr", f"%{self._fresh()}")
        self._entry.append(f"  {address.name} = alloca {type_}" + (f", align {alignment}" if alignment else ""))
        return address

    def variable(self, initial: Reg) -> Variable:
        variable = Variable(initial.element, self.stack(initial.type), initial.lanes)
        self.set(variable, initial)
        return variable

    def get(self, variable: Variable) -> Reg:
        element, address, lanes = variable
        return self.assign(element, f"load {vector_type(element, lanes)}, {address}", lanes)

    def set(self, variable: Variable, a: Reg) -> None:
        self.line(f"store {a}, {variable.address}")

    def _label(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def leave(self) -> None:
        """Returns from the function. What is written next can never run."""
        self.line("ret void")
        self._label(self._fresh())

    def branch(
        self,
        condition: Reg,
        then: Callable[[], object],
        otherwise: Callable[[], object] = tuple,
        likely: bool = False,
    ) -> None:
        if likely:
            condition = self.intrinsic("expect", condition, literal(1, "i1"))
        first, second, done = self._fresh(), self._fresh(), self._fresh()
        self.line(f"br {condition}, label %{first}, label %{second}")
        for label, arm in ((first, then), (second, otherwise)):
            self._label(label)
            arm()
            self.line(f"br label %{done}")
        self._label(done)

    @contextmanager
    def while_(self, condition: Callable[[], Reg]) -> Iterator[None]:
        head, body, done = self._fresh(), self._fresh(), self._fresh()
        self.line(f"br label %{head}")
        self._label(head)
        self.line(f"br {condition()}, label %{body}, label %{done}")
        self._label(body)
        yield
        self.line(f"br label %{head}")
        self._label(done)

    @contextmanager
    def count(self, start: Reg | int, stop: Reg | int, step: int = 1) -> Iterator[Reg]:
        """A loop over a 64-bit index that goes up."""
        index = self.variable(literal(start, "i64") if isinstance(start, int) else start)
        with self.while_(lambda: self.binary("icmp slt", self.get(index), stop)):
            yield (now := self.get(index))
            self.set(index, self.binary("add nsw", now, step))
