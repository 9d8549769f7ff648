"""What each instruction of the tile IR becomes. The method `_name` lowers the instruction `name`."""

import math
from collections.abc import Sequence

from pentad.ir import Instruction as Step
from pentad.ir import Value
from pentad.ir.analysis import Window
from pentad.ir.types import DType, int64
from pentad.runtime.view import dense_strides
from pentad.targets.dlp import isa
from pentad.targets.dlp.emitter import SPACES, Emitter, Home
from pentad.targets.dlp.isa import Operand
from pentad.targets.dlp.registers import bits_of, holder
from pentad.targets.dlp.virtual import Register, Slot, argument, place

_NO_END = (1 << 31) - 1  # The extent of an axis that is promised not to be left.


class Lowering(Emitter):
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
        return argument(self._arguments)

    def _constant(self, step: Step) -> Home:
        self.tables.append(step)
        return argument(self._arguments + len(self.tables))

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
        mnemonic = (isa.REDUCTIONS if step.op == "reduce" else isa.SCANS)[step["combine"]]
        out = self._result(step.result)
        self._emit(mnemonic, [x.dtype], out, *self._along(x, step["axis"]), x)
        return out

    _scan = _reduce

    def _take(self, step: Step, x: Value, indices: Value) -> Home:
        out, axis = self._result(step.result), step["axis"]
        self._emit("TTAKE", [x.dtype], out, *self._along(x, axis), x, indices, indices.shape[axis])
        return out

    def _dot(self, step: Step, a: Value, b: Value, total: Value) -> Home:
        m, k = a.shape
        n = b.shape[1]
        weights = self._slot(b)
        adds = total.constant != 0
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
