"""Turns the tile IR into instructions on virtual registers and slots.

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
from pentad.ir.analysis import Window
from pentad.ir.types import DType, int64, uint8
from pentad.runtime.report import failure_code
from pentad.runtime.view import dense_strides
from pentad.targets.dlp import isa
from pentad.targets.dlp.isa import DEFINITIONS, KINDS, Instruction, Operand
from pentad.targets.dlp.registers import bits_of, holder
from pentad.targets.dlp.virtual import LABEL, Register, Slot, constant, place, recipe

Home: TypeAlias = Register | Slot
SPACES = {"global": "dram", "constant": "dram", "local": "nram", "weights": "wram", "shared": "sram"}
_NO_END = (1 << 31) - 1  # The extent of an axis that is promised not to be left.


class Lowering:
    """The arguments are the kernel's, then the report's address, and then those of the `tables`."""

    def __init__(self, kernel: Kernel) -> None:
        self.code: list[Instruction] = []
        self.tables: list[Step] = []
        self._location: Location | None = None
        self._constants: dict[int, Register] = {}
        self._arguments = len(kernel.parameters)
        self._homes: dict[Value, Home] = {x: _argument(i) for i, x in enumerate(kernel.parameters)}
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
            method = self._elementwise if step.definition.elementwise else getattr(self, f"_{step.op}")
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
        homes, end = [self._result(x) if x.shape else Register() for x in step.results], object()
        with self._only_if(condition):
            self._block(step.blocks[0], homes)
            if homes or len(step.blocks[1].instructions) > 1:
                self._emit("JUMP", [], end)
        self._block(step.blocks[1], homes)
        self._mark(end)
        return homes

    def _for(self, step: Step, start: Value, stop: Value, stride: Value, *initial: Value) -> list[Home]:
        homes, index, end = self._carried(step, initial), self._compute("SMOVE", [], start), object()
        # The index counts in 64 bits, where that of a narrower type cannot wrap past `stop`.
        wide, self._homes[step.blocks[0].arguments[0]] = [start.dtype if start.dtype.bits == 64 else int64], index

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

    # Numbers and addresses

    def _const(self, step: Step) -> Home:
        return self._number(bits_of(step["value"], step["dtype"]))

    def _program_id(self, step: Step) -> Home:
        return place(f"program_{'xyz'[step['axis']]}")

    def _num_programs(self, step: Step) -> Home:
        return place(f"grid_{'xyz'[step['axis']]}")

    def _core_place(self, step: Step) -> Home:
        return place(step["what"])

    def _multiple_of(self, step: Step, x: Value) -> Home:
        return self._homes[x]

    _reinterpret = _multiple_of

    def _advance(self, step: Step, pointer: Value, offset: Value) -> Home:
        if offset.constant == 0:
            return self._homes[pointer]
        size = pointer.dtype.itemsize
        nbytes = int(offset.constant) * size if offset.constant else self._compute("SMUL", [int64], offset, size)
        return self._compute("SADD", [int64], pointer, nbytes)

    def _allocate(self, step: Step) -> Home:
        return Slot(SPACES[step["space"]], step["size"] * step["dtype"].itemsize, step.location, is_array=True)

    def _report(self, step: Step) -> Home:
        return _argument(self._arguments)

    def _constant(self, step: Step) -> Home:
        self.tables.append(step)
        return _argument(self._arguments + len(self.tables))

    # Arithmetic

    def _elementwise(self, step: Step, *operands: Value) -> Home:
        op, result, home = step.op, step.result, self._homes[operands[0]]
        types = [operands[0].dtype, result.dtype] if op in ("cast", "bitcast") else [operands[-1].dtype]
        if op == "bitcast" and isinstance(home, Slot):
            return self._renamed(result, operands[0])
        if op == "bitcast":
            op, types = "cast", list(map(holder, types))
        op = op.removeprefix("rough_")
        if any(isinstance(self._homes[x], Slot) for x in operands):
            out = self._result(result, operands)
            self._emit(isa.VECTOR[op], types, out, math.prod(result.shape), *operands)
            return out
        if step.op == "cast" and types[0].is_integer and types[1].is_integer and _holds(types[1], types[0]):
            return home
        return self._compute(isa.SCALAR[op], types, *operands)

    def _renamed(self, result: Value, x: Value) -> Home:
        if x in self._owners and self._only_use(x):
            self._owners.add(result)
        return self._homes[x]

    def _along(self, x: Value, axis: int) -> tuple[int, int, int]:
        return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])

    def _iota(self, step: Step) -> Home:
        self._emit("TIOTA", [step["dtype"]], out := self._result(step.result), *self._along(step.result, step["axis"]))
        return out

    def _reduce(self, step: Step, x: Value) -> Home:
        mnemonic, out = (
            (isa.REDUCTIONS if step.op == "reduce" else isa.SCANS)[step["combine"]],
            self._result(step.result),
        )
        self._emit(mnemonic, [x.dtype], out, *self._along(x, step["axis"]), x)
        return out

    _scan = _reduce

    def _take(self, step: Step, x: Value, indices: Value) -> Home:
        out, axis = self._result(step.result), step["axis"]
        self._emit("TTAKE", [x.dtype], out, *self._along(x, axis), x, indices, indices.shape[axis])
        return out

    def _dot(self, step: Step, a: Value, b: Value, total: Value) -> Home:
        (m, k), n, weights, adds = a.shape, b.shape[1], self._slot(b), total.constant != 0
        if weights.space != "wram":
            self._emit("MLOAD", [b.dtype], in_wram := self._new_slot(b, "wram"), k * n, weights)
            weights = in_wram
        out = self._result(step.result, [total])
        if adds:
            self._move(out, self._homes[total], total)
        self._emit("MMM", [a.dtype], out, a, weights, m, n, k, int(adds))
        return out

    # Rearranging

    def _reshape(self, step: Step, x: Value) -> Home:
        if isinstance(self._homes[x], Slot) and not step.result.shape:
            return self._compute("SLOAD", [x.dtype], x)
        return self._renamed(step.result, x)

    def _rearranged(self, result: Value, x: Value, strides: Sequence[int]) -> Home:
        """The vector unit reads `x` through a window."""
        if isinstance(self._homes[x], Register) or tuple(strides) == dense_strides(result.shape):
            return self._renamed(result, x)
        for count, stride in zip(result.shape, strides, strict=True):
            if count > 1:
                self._emit("AXIS", [], count, stride, 0, count)
        self._emit("TLOAD", [x.dtype], out := self._destination(result), x, 0)
        self._owners.add(result)
        return out

    def _broadcast(self, step: Step, x: Value) -> Home:
        return self._rearranged(step.result, x, dense_strides(x.shape))

    def _permute(self, step: Step, x: Value) -> Home:
        return self._rearranged(step.result, x, [dense_strides(x.shape)[axis] for axis in step["order"]])

    # Memory

    def _element(self, pointer: Value, i: int) -> Operand:
        space, address = self._operand("m", pointer)
        return Operand(space, self._compute("SADD", [int64], address, i * pointer.dtype.itemsize) if i else address)

    def _load(self, step: Step, pointer: Value, mask: Value, fill: Value) -> list[Home]:
        homes: list[Home] = [Register() if mask.constant else self._compute("SMOVE", [], fill) for _ in step.results]
        with self._only_if(mask):
            for i, home in enumerate(homes):
                self._emit("SLOAD", [fill.dtype], home, self._element(pointer, i))
        return homes

    def _store(self, step: Step, pointer: Value, mask: Value, *values: Value) -> None:
        with self._only_if(mask):
            for i, value in enumerate(values):
                self._emit("SSTORE", [value.dtype], self._element(pointer, i), value)

    def _atomic(self, step: Step, pointer: Value, mask: Value, expected: Value, new: Value) -> Home:
        old = self._compute("SMOVE", [], 0)
        with self._only_if(mask):
            self._emit("SWAP", [new.dtype], old, pointer, expected, new)
        return old

    def _prefetch(self, step: Step, pointer: Value) -> None:
        """A scratchpad has no use for hints."""

    def _tile_axes(self, step: Step, shape: Sequence[int]) -> None:
        _, starts, extents, strides, ragged = Window.of(step)
        for count, stride, start, extent, is_ragged in zip(shape, strides, starts, extents, ragged, strict=True):
            self._emit("AXIS", [], count, stride, start, extent if is_ragged else _NO_END)

    def _load_tile(self, step: Step, pointer: Value, fill: Value, *_: Value) -> Home:
        self._tile_axes(step, step["shape"])
        self._emit("TLOAD", [fill.dtype], out := self._destination(step.result), pointer, fill)
        return out

    def _store_tile(self, step: Step, pointer: Value, tile: Value, *_: Value) -> None:
        slot = self._slot(tile)
        self._tile_axes(step, tile.shape)
        self._emit("TSTORE", [tile.dtype], pointer, slot)

    def _gather(self, step: Step, pointer: Value, offsets: Value, mask: Value, fill: Value) -> Home:
        out = self._new_slot(step.result)
        self._emit("GATHER", [fill.dtype, offsets.dtype], out, math.prod(offsets.shape), pointer, offsets, mask, fill)
        return out

    def _scatter(self, step: Step, pointer: Value, offsets: Value, mask: Value, tile: Value) -> None:
        self._emit("SCATTER", [tile.dtype, offsets.dtype], pointer, math.prod(tile.shape), offsets, mask, tile)

    # What a kernel asks for by hand

    def _axes(self, window: Sequence[Value]) -> None:
        for first in range(0, len(window), 4):
            self._emit("AXIS", [], *window[first : first + 4])

    def _copy_in(self, step: Step, buffer: Value, array: Value, fill: Value, multicast: Value, *window: Value) -> None:
        self._axes(window)
        end = object()
        if multicast.constant != 0:
            with self._only_if(multicast):
                self._emit("TMULTICAST", [fill.dtype], buffer, array, fill)
                self._emit("JUMP", [], end)
        self._emit("TLOAD", [fill.dtype], buffer, array, fill)
        self._mark(end)

    def _copy_out(self, step: Step, array: Value, buffer: Value, *window: Value) -> None:
        self._axes(window)
        self._emit("TSTORE", [array.dtype], array, buffer)

    def _copy_to_cluster(self, step: Step, there: Value, here: Value, count: Value, cluster: Value) -> None:
        self._emit("CDMA", [here.dtype], there, count, here, cluster)

    def _multiply(self, step: Step, sums: Value, a: Value, b: Value, adds: Value, n: Value, *window: Value) -> None:
        self._axes(window)
        self._emit("CONV", [isa.int4 if step["int4"] else a.dtype], sums, a, b, n, step["row_axes"], adds)

    def _sync_cores(self, step: Step, barrier: Value, count: Value) -> None:
        self._emit("BARRIER", [], barrier, count)


def _holds(wide: DType, narrow: DType) -> bool:
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]


def _argument(word: int) -> Register:
    return Register(recipe("SGET", Operand("number", word)))
