"""Walks a kernel and writes LLVM IR for what both levels have: scalars, memory and control flow.

A back end subclasses `Emitter`, and adds a method `emit_<op>` for each instruction of its own.
"""

from collections.abc import Sequence
from typing import Any

from pentad.ir import Block, Instruction, Kernel, Value
from pentad.ir.types import bool_, uint64
from pentad.runtime.report import failure_code
from pentad.runtime.target import Target
from pentad.targets.llvm import arithmetic
from pentad.targets.llvm.writer import Reg, Writer, constant, escaped, literal, register_type
from pentad.targets.refusals import require_features

# LLVM's names, for floats, signed and unsigned integers.
_ATOMICS = {
    "add": ("fadd", "add", "add"),
    "min": ("fminimum", "min", "umin"),
    "max": ("fmaximum", "max", "umax"),
    "exchange": ("xchg",) * 3,
}


class Emitter:
    report: Reg  # Its address.
    constant_space = ""  # LLVM's qualifier for the memory that holds a kernel's constants.
    atomic_scope = ""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        require_features(kernel, target)
        self.kernel, self.target = kernel, target
        self.w = Writer()
        self.scalars: dict[Value, Reg] = {}

    def block(self, block: Block) -> None:
        for instruction in block.instructions:
            if instruction.op != "yield":
                self.instruction(instruction)

    def instruction(self, instruction: Instruction) -> None:
        if instruction.definition.elementwise:
            results = self.elementwise(instruction, self.operands(instruction))
        else:
            results = getattr(self, f"emit_{instruction.op}")(instruction)
        if results is not None:
            regs = [results] if isinstance(results, Reg) else results
            self.scalars.update(zip(instruction.results, regs, strict=True))

    def operands(self, instruction: Instruction) -> list[Reg]:
        return [self.scalars[operand] for operand in instruction.operands]

    def elementwise(self, instruction: Instruction, operands: Sequence[Reg]) -> Reg:
        source, result = instruction.operands[0].dtype, instruction.result.dtype
        return arithmetic.elementwise(self.w, instruction.op, operands, source, result, self.target.features)

    def wide(self, integer: Value) -> Reg:
        """A scalar integer in 64 bits."""
        return self.w.convert("sext" if integer.dtype.kind == "int" else "zext", self.scalars[integer], "i64")

    def emit_const(self, instruction: Instruction) -> Reg:
        return constant(instruction["value"], instruction["dtype"])

    def emit_multiple_of(self, instruction: Instruction) -> Reg:
        return self.scalars[instruction.operands[0]]

    def emit_advance(self, instruction: Instruction) -> Reg:
        pointer, offset = instruction.operands
        return self.w.advance(self.scalars[pointer], pointer.dtype, self.wide(offset))

    def emit_load(self, instruction: Instruction) -> list[Reg]:
        w, count, dtype = self.w, instruction["count"], instruction.operands[0].dtype
        pointer, mask, fill = self.operands(instruction)
        if instruction.operands[1].constant:
            vector = w.load(pointer, dtype, count, count * dtype.itemsize)
        else:
            result = w.variable(w.splat(fill, count))
            w.branch(mask, lambda: w.set(result, w.load(pointer, dtype, count, count * dtype.itemsize)))
            vector = w.get(result)
        return [w.extract(vector, lane) for lane in range(count)]

    def emit_store(self, instruction: Instruction) -> None:
        w, dtype = self.w, instruction.operands[0].dtype
        pointer, mask, *values = self.operands(instruction)
        w.branch(mask, lambda: w.store(pointer, dtype, w.pack(values), len(values) * dtype.itemsize))

    def emit_check(self, instruction: Instruction) -> None:
        self.report_unless(self.scalars[instruction.operands[0]], instruction)

    def report_unless(self, holds: Reg, check: Instruction) -> None:
        self.w.branch(holds, tuple, lambda: self.fail(check), likely=True)

    def fail(self, check: Instruction) -> None:
        self.w.store(self.report, uint64, constant(failure_code(check), uint64))

    def emit_report(self, instruction: Instruction) -> Reg:
        return self.report

    def emit_constant(self, instruction: Instruction) -> Reg:
        dtype, name = instruction["dtype"], f"@constant{len(self.w.declarations)}"
        data = b"".join(dtype.encode(value).to_bytes(dtype.itemsize, "little") for value in instruction["values"])
        array = f'[{len(data)} x i8] c"{escaped(data)}"'
        self.w.declarations[name] = f"{name} = internal {self.constant_space} constant {array}, align 16"
        return Reg(f"ptr {self.constant_space}".strip(), name)

    def emit_atomic(self, instruction: Instruction) -> Reg:
        pointer, mask, *values = self.operands(instruction)
        return self.atomic(
            instruction, pointer, mask, values, "acq_rel" if self.kernel.level == "tile" else "monotonic"
        )

    def atomic(self, instruction: Instruction, pointer: Reg, mask: Reg, values: Sequence[Reg], ordering: str) -> Reg:
        w, dtype, combine = self.w, instruction.result.dtype, instruction["combine"]
        old, order = w.variable(constant(0, dtype)), f"{self.atomic_scope} {ordering}"

        def update() -> Reg:
            if combine != "compare_exchange":
                name = _ATOMICS.get(combine, (combine,) * 3)[("float", "int", "uint").index(dtype.kind)]
                return w.assign(old.element, f"atomicrmw {name} {pointer}, {values[0]} {order}")
            expected, new = (w.convert("bitcast", value, f"i{dtype.bits}") for value in values)
            pair = w.assign(f"{{ {new.type}, i1 }}", f"cmpxchg {pointer}, {expected}, {new} {order} monotonic")
            return w.convert("bitcast", w.assign(new.element, f"extractvalue {pair}, 0"), old.element)

        w.branch(mask, lambda: w.set(old, update()))
        return w.get(old)

    # Values that cross the edge of a block live in cells. A back end with tiles adds cells for those.

    def new_cell(self, value: Value) -> Any:
        return self.w.variable(Reg(register_type(value.dtype), "poison"))

    def write_cells(self, cells: Sequence[Any], values: Sequence[Value]) -> None:
        for cell, value in zip(cells, values, strict=True):
            self.w.set(cell, self.scalars[value])

    def read_cells(self, cells: Sequence[Any], values: Sequence[Value]) -> None:
        for cell, value in zip(cells, values, strict=True):
            self.scalars[value] = self.w.get(cell)

    def emit_if(self, instruction: Instruction) -> None:
        cells = [self.new_cell(result) for result in instruction.results]

        def arm(block: Block) -> None:
            self.block(block)
            self.write_cells(cells, block.yielded)

        then, otherwise = instruction.blocks
        self.w.branch(self.scalars[instruction.operands[0]], lambda: arm(then), lambda: arm(otherwise))
        self.read_cells(cells, instruction.results)

    def begin_step(self, loop: Instruction) -> None:
        """For what a back end does at the start of each step of a loop."""

    def emit_for(self, instruction: Instruction) -> None:
        w, (body,) = self.w, instruction.blocks
        start, stop, step = (self.scalars[bound] for bound in instruction.operands[:3])
        dtype = instruction.operands[0].dtype
        known_step = instruction.operands[2].constant
        cells = [self.new_cell(result) for result in instruction.results]
        self.write_cells(cells, instruction.operands[3:])
        # Any step but 1 could carry the index past its type's end, so such a loop counts in 64 bits.
        if known_step != 1:
            start, stop, step = (self.wide(bound) for bound in instruction.operands[:3])
        index = w.variable(start)

        def less(a: Reg, b: Reg) -> Reg:
            return arithmetic.elementwise(w, "lt", [a, b], dtype, bool_, frozenset())

        def running() -> Reg:
            now, zero = w.get(index), literal(0, step.element)
            rising = w.binary("and", less(zero, step), less(now, stop))
            return w.binary("or", rising, w.binary("and", less(step, zero), less(stop, now)))

        with w.while_(running):
            now = w.get(index)
            self.scalars[body.arguments[0]] = w.convert("trunc", now, register_type(dtype))
            self.begin_step(instruction)
            self.read_cells(cells, body.arguments[1:])
            self.block(body)
            self.write_cells(cells, body.yielded)
            w.set(index, w.binary("add nsw" if dtype.kind == "int" else "add", now, step))
        self.read_cells(cells, instruction.results)

    def emit_while(self, instruction: Instruction) -> None:
        test, body = instruction.blocks
        cells = [self.new_cell(result) for result in instruction.results]
        self.write_cells(cells, instruction.operands)

        def running() -> Reg:
            self.read_cells(cells, test.arguments)
            self.block(test)
            return self.scalars[test.yielded[0]]

        with self.w.while_(running):
            self.begin_step(instruction)
            self.read_cells(cells, body.arguments)
            self.block(body)
            self.write_cells(cells, body.yielded)
        self.read_cells(cells, instruction.results)
