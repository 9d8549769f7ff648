"""Walks a thread kernel, and writes the statements for its arithmetic, memory and control flow.

A subclass adds the instructions at which threads meet. OpenCL calls a block a work-group, shared memory `__local`
and local memory `__private`.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pentad.ir import Block, Instruction, Kernel, Location, Pointer, Value
from pentad.ir.program import root_of
from pentad.ir.types import DType, float32, float64, int64, uint8, uint32, uint64, unsigned
from pentad.runtime.report import failure_code, register_failure, stray_index
from pentad.runtime.target import Target
from pentad.targets.opencl import arithmetic
from pentad.targets.opencl.arithmetic import Operand, bare, from_bits, literal, memory_type, true_type, variable_type
from pentad.targets.refusals import require, require_shared

_LONGEST_INLINED = 56  # Characters.
_SPACES = {"global": "__global", "shared": "__local", "local": "__private", "constant": "__constant"}
_ATOMICS = {"exchange": "xchg", "compare_exchange": "cmpxchg"}


class Place(NamedTuple):
    """A pointer, as an array and the terms of an index: C forbids a pointer outside its array, even one unused."""

    array: str
    terms: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.array}[{bare(self.terms[0]) if len(self.terms) == 1 else ' + '.join(self.terms) or 0}]"


class Emitter:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel = kernel
        self.target = target
        self.threads = math.prod(kernel.threads)
        self.globals: dict[str, str] = {}  # What stands before the kernel, by name.
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self.texts: dict[Value, str] = {}
        self.places: dict[Value, Place] = {}
        self.offsets: dict[Instruction, int] = {}  # Of the shared arrays that take turns in one memory.
        self.shared_bytes = self._depth = self._names = 0
        self._location: Location | None = None
        self._commented: Location | None = None
        self._uses = Counter(operand for each in kernel.body.walk() for operand in _mentions(each))
        # With a fence, blocks may hand each other data, which must then not be read from a stale cache.
        self.volatile = "volatile " * any(each.op == "fence" for each in kernel.body.walk())

    # Writing

    def line(self, text: str) -> None:
        if self._location and self._location != self._commented:
            self._commented = self._location
            # In C, a backslash at the end, also one spelled ??/, would make the next line a comment too.
            comment = re.sub(r"[^ -~]|\\|\?(?=\?)", "_", str(self._location))
            self.lines.append(f"{'    ' * self._depth}// {comment}")
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def braces(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.lines.append("    " * self._depth + "}")

    def when(self, mask: Operand, statement: str) -> None:
        self.line(statement if mask.constant else f"if ({bare(mask.text)}) {statement}")

    def fresh(self, prefix: str = "v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def declare(self, type_: str, name: str) -> str:
        """The start of the statement that first assigns a variable."""
        return f"{type_} {name}"

    def variable(self, type_: str, initial: str | None = None) -> str:
        start = self.declare(type_, name := self.fresh())
        if initial is not None:
            self.line(f"{start} = {bare(initial)};")
        elif start != name:
            self.line(f"{start};")
        return name

    def define(self, value: Value, text: str) -> None:
        self.texts[value] = self.variable(variable_type(value.dtype), text)

    def operand(self, value: Value) -> Operand:
        return Operand(self.texts[value], value.dtype, value.constant)

    def operands(self, instruction: Instruction, first: int = 0) -> list[Operand]:
        return [self.operand(value) for value in instruction.operands[first:]]

    # Instructions

    def body(self) -> list[str]:
        """The kernel's statements."""
        self.block(self.kernel.body)
        return self.lines

    def block(self, block: Block) -> None:
        for instruction in block.instructions:
            if instruction.op in ("yield", "prefetch"):
                continue
            self._location = instruction.location
            if any(value.dtype is float64 for value in (*instruction.operands, *instruction.results)):
                require(self.target, instruction, "float64")
            if instruction.definition.elementwise:
                self.elementwise(instruction)
            else:
                getattr(self, f"emit_{instruction.op}")(instruction)

    def elementwise(self, instruction: Instruction) -> None:
        op, result, features = instruction.op, instruction.result, self.target.features
        if op in ("div", "sqrt") and result.dtype is float32 and "float64" not in features:
            require(self.target, instruction, "exact_division")
        text = arithmetic.elementwise(op, self.operands(instruction), result.dtype, features)
        if text.isidentifier() or (self._uses[result] == 1 and len(text) <= _LONGEST_INLINED):
            self.texts[result] = text
        else:
            self.define(result, text)

    def emit_const(self, instruction: Instruction) -> None:
        self.texts[instruction.result] = literal(instruction["value"], instruction["dtype"])

    def emit_multiple_of(self, instruction: Instruction) -> None:
        (source,) = instruction.operands
        if source in self.places:
            self.places[instruction.result] = self.places[source]
        else:
            self.texts[instruction.result] = self.texts[source]

    def _index(self, function: str, instruction: Instruction) -> None:
        self.define(instruction.result, f"{function}({instruction['axis']})")

    def emit_thread_id(self, instruction: Instruction) -> None:
        self._index("get_local_id", instruction)

    def emit_program_id(self, instruction: Instruction) -> None:
        self._index("get_group_id", instruction)

    def emit_num_programs(self, instruction: Instruction) -> None:
        self._index("get_num_groups", instruction)

    # Memory

    def emit_advance(self, instruction: Instruction) -> None:
        place = self.places[instruction.operands[0]]
        (offset,) = self.operands(instruction, 1)
        term = f"(long){offset}" if offset.dtype is uint32 else offset.with_sign
        self.places[instruction.result] = place if offset.constant == 0 else Place(place.array, (*place.terms, term))

    def emit_allocate(self, instruction: Instruction) -> None:
        dtype = instruction["dtype"]
        size = instruction["size"]
        space = instruction["space"]
        name = self.fresh("shared" if space == "shared" else "own")
        self.places[instruction.result] = Place(name)
        if instruction not in self.offsets:
            return self.array(instruction, space, dtype, name, size)
        ends = {each: start + each["size"] * each["dtype"].itemsize for each, start in self.offsets.items()}
        if instruction is next(each for each in self.kernel.body.walk() if each in ends):
            self.array(last := max(ends, key=ends.__getitem__), space, uint8, "staging", ends[last])
        pointer = f"__local {memory_type(dtype)} *"
        return self.declarations.append(f"{pointer}{name} = ({pointer})(staging + {self.offsets[instruction]});")

    def array(self, instruction: Instruction, space: str, dtype: DType, name: str, size: int) -> None:
        self.declarations.append(f"{_SPACES[space]} {memory_type(dtype)} {name}[{size}] __attribute__((aligned(16)));")
        self.shared_bytes += math.ceil(size * dtype.itemsize / 16) * 16 * (space == "shared")
        require_shared(self.kernel, self.target, instruction, self.shared_bytes)

    def emit_constant(self, instruction: Instruction) -> None:
        dtype, name = instruction["dtype"], self.fresh("table")
        values = ", ".join(bare(literal(value, dtype)) for value in instruction["values"])
        self.globals[name] = f"__constant {memory_type(dtype)} {name}[] __attribute__((aligned(16))) = {{{values}}};"
        self.places[instruction.result] = Place(name)

    def emit_report(self, instruction: Instruction) -> None:
        self.places[instruction.result] = Place("report")

    def _address(self, pointer: Value, element: str, qualifier: str) -> str:
        assert isinstance(pointer.type, Pointer)
        return f"({qualifier}{_SPACES[pointer.type.space]} {element} *)&{self.places[pointer]}"

    def _vector(self, pointer: Value, count: int) -> tuple[str, str]:
        """The type of `count` neighbours, and the place of them."""
        vector = f"{memory_type(pointer.dtype)}{count}"
        return vector, f"*{self._address(pointer, vector, self.volatile)}"

    def emit_load(self, instruction: Instruction) -> None:
        pointer = instruction.operands[0]
        mask, fill = self.operands(instruction, 1)
        count = instruction["count"]
        if count == 1:
            place = self.places[pointer]
            return self.define(instruction.result, str(place) if mask.constant else f"{mask} ? {place} : {fill}")
        vector, whole = self._vector(pointer, count)
        name = self.variable(vector, whole if mask.constant else f"{mask} ? {whole} : ({vector})({bare(fill.text)})")
        for i, result in enumerate(instruction.results):
            self.texts[result] = f"({name}.s{i:x} != 0)" if result.dtype.kind == "bool" else f"{name}.s{i:x}"

    def emit_store(self, instruction: Instruction) -> None:
        pointer = instruction.operands[0]
        mask, *values = self.operands(instruction, 1)
        if len(values) == 1:
            return self.when(mask, f"{self.places[pointer]} = {bare(values[0].text)};")
        vector, whole = self._vector(pointer, len(values))
        self.when(mask, f"{whole} = ({vector})({', '.join(bare(value.text) for value in values)});")

    def emit_atomic(self, instruction: Instruction) -> None:
        pointer = instruction.operands[0]
        mask, *values = self.operands(instruction, 1)
        dtype, combine = pointer.dtype, instruction["combine"]
        producer = root_of(pointer).producer
        if producer and producer.op == "report" and not self.target.has("atomics64"):
            dtype = uint32  # The low half of the count is enough.
        require(self.target, instruction, "atomics64" if dtype.itemsize == 8 else None)
        prefix = "atomic" if dtype.itemsize == 4 else "atom"
        word = memory_type(unsigned(dtype.itemsize))
        if dtype.is_float and combine not in _ATOMICS:
            function = self._float_atomic(pointer, combine, prefix, word)
            call = f"{function}({self._address(pointer, word, 'volatile ')}, {values[0]})"
        else:
            word = true_type(dtype) if dtype.is_integer and combine in ("min", "max") else word
            arguments = [self._address(pointer, word, "volatile "), *(f"({word}){value.bits}" for value in values)]
            call = from_bits(f"{prefix}_{_ATOMICS.get(combine, combine)}({', '.join(arguments)})", dtype)
        if self._uses[instruction.result]:
            self.define(instruction.result, call if mask.constant else f"{mask} ? {call} : 0")
        else:
            self.when(mask, f"{call};")

    def _float_atomic(self, pointer: Value, combine: str, prefix: str, word: str) -> str:
        assert isinstance(pointer.type, Pointer)
        dtype = pointer.dtype
        space = pointer.type.space
        number = memory_type(pointer.dtype)
        name = f"{combine}_{space}_{number}"
        operands = [Operand("old", dtype), Operand("value", dtype)]
        combined = bare(arithmetic.elementwise(combine, operands, dtype, self.target.features))
        self.globals[name] = (
            f"{number} {name}(volatile {_SPACES[space]} {word} *bits, {number} value) {{\n"
            f"    for ({word} expected = *bits;;) {{\n"
            f"        {number} old = as_{number}(expected);\n"
            f"        {word} seen = {prefix}_cmpxchg(bits, expected, as_{word}({combined}));\n"
            "        if (seen == expected) return old;\n"
            "        expected = seen;\n"
            "    }\n"
            "}"
        )
        return name

    def emit_fence(self, instruction: Instruction) -> None:
        if self.target.has("membar"):
            self.line('asm volatile("membar.gl;" ::: "memory");')
        else:
            self.line("mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);")

    # Failures. The thread goes on, since the others may need it at a barrier.

    def emit_check(self, instruction: Instruction) -> None:
        self.line(f"if (!{self.operands(instruction)[0]}) report[0] = {failure_code(instruction)};")

    def emit_bounds(self, instruction: Instruction) -> None:
        """On a CPU a stray access would corrupt this process, so it is reported and dropped."""
        mask, *numbers = self.operands(instruction, 1)
        tests = [  # Without its sign, a negative index is too large.
            f"{index} < {size}" if index.dtype is size.dtype else f"(ulong){index.with_sign} < (ulong){size.with_sign}"
            for index, size in zip(numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :], strict=True)
        ]
        wanted = [] if mask.constant else [mask.text]
        self.define(instruction.result, " && ".join([*wanted, *tests]))
        code = register_failure(stray_index(self.kernel, instruction))
        self.line(f"if ({' && '.join([*wanted, '!' + self.texts[instruction.result]])}) report[0] = {code};")

    # Control flow. The values that cross the edge of a block live in variables.

    def _carry(self, instruction: Instruction, initial: Sequence[Value]) -> list[str]:
        for result, value in zip(instruction.results, initial, strict=True):
            self.define(result, self.texts[value])
        names = [self.texts[result] for result in instruction.results]
        for block in instruction.blocks:
            self.texts.update(zip(reversed(block.arguments), reversed(names), strict=False))
        return names

    def _run(self, block: Block, names: Sequence[str]) -> None:
        """Writes the block, and assigns all that it yields at once."""
        self.block(block)
        changed: dict[str, str] = {}
        for name, value in zip(names, block.yielded, strict=True):
            if (text := self.texts[value]) != name:
                stale = not changed.keys().isdisjoint(re.findall(r"\w+", text))
                changed[name] = self.variable(variable_type(value.dtype), text) if stale else text
        for name, text in changed.items():
            self.line(f"{name} = {bare(text)};")

    def end_round(self, loop: Instruction) -> None:
        """Comes last in the body of each loop."""

    def emit_if(self, instruction: Instruction) -> None:
        names = [self.variable(variable_type(result.dtype)) for result in instruction.results]
        self.texts.update(zip(instruction.results, names, strict=True))
        then, otherwise = instruction.blocks
        with self.braces(f"if ({bare(self.operands(instruction)[0].text)})"):
            self._run(then, names)
        if names or len(otherwise.instructions) > 1:
            self.lines.pop()
            self._location = None
            with self.braces("} else"):
                self._run(otherwise, names)

    def emit_for(self, instruction: Instruction) -> None:
        (body,) = instruction.blocks
        start, stop, step = self.operands(instruction)[:3]
        names = self._carry(instruction, instruction.operands[3:])
        # Any step but 1 could carry the index past its type's end, so such a loop counts in 64 bits.
        dtype = start.dtype if step.constant == 1 or start.dtype is uint64 else int64
        index = Operand(self.fresh("i"), dtype)
        rising, falling = (f"{index.with_sign} {order} {stop.with_sign}" for order in "<>")
        if step.constant is None:
            test = f"{step.with_sign} > 0 ? {rising} : {step} != 0 && {falling}"
        else:
            test = rising if step.constant > 0 else falling if step.constant else "false"
        first = f"{self.declare(memory_type(dtype), index.text)} = {start.with_sign}"
        with self.braces(f"for ({first}; {test}; {index} += {step.with_sign})"):
            self.texts[body.arguments[0]] = arithmetic.elementwise("cast", [index], start.dtype, frozenset())
            self._run(body, names)
            self.end_round(instruction)

    def emit_while(self, instruction: Instruction) -> None:
        test, body = instruction.blocks
        names = self._carry(instruction, instruction.operands)
        with self.braces("while (true)"):
            self.block(test)
            self.line(f"if (!{self.texts[test.yielded[0]]}) break;")
            self._run(body, names)
            self.end_round(instruction)


def _mentions(instruction: Instruction) -> Sequence[Value]:
    """The operands, each twice if the instruction's text may repeat it."""
    op, operands = instruction.op, instruction.operands
    repeats = op in ("bounds", "for", "multiple_of") or (
        operands and arithmetic.repeats_operands(op, operands[0].dtype)
    )
    return operands * 2 if repeats else operands
