"""Writes instructions on virtual registers and slots: their operands, and control flow. `lowering` has the rest.

A scalar lies in a register and a tile in a slot, dense and row-major. A tile whose elements are all one scalar stays
in that scalar's register, which vector instructions take as it is.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from pentad.ir import Block, Kernel, Location, Pointer, Value
from pentad.ir import Instruction as Step
from pentad.ir.types import DType, int64, uint8
from pentad.runtime.report import failure_code
from pentad.targets.dlp.isa import DEFINITIONS, KINDS, Instruction, Operand
from pentad.targets.dlp.registers import bits_of
from pentad.targets.dlp.virtual import LABEL, Register, Slot, argument, constant

Home: TypeAlias = Register | Slot
SPACES = {"global": "dram", "constant": "dram", "local": "nram", "weights": "wram", "shared": "sram"}


class Emitter:
    """The arguments are the kernel's, then the report's address, and then those of the `tables`."""

    def __init__(self, kernel: Kernel) -> None:
        self.code: list[Instruction] = []
        self.tables: list[Step] = []
        self._location: Location | None = None
        self._constants: dict[int, Register] = {}
        self._arguments = len(kernel.parameters)
        self._homes: dict[Value, Home] = {x: argument(i) for i, x in enumerate(kernel.parameters)}
        self._owners: set[Value] = set()  # The tiles that share their slot with no other, and that DMA did not fill.
        self._uses: defaultdict[Value, list[tuple[Step, Block]]] = defaultdict(list)
        for block in (kernel.body, *(block for step in kernel.body.walk() for block in step.blocks)):
            for step in block.instructions:
                for operand in step.operands:
                    self._uses[operand].append((step, block))
        self._block(kernel.body)

    # Operands

    def _emit(self, mnemonic: str, types: Sequence[DType], *given: Any) -> None:
        """An operand is given as a value, a home, a number or a label."""
        operands = map(self._operand, DEFINITIONS[mnemonic].letters, given)
        self.code.append(Instruction(mnemonic, tuple(types), tuple(operands), self._location))

    def _operand(self, letter: str, x: Any) -> Operand:
        if letter in "il" or isinstance(x, Operand):
            return x if isinstance(x, Operand) else Operand(KINDS[letter][0], x)
        if isinstance(x, Value):
            if letter not in "drx" and isinstance(x.type, Pointer):
                return Operand(SPACES[x.type.space], self._homes[x])
            is_number = letter == "x" and x.constant is not None and not x.dtype.is_float
            x = int(x.constant or 0) if is_number else self._slot(x) if letter in "nwm" else self._homes[x]
        if isinstance(x, int):
            if letter == "x" and abs(x) < 1 << 31:
                return Operand("number", x)
            x = self._number(bits_of(x, int64))
        return Operand(x.space if isinstance(x, Slot) and letter not in "drx" else "register", x)

    def _number(self, bits: int) -> Register:
        return self._constants.get(bits) or self._constants.setdefault(bits, constant(bits))

    def _compute(self, mnemonic: str, types: Sequence[DType], *given: Any) -> Register:
        self._emit(mnemonic, types, out := Register(), *given)
        return out

    def _new_slot(self, like: Value, space: str = "nram") -> Slot:
        return Slot(space, math.prod(like.shape) * like.dtype.itemsize, self._location)

    def _slot(self, tile: Value) -> Slot:
        if isinstance(home := self._homes[tile], Register):
            self._move(slot := self._new_slot(tile), home, tile)
            return slot
        return home

    def _move(self, out: Home, source: Home, like: Value) -> None:
        if out is not source and isinstance(out, Slot):
            self._emit("VMOVE", [like.dtype], out, math.prod(like.shape), source)
        elif out is not source:
            self._emit("SMOVE", [], out, source)

    def _only_use(self, x: Value) -> Step | None:
        """The one instruction that reads `x`, if it does so once for each time that `x` is made."""
        uses = self._uses[x]
        return uses[0][0] if len(uses) == 1 and uses[0][1] is x.block else None

    def _result(self, result: Value, candidates: Sequence[Value] = ()) -> Slot:
        """A slot for a tile: that of one of the `candidates` that is read here for the last time, or a new one."""
        slot = self._new_slot(result)
        for x in candidates:
            home = self._homes[x]
            if x in self._owners and self._only_use(x) and isinstance(home, Slot) and home.nbytes == slot.nbytes:
                slot = home
                break
        self._owners.add(result)
        return slot

    def _destination(self, result: Value) -> Slot:
        """Of a copy. One that only the matrix unit reads, as its weights, goes straight to WRAM."""
        use = self._only_use(result)
        return self._new_slot(result, "wram" if use and use.op == "dot" and use.operands[1] is result else "nram")

    # Control flow

    def _block(self, block: Block, carried: Sequence[Home] = ()) -> None:
        """What it yields goes to `carried`."""
        for step in block.instructions:
            self._location = step.location
            if step.op == "yield":
                self._assign(carried, step.operands)
                continue
            method = getattr(self, "_elementwise" if step.definition.elementwise else f"_{step.op}")
            homes = method(step, *step.operands)
            self._homes.update(zip(step.results, homes if isinstance(homes, list) else [homes], strict=False))

    def _assign(self, homes: Sequence[Home], values: Sequence[Value]) -> None:
        """All at once: one that is about to be overwritten is first set aside."""
        sources = [self._homes[x] for x in values]
        for i, (home, source, x) in enumerate(zip(homes, sources, values, strict=True)):
            if source is not home and source in homes:
                sources[i] = self._new_slot(x) if isinstance(source, Slot) else Register()
                self._move(sources[i], source, x)
        for home, source, x in zip(homes, sources, values, strict=True):
            self._move(home, source, x)

    def _carried(self, step: Step, initial: Sequence[Value]) -> list[Home]:
        homes = [self._result(x, [first]) if x.shape else Register() for x, first in zip(step.results, initial)]  # noqa: B905
        for home, first in zip(homes, initial, strict=True):
            self._move(home, self._homes[first], first)
        for block in step.blocks:
            self._homes.update(zip(reversed(block.arguments), reversed(homes), strict=False))
        self._owners.update(step.blocks[-1].arguments)
        return homes

    def _mark(self, label: object) -> object:
        self.code.append(Instruction(LABEL, (), (Operand("label", label),)))
        return label

    @contextmanager
    def _only_if(self, condition: Value) -> Iterator[None]:
        end = object()
        if not condition.constant:
            self._emit("CBZ", [], condition, end)
        yield
        self._mark(end)

    def _if(self, step: Step, condition: Value) -> list[Home]:
        homes = [self._result(x) if x.shape else Register() for x in step.results]
        end = object()
        with self._only_if(condition):
            self._block(step.blocks[0], homes)
            if homes or len(step.blocks[1].instructions) > 1:
                self._emit("JUMP", [], end)
        self._block(step.blocks[1], homes)
        self._mark(end)
        return homes

    def _for(self, step: Step, start: Value, stop: Value, stride: Value, *initial: Value) -> list[Home]:
        homes = self._carried(step, initial)
        index = self._compute("SMOVE", [], start)
        end = object()
        # The index counts in 64 bits, where that of a narrower type cannot wrap past `stop`.
        wide = [start.dtype if start.dtype.bits == 64 else int64]
        self._homes[step.blocks[0].arguments[0]] = index

        def goes_on() -> Register:
            if stride.constant:
                return self._compute("SLT" if stride.constant > 0 else "SGT", wide, index, stop)
            below, above = (self._compute(mnemonic, wide, index, stop) for mnemonic in ("SLT", "SGT"))
            down = self._compute("SAND", wide, above, self._compute("SLT", wide, stride, 0))
            return self._compute("SSEL", wide, self._compute("SGT", wide, stride, 0), below, down)

        self._emit("CBZ", [], goes_on(), end)
        top = self._mark(object())
        self._block(step.blocks[0], homes)
        self._location = step.location
        self._emit("SADD", wide, index, index, stride)
        self._emit("CB", [], goes_on(), top)
        self._mark(end)
        return homes

    def _while(self, step: Step, *initial: Value) -> list[Home]:
        homes, top, end = self._carried(step, initial), self._mark(object()), object()
        self._block(step.blocks[0], [goes_on := Register()])
        self._emit("CBZ", [], goes_on, end)
        self._block(step.blocks[1], homes)
        self._emit("JUMP", [], top)
        self._mark(end)
        return homes

    def _check(self, step: Step, holds: Value) -> None:
        if isinstance(home := self._homes[holds], Slot):
            home = self._compute("VMIN", [uint8], home.nbytes, home)
        self._emit("CB", [], home, passed := object())
        self._emit("TRAP", [], failure_code(step))
        self._mark(passed)
