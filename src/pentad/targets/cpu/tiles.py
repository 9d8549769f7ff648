"""Lowers tile instructions to loops over native vectors.

`read` computes one vector of a tile, from its buffer or from the instructions behind it. A sink sweeps
over its tile and reads each vector. A tile that fits in the registers is swept without a loop, so that LLVM
can keep its buffer in them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.ir import Instruction, Kernel, Value
from pentad.ir.analysis import Window, source_axes, step_along
from pentad.ir.types import DType, Shape
from pentad.runtime.cache import optimizing
from pentad.runtime.target import Target
from pentad.runtime.view import dense_strides
from pentad.targets.cpu import amx, interrupts
from pentad.targets.cpu.dot import DOTS, emit_dot
from pentad.targets.cpu.memory import Region
from pentad.targets.cpu.placement import Placement, cheapest_axis, lane_axis, repeats
from pentad.targets.cpu.reductions import Lines
from pentad.targets.cpu.scattered import Scattered
from pentad.targets.cpu.vectors import Index, Spot, all_of, linear, nest, plus, transpose
from pentad.targets.llvm.emitter import Emitter
from pentad.targets.llvm.writer import Reg, constant, literal, memory_type, register_type, sequence

SCRATCH_BYTES = 32 << 20  # Each worker's room for the buffers that are too large for its stack.
_STACK_BYTES = 4096

Known = dict[tuple[Value, Spot], Reg]


class TileEmitter(Emitter):
    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        self.report = Reg("ptr", "%report")
        self._scratch = Reg("ptr", "%scratch")
        self._scratch_used = 0
        self._placement = Placement(kernel)
        self._buffers: dict[Value, Region] = {}
        self._windows: dict[Instruction, Region] = {}

    def instruction(self, instruction: Instruction) -> None:
        if instruction.op in ("load_tile", "store_tile"):
            self._windows[instruction] = self._window(instruction)
        if instruction.blocks or not (instruction.results and instruction.results[0].shape):
            return super().instruction(instruction)
        value = instruction.result
        if value in self._placement.stored:
            old = self._placement.in_place.get(value)
            buffer = self._new_buffer(value.dtype, value.shape) if old is None else self._buffers[old]
            self._fill(buffer, instruction)
            self._buffers[value] = buffer
        return None

    def _fill(self, buffer: Region, instruction: Instruction) -> None:
        value = instruction.result
        if amx.takes(self.target, instruction):
            a, b, total = instruction.operands
            factors = self._in_rows(a), self._in_rows(b)
            if self._buffers.get(total) is not buffer:
                self._copy(total, buffer)
            amx.multiply(self.w, instruction, *factors, buffer)
        elif instruction.op in DOTS:
            emit_dot(self.w, self.target, instruction, self.read, buffer)
        elif instruction.op in ("reduce", "scan"):
            unroll = self._in_registers(instruction.operands[0].shape)
            lines = Lines(self.w, self.target, instruction, self.read, unroll)
            fill = lines.reduce if instruction.op == "reduce" else lines.scan
            fill(buffer)
        elif instruction.op == "take":
            self._take(instruction, buffer)
        elif instruction.op == "scatter_atomic":
            self._scatter_atomic(instruction, buffer)
        elif instruction.op == "reshape" and source_axes(instruction) is None:
            source = instruction.operands[0]
            self._copy(source, Region(self.w, value.dtype, buffer.origin, dense_strides(source.shape), {}))
        else:
            self._copy(value, buffer)

    # Reading

    def read(self, value: Value, spot: Spot, known: Known | None = None) -> Reg:
        """The elements of `value` at `spot`. `known` holds what this stretch of code has computed."""
        if not value.shape:
            return self.w.splat(self.scalars[value], spot.lanes)
        known = {} if known is None else known
        # An explicit stack, because a chain of fused instructions can be longer than Python's.
        pending = [(value, spot)]
        while pending:
            top = pending[-1]
            if top in known:
                pending.pop()
            elif missing := [need for need in self._needs(*top) if need not in known]:
                pending += missing
            else:
                known[top] = self._compute(*top, known)
        return known[value, spot]

    def _needs(self, value: Value, spot: Spot) -> list[tuple[Value, Spot]]:
        producer = value.producer
        if value in self._buffers or producer is None or not producer.definition.elementwise:
            return []
        return [(operand, spot) for operand in producer.operands]

    def _compute(self, value: Value, spot: Spot, known: Known) -> Reg:
        w, producer = self.w, value.producer
        if value in self._buffers:
            return self._buffers[value].read(spot)
        assert producer is not None
        if value.constant is not None:
            return constant(value.constant, value.dtype, spot.lanes)
        if producer.definition.elementwise:
            return self.elementwise(producer, [known[operand, spot] for operand in producer.operands])
        if producer.op == "load_tile":
            return self._windows[producer].read(spot, self.scalars[producer.operands[1]])
        if producer.op == "gather":
            return self._scattered(producer, spot, known).read(self.read(producer.operands[3], spot, known))
        if producer.op == "iota":
            element, first = register_type(value.dtype), spot.at[producer["axis"]]
            start = literal(first, element) if isinstance(first, int) else w.convert("trunc", first, element)
            steps = sequence([lane * (producer["axis"] == spot.axis) for lane in range(spot.lanes)], element)
            return w.binary("add", w.splat(start, spot.lanes), steps)
        axes = source_axes(producer)
        assert axes is not None
        index = tuple(0 if axis is None else spot.at[axis] for axis in axes)
        moving = spot.axis is not None and spot.axis in axes
        inner = Spot(index, axes.index(spot.axis), spot.lanes) if moving else Spot(index)
        return w.splat(self.read(producer.operands[0], inner, known), spot.lanes)

    def _scattered(self, access: Instruction, spot: Spot, known: Known) -> Scattered:
        pointer, offsets, mask = access.operands[:3]
        neighbours = spot.lanes > 1 and step_along(offsets, spot.axis) == 1
        wide = self.w.convert("sext", self.read(offsets, Spot(spot.at) if neighbours else spot, known), "i64")
        return Scattered(self.w, pointer.dtype, self.scalars[pointer], wide, self.read(mask, spot, known))

    # Sinks

    def _in_registers(self, shape: Shape) -> bool:
        axis = lane_axis(shape)
        vectors = math.prod(shape) // shape[axis] * -(-shape[axis] // self.target.lanes)
        return optimizing() and vectors <= self.target.vector_registers

    def _sweep(
        self,
        shape: Shape,
        axis: int,
        body: Callable[[Spot], None],
        limits: Sequence[Reg | None] | None = None,
    ) -> None:
        def visit(index: tuple[Index, ...], counts: dict[int, int]) -> None:
            body(Spot(index, axis, counts[axis]))

        nest(self.w, shape, {axis: self.target.lanes}, visit, self._in_registers(shape), limits)

    def _copy(self, value: Value, destination: Region, axis: int | None = None) -> None:
        """Writes vectors along `axis`. If they are cheaper to read along another, it transposes blocks."""
        w, shape, lanes = self.w, value.shape, self.target.lanes
        axis = lane_axis(shape) if axis is None else axis
        across = lane_axis(shape) if value in self._buffers else cheapest_axis(value)

        def block(corner: tuple[Index, ...], counts: dict[int, int]) -> None:
            def spots(along: int, other: int) -> list[Spot]:
                starts = [plus(w, corner[other], i) for i in range(counts[other])]
                return [Spot((*corner[:other], i, *corner[other + 1 :]), along, counts[along]) for i in starts]

            columns = transpose(w, [self.read(value, spot) for spot in spots(across, axis)])
            for spot, column in zip(spots(axis, across), columns, strict=True):
                destination.write(spot, column)

        # Rows of one repeated element are not worth transposing, and LLVM can abort on those shuffles.
        if across == axis or (value not in self._buffers and repeats(value, across)):
            self._sweep(shape, axis, lambda at: destination.write(at, self.read(value, at)), destination.limits())
        else:
            nest(w, shape, {axis: lanes, across: lanes}, block, False, destination.limits())

    def emit_reshape(self, to_scalar: Instruction) -> Reg:
        (tile,) = to_scalar.operands
        return self.read(tile, Spot((0,) * len(tile.shape)))

    def emit_store_tile(self, store: Instruction) -> None:
        value = store.operands[1]
        self._copy(value, self._windows[store], Window.of(store).contiguous_axis(value.shape))

    def emit_scatter(self, scatter: Instruction) -> None:
        def write(spot: Spot) -> None:
            known: Known = {}
            self._scattered(scatter, spot, known).write(self.read(value, spot, known))

        value = scatter.operands[3]
        self._sweep(value.shape, lane_axis(value.shape), write)

    def _scatter_atomic(self, instruction: Instruction, out: Region) -> None:
        """No CPU has atomics on vectors. The ordering costs x86 nothing, and gives thread kernels their fences."""
        pointer, *tiles = instruction.operands

        def update(index: tuple[Index, ...], counts: dict[int, int]) -> None:
            offset, mask, *values = (buffer.read(Spot(index)) for buffer in buffers)
            address = self.w.advance(self.scalars[pointer], pointer.dtype, self.w.convert("sext", offset, "i64"))
            out.write(Spot(index), self.atomic(instruction, address, mask, values, "acq_rel"))

        buffers = list(map(self._buffer_of, tiles))
        nest(self.w, instruction.result.shape, {}, update, unroll=False)

    def _take(self, take: Instruction, out: Region) -> None:
        w, (source, indices), axis = self.w, take.operands, take["axis"]
        buffer, along = self._buffer_of(source), lane_axis(indices.shape)

        def pick(spot: Spot) -> None:
            line = buffer.address([0 if i == axis else start for i, start in enumerate(spot.at)])
            offsets = w.binary("mul", w.convert("sext", self.read(indices, spot), "i64"), buffer.strides[axis])
            if along != axis:
                steps = [lane * dense_strides(source.shape)[along] for lane in range(spot.lanes)]
                offsets = w.binary("add", offsets, sequence(steps, "i64"))
            scattered = Scattered(w, source.dtype, line, offsets, literal(1, "i1", spot.lanes))
            out.write(spot, scattered.read(constant(0, source.dtype, spot.lanes)))

        self._sweep(indices.shape, along, pick)

    def _buffer_of(self, value: Value) -> Region:
        if value in self._buffers:
            return self._buffers[value]
        buffer = self._new_buffer(value.dtype, value.shape)
        self._copy(value, buffer)
        return buffer

    def _in_rows(self, value: Value) -> Region:
        """Memory in which the tile's rows lie along it: the window that it is loaded from, or else a buffer."""
        window = None if value in self._buffers or not value.producer else self._windows.get(value.producer)
        return window if window and not window.edges and window.strides[1] == 1 else self._buffer_of(value)

    def fail(self, check: Instruction) -> None:
        super().fail(check)
        self.w.leave()  # What follows may rely on the check to stay inside its arrays.

    def emit_check(self, check: Instruction) -> None:
        (condition,) = check.operands
        if not condition.shape:
            return super().emit_check(check)
        return self._sweep(
            condition.shape,
            lane_axis(condition.shape),
            lambda spot: self.report_unless(all_of(self.w, self.read(condition, spot)), check),
        )

    # Memory

    def _window(self, instruction: Instruction) -> Region:
        window, w = Window.of(instruction), self.w
        strides = [self.wide(s) if s.constant is None else int(s.constant) for s in window.strides]
        starts = [self.wide(start) for start in window.starts]
        origin = w.advance(self.scalars[window.pointer], window.pointer.dtype, linear(w, starts, strides))
        edges = {i: (starts[i], self.wide(window.extents[i])) for i in range(len(starts)) if window.ragged[i]}
        return Region(w, window.pointer.dtype, origin, strides, edges)

    def _reserve(self, dtype: DType, size: int) -> Reg:
        nbytes = -(-size * dtype.itemsize // 64) * 64
        if nbytes <= _STACK_BYTES:
            return self.w.stack(f"[{size} x {memory_type(dtype)}]", 64)
        start, self._scratch_used = self._scratch_used, self._scratch_used + nbytes
        if self._scratch_used > SCRATCH_BYTES:
            raise KernelError(
                f"The tiles of {self.kernel.name} need over {SCRATCH_BYTES >> 20} MB. Loop over smaller ones."
            )
        return self.w.advance(self._scratch, dtype, start // dtype.itemsize)

    def _new_buffer(self, dtype: DType, shape: Shape) -> Region:
        return Region(self.w, dtype, self._reserve(dtype, math.prod(shape)), dense_strides(shape), {})

    def emit_allocate(self, instruction: Instruction) -> Reg:
        return self._reserve(instruction["dtype"], instruction["size"])

    def emit_prefetch(self, instruction: Instruction) -> None:
        reading, keep_near, data = (literal(number, "i32") for number in (0, 3, 1))
        self.w.call("llvm.prefetch.p0", "void", [*self.operands(instruction), reading, keep_near, data])

    def emit_program_id(self, instruction: Instruction) -> Reg:
        return Reg("i32", f"%id{instruction['axis']}")

    def emit_num_programs(self, instruction: Instruction) -> Reg:
        return Reg("i32", f"%grid{instruction['axis']}")

    def begin_step(self, loop: Instruction) -> None:
        if interrupts.may_take_long(loop):
            interrupts.leave_if_asked(self.w, self.report)

    # Tiles that cross the edge of a block

    def new_cell(self, value: Value) -> Any:
        return self._new_buffer(value.dtype, value.shape) if value.shape else super().new_cell(value)

    def write_cells(self, cells: Sequence[Any], values: Sequence[Value]) -> None:
        moves = []
        for cell, value in zip(cells, values, strict=True):
            if not value.shape:
                super().write_cells([cell], [value])
            elif self._buffers.get(value) is not cell:
                moves.append((cell, value))
        # A value that lies in another of the cells, as in a swap, is taken out before any is written.
        held = dict(self._buffers)
        taken = {}
        for _, value in moves:
            if any(held.get(value) is cell for cell in cells):
                taken[value] = self._new_buffer(value.dtype, value.shape)
                self._copy(value, taken[value])
        self._buffers = held | taken
        for cell, value in moves:
            self._copy(value, cell)
        self._buffers = held

    def read_cells(self, cells: Sequence[Any], values: Sequence[Value]) -> None:
        for cell, value in zip(cells, values, strict=True):
            if value.shape:
                self._buffers[value] = cell
            else:
                super().read_cells([cell], [value])
