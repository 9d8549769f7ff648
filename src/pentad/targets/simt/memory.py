"""Moves a spread tile to and from memory, in the widest accesses that alignment allows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pentad.ir import Value
from pentad.ir.analysis import Window, known_factor
from pentad.ir.builder import as_value, emit, emit_all
from pentad.ir.control import branch
from pentad.ir.types import DType, Shape, unsigned
from pentad.runtime.view import ALIGNMENT
from pentad.targets.simt.layout import Layout, Offset, Registers, Spread


def vector_width(window: Window, shape: Shape, loop_steps: dict[Value, int]) -> int:
    """How many neighbours can be moved at once, such that no access is misaligned or straddles an edge."""
    axis = window.contiguous_axis(shape)
    if axis is None:
        return 1
    numbers = [window.pointer, window.starts[axis], *(s for i, s in enumerate(window.strides) if i != axis)]
    numbers += [window.extents[axis]] * window.ragged[axis]
    return math.gcd(ALIGNMENT // window.pointer.dtype.itemsize, *(known_factor(n, loop_steps) for n in numbers))


@dataclass(frozen=True)
class Block:
    """The threads among which tiles are spread."""

    thread: Value
    size: int

    def is_first_copy(self, layout: Layout) -> Value:
        return self.thread & (self.size - 1 & ~layout.thread_bits()) == 0

    def accesses(self, window: Window, layout: Layout, width: int) -> Iterator[tuple[list[Offset], Value, Value]]:
        """Each access's registers, address and mask."""
        firsts = [start + layout.first(self.thread, i) for i, start in enumerate(window.starts)]
        origin = emit("advance", window.pointer, _dot(firsts, window.strides))
        for run in layout.runs(window.contiguous_axis(layout.shape), width):
            mask = layout.exists(self.thread, run[0])
            for first, step, extent, ragged in zip(firsts, run[0], window.extents, window.ragged, strict=True):
                mask = mask & is_inside(first + step, extent) if ragged else mask
            yield run, emit("advance", origin, _dot(run[0], window.strides)), mask

    def load(self, window: Window, layout: Layout, width: int, fill: Value) -> Registers:
        registers: Registers = {}
        for members, address, mask in self.accesses(window, layout, width):
            registers.update(zip(members, emit_all("load", address, mask, fill, count=len(members)), strict=True))
        return registers

    def store(self, window: Window, tile: Spread, width: int) -> None:
        first_copy = self.is_first_copy(tile.layout)
        for members, address, mask in self.accesses(window, tile.layout, width):
            emit_all("store", address, mask & first_copy, *(tile.registers[member] for member in members))

    def exchange(self, tile: Spread, layout: Layout) -> Registers:
        """The same elements, in row-major order, in another layout and perhaps shape: through shared memory."""
        old, dtype = tile.layout.shape, next(iter(tile.registers.values())).dtype
        along_rows = tile.layout.fastest == len(old) - 1 and layout.fastest == len(layout.shape) - 1
        width = math.gcd(ALIGNMENT // dtype.itemsize, old[-1], layout.shape[-1]) if along_rows else 1
        # A row of an odd number of accesses sends a column's to different banks.
        padding = width * (old == layout.shape and len(old) > 1 and old[-1] // width % 2 == 0)
        pointer = shared(dtype, math.prod(old[:-1]) * (old[-1] + padding))
        emit_all("sync_threads")
        self.store(dense_window(pointer, old, padding), tile, width)
        emit_all("sync_threads")
        return self.load(dense_window(pointer, layout.shape, padding), layout, width, as_value(0, dtype))

    def take(self, tile: Spread, indices: Spread, axis: int) -> Spread:
        shape = tile.layout.shape
        dtype = next(iter(tile.registers.values())).dtype
        layout = indices.layout
        window, picked = dense_window(shared(dtype, math.prod(shape)), shape), {}
        emit_all("sync_threads")
        self.store(window, tile, 1)
        emit_all("sync_threads")
        for offset, index in indices.registers.items():
            at = [index if i == axis else layout.first(self.thread, i) + step for i, step in enumerate(offset)]
            address = emit("advance", window.pointer, _dot(at, window.strides))
            picked[offset] = emit("load", address, layout.exists(self.thread, offset), as_value(0, dtype), count=1)
        return Spread(layout, picked)

    def atomic_once(self, operands: Sequence[Value], combine: str) -> Value:
        """One thread acts for the program. The barriers extend its fences to all, and share what it saw."""
        slot, yes = shared(operands[0].dtype, 1), as_value(True)

        def act() -> tuple[()]:
            emit_all("fence")
            emit_all("store", slot, yes, emit("atomic", *operands, combine=combine))
            emit_all("fence")
            return ()

        emit_all("sync_threads")
        branch(self.thread == 0, act)
        emit_all("sync_threads")
        return emit("load", slot, yes, as_value(0, slot.dtype), count=1)


def is_inside(index: Value, extent: Value) -> Value:
    no_sign = unsigned(index.dtype.itemsize)  # Without its sign, a negative index is too large.
    return index.to(no_sign) < extent.to(no_sign)


def shared(dtype: DType, size: int, alignment: int = ALIGNMENT) -> Value:
    """A barrier must come before its first use: other threads may still be reading what lay in its place."""
    return emit("allocate", dtype=dtype, size=size, space="shared", alignment=alignment)


def dense_window(pointer: Value, shape: Shape, padding: int = 0) -> Window:
    padded = (*shape[:-1], shape[-1] + padding)
    return strided_window(pointer, [math.prod(padded[axis + 1 :]) for axis in range(len(shape))])


def strided_window(pointer: Value, strides: Sequence[int]) -> Window:
    zeros = (as_value(0),) * len(strides)
    return Window(pointer, zeros, zeros, tuple(map(as_value, strides)), (False,) * len(strides))


def _dot(index: Sequence[Value | int], strides: Sequence[Value]) -> Value:
    return sum((stride * i for i, stride in zip(index, strides, strict=True)), as_value(0))
