"""Walks a kernel and writes LLVM IR for what both levels have: scalars, memory and control flow.

A back end subclasses `Emitter`, and adds a method `emit_<op>` for each instruction of its own.
"""

from collections.abc import Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.ir import Block, Instruction, Kernel, Value
from pentad.ir.types import bool_, int32
from pentad.runtime.status import failure_code
from pentad.runtime.target import Target
from pentad.targets.llvm import arithmetic
from pentad.targets.llvm.writer import Reg, Writer, constant, literal, register_type


def unsupported(instruction: Instruction, reason: str) -> KernelError:
    return KernelError(reason + (f"\n  {instruction.location}" if instruction.location else ""))


class Emitter:
    status: Reg  # The address of the status word.

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.w = Writer()
        self.scalars: dict[Value, Reg] = {}

    def block(self, block: Block) -> None:
        for instruction in block.instructions:
            if instruction.op != "yield":
                self.instruction(instruction)

    def instruction(self, instruction: Instruction) -> None:
        feature = instruction.definition.feature
        if feature and not self.target.has(feature):
            reason = f"{instruction.op} needs the feature {feature}, which {self.target.instruction_set} lacks."
            raise unsupported(instruction, reason)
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
        code = constant(failure_code(check), int32)
        self.w.branch(holds, tuple, lambda: self.w.store(self.status, int32, code), likely=True)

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

    def emit_for(self, instruction: Instruction) -> None:
        w, (body,) = self.w, instruction.blocks
        start, stop, step = (self.scalars[bound] for bound in instruction.operands[:3])
        dtype, known_step = instruction.operands[0].dtype, instruction.operands[2].constant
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
            self.read_cells(cells, body.arguments)
            self.block(body)
            self.write_cells(cells, body.yielded)
        self.read_cells(cells, instruction.results)
