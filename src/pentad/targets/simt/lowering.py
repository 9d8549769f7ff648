"""Rewrites each tile instruction as the scalar instructions of one thread.

Most tiles have no layout of their own. Arithmetic, and loads of memory that the kernel never writes, are
emitted when a later instruction asks for them, in the layout that it wants. The others are *held*: computed
where they stand, and sent through shared memory if they are wanted in another layout.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from pentad.ir import Block, Instruction, Kernel, Value
from pentad.ir.analysis import Window, known_factor, source_axes
from pentad.ir.builder import add_argument, as_value, cursor, emit, emit_all, new_program, open_block
from pentad.ir.passes import finish
from pentad.ir.program import written_roots
from pentad.runtime.target import Target
from pentad.targets.simt import dot, memory
from pentad.targets.simt.barriers import needing_barriers
from pentad.targets.simt.divide import divide, shares_divisors
from pentad.targets.simt.factors import Factors
from pentad.targets.simt.layout import Layout, Registers, Spread
from pentad.targets.simt.reduce import reduce_axis, reduced_layout
from pentad.targets.simt.scan import scan_axis

_LONGEST_RUN = 8
_SECTOR = 32  # Bytes: the least that device memory moves.
_LOADS = ("load_tile", "gather")


def to_threads(kernel: Kernel, target: Target) -> Kernel:
    """`kernel` has been through `ir.expand` for the same target."""
    with new_program() as body:
        _Lowering(kernel, target).block(kernel.body)
    return finish(dataclasses.replace(kernel, level="thread", body=body))


class _Lowering:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.scalars = {parameter: add_argument(parameter.type) for parameter in kernel.parameters}
        self.threads = memory.Block(emit("thread_id", axis=0), kernel.threads[0])
        self.held: dict[Value, Spread] = {}
        self.emitted: dict[tuple[Value, Layout], tuple[Block, Registers]] = {}
        self.barriers = needing_barriers(kernel)
        self.written = {root for instruction in kernel.body.walk() for root in written_roots(instruction)}
        self.widths = _vector_widths(kernel)
        # One run length for the whole kernel gives tiles of one shape the same layout.
        self.run = min(_LONGEST_RUN, max(self.widths.values(), default=1))
        # For each tile: the layout that suits it, and whether that is settled by a held tile.
        self.suits: dict[Value, tuple[Layout, bool] | None] = {}
        self.factors = Factors(self)

    def block(self, block: Block) -> None:
        for instruction in block.instructions:
            cursor.location = instruction.location
            if instruction in self.barriers:
                emit_all("sync_threads")
            if instruction.blocks:
                self.control_flow(instruction)
            elif instruction.op in ("yield", "prefetch"):
                continue
            elif any(value.shape for value in (*instruction.operands, *instruction.results)):
                self.tile_instruction(instruction)
            else:
                self.scalar_instruction(instruction)

    def scalar_instruction(self, instruction: Instruction) -> None:
        """Every thread computes a program's scalars, and one stores them."""
        operands = [self.scalars[v] for v in instruction.operands]
        attributes = instruction.attributes
        if instruction.op == "atomic":
            self.scalars[instruction.result] = self.threads.atomic_once(operands, attributes["combine"])
            return
        if instruction.op == "store":
            operands[1] = operands[1] & (self.threads.thread == 0)
        elif instruction.op == "allocate":
            attributes = attributes | {"space": "shared"}
        self.scalars.update(zip(instruction.results, emit_all(instruction.op, *operands, **attributes), strict=True))
        if instruction.op == "allocate":
            emit_all("sync_threads")  # As after `memory.shared`.

    def tile_instruction(self, instruction: Instruction) -> None:
        op, operands = instruction.op, instruction.operands
        if op == "store_tile":
            self.threads.store(self.window(instruction), self.to_store(instruction), self.widths[instruction])
        elif op == "scatter":
            layout = self.layout(operands[3])
            for offset, address, mask in self.addresses(instruction, layout):
                element = self.registers(operands[3], layout)[offset]
                emit_all("store", address, mask & self.threads.is_first_copy(layout), element)
        elif op == "check":
            layout, holds = self.layout(operands[0]), as_value(True)
            for offset, element in self.registers(operands[0], layout).items():
                holds = holds & (element | ~layout.exists(self.threads.thread, offset))
            emit_all("check", holds, **instruction.attributes)
        elif (tile := self.compute_now(instruction)) is None:
            self.suitable(instruction.result)  # In program order, this never recurses far.
        elif instruction.result.shape:
            self.held[instruction.result] = tile
        else:
            (self.scalars[instruction.result],) = tile.registers.values()

    def to_store(self, store: Instruction) -> Spread:
        """A settled tile is stored as it lies, unless it is large and its warps would write scraps of sectors."""
        value = store.operands[1]
        suits, own = self.suitable(value), self.for_window(store, value)
        if not (suits and suits[1]):
            return self.spread(value, own)
        tile = self.spread(value, suits[0])
        axis = own.fastest
        itemsize = value.dtype.itemsize
        scraps = axis is not None and tile.layout.span(axis) * itemsize < _SECTOR <= own.span(axis) * itemsize
        if scraps and len(own.offsets) >= _LONGEST_RUN and math.prod(own.shape) * itemsize < self.target.near_bytes / 3:
            return Spread(own, self.threads.exchange(tile, own))
        return tile

    def may_change(self, load: Instruction) -> bool:
        return not self.written.isdisjoint(self.kernel.overlapping(load.operands[0]))

    def compute_now(self, instruction: Instruction) -> Spread | None:
        op, operands, result = instruction.op, instruction.operands, instruction.result
        if op == "reduce":
            return reduce_axis(self.threads, self.spread(operands[0]), instruction["axis"], instruction["combine"])
        if op == "scan":
            return scan_axis(self.threads, self.spread(operands[0]), instruction["axis"], instruction["combine"])
        if op == "take":
            return self.threads.take(self.spread(operands[0]), self.spread(operands[1]), instruction["axis"])
        if op == "scatter_atomic":
            return self.scatter_atomic(instruction)
        if instruction in self.factors.products:
            return self.factors.multiply(instruction)
        if op == "dot":
            total = self.spread(operands[2], layout := self.layout(result))
            return Spread(layout, dot.multiply(self.threads, self.spread(operands[0]), self.spread(operands[1]), total))
        if op == "reshape" and not result.shape:
            # In a Tensor Core's layout the one element lies among padding, and only one thread has it.
            padded = any(self.layout(operands[0]).digits)
            return self.spread(operands[0], self.blocked(operands[0].shape) if padded else None)
        if op == "reshape" and source_axes(instruction) is None:
            layout = self.layout(result)
            return Spread(layout, self.threads.exchange(self.spread(operands[0]), layout))
        if op in _LOADS and self.may_change(instruction):
            return self.spread(result)
        return None

    def scatter_atomic(self, instruction: Instruction) -> Spread:
        layout, old = self.layout(instruction.operands[3]), {}
        values = [self.registers(value, layout) for value in instruction.operands[3:]]
        first_copy = self.threads.is_first_copy(layout)
        for o, at, mask in self.addresses(instruction, layout):
            old[o] = emit("atomic", at, mask & first_copy, *(x[o] for x in values), **instruction.attributes)
        used = any(instruction.result in set(each.operands) for each in self.kernel.body.walk())
        if used and first_copy.constant is None:  # The threads that hold copies need the old elements too.
            old = self.threads.exchange(Spread(layout, old), layout)
        return Spread(layout, old)

    # Choosing layouts

    def blocked(self, shape: tuple[int, ...], fastest: int | None = None) -> Layout:
        if fastest is None:
            fastest = max((axis for axis, size in enumerate(shape) if size > 1), default=0)
        return Layout.blocked(shape, self.threads.size, fastest, self.run)

    def for_window(self, access: Instruction, tile: Value) -> Layout:
        return self.blocked(tile.shape, Window.of(access).contiguous_axis(tile.shape))

    def layout(self, value: Value) -> Layout:
        suits = self.suitable(value)
        return suits[0] if suits else self.blocked(value.shape)

    def suitable(self, value: Value) -> tuple[Layout, bool] | None:
        if value in self.held:
            return self.held[value].layout, True
        if value not in self.suits:
            self.suits[value] = self.infer(value)
        return self.suits[value]

    def infer(self, value: Value) -> tuple[Layout, bool] | None:
        producer = value.producer
        if producer is None or not value.shape:
            return None
        if producer in self.factors.products:
            return self.factors.products[producer].layout, True
        if producer.op == "dot":
            return dot.result_layout(value.shape, self.threads.size), True
        if producer.op == "reduce":
            return reduced_layout(self.layout(producer.operands[0]), producer["axis"]), True
        if producer.blocks:
            place = next(i for i, result in enumerate(producer.results) if result is value)
            return self.layout(producer.blocks[-1].yielded[place]), True
        if producer.op == "load_tile":
            return self.for_window(producer, value), False
        if producer.definition.elementwise or producer.op == "gather":
            found = [suits for operand in producer.operands if (suits := self.suitable(operand))]
            return max(found, key=lambda suits: suits[1], default=None)
        axes = source_axes(producer)
        if axes is not None and producer.op != "broadcast" and (suits := self.suitable(producer.operands[0])):
            inverse = [axes.index(axis) if axis in axes else None for axis in range(len(value.shape))]
            return suits[0].follow(value.shape, inverse), suits[1]
        return None

    # Emitting a tile in a layout

    def spread(self, value: Value, layout: Layout | None = None) -> Spread:
        layout = layout or self.layout(value)
        return Spread(layout, self.registers(value, layout))

    def ready(self, value: Value, layout: Layout) -> bool:
        return (value, layout) in self.emitted and self.emitted[value, layout][0] in cursor.open

    def registers(self, value: Value, layout: Layout) -> Registers:
        if not value.shape:
            return {(): self.scalars[value]}
        # An explicit stack, because a chain of fused instructions can be longer than Python's.
        pending, location = [value], cursor.location
        while pending:
            top = pending[-1]
            producer = None if top in self.held else top.producer
            needs = producer.operands if producer and producer.definition.elementwise else ()
            if self.ready(top, layout):
                pending.pop()
            elif missing := [operand for operand in needs if not self.ready(operand, layout)]:
                pending += missing
            else:
                cursor.location = producer.location if producer else location
                self.emitted[top, layout] = next(reversed(cursor.open)), self.compute(top, layout)
        cursor.location = location
        return self.emitted[value, layout][1]

    def compute(self, value: Value, layout: Layout) -> Registers:
        if tile := self.held.get(value):
            return tile.registers if tile.layout == layout else self.threads.exchange(tile, layout)
        producer = value.producer
        assert producer is not None
        if producer.definition.elementwise:
            operands = [self.registers(operand, layout) for operand in producer.operands]
            if producer.op == "div" and self.target.has("fma") and shares_divisors(operands[1]):
                return divide(*operands)
            return {o: emit(producer.op, *(x[o] for x in operands), **producer.attributes) for o in layout.offsets}
        if producer.op == "iota":
            first = layout.first(self.threads.thread, producer["axis"])
            return {offset: (first + offset[producer["axis"]]).to(value.dtype) for offset in layout.offsets}
        if producer.op == "gather":
            fill = self.scalars[producer.operands[3]]
            return {o: emit("load", at, mask, fill, count=1) for o, at, mask in self.addresses(producer, layout)}
        if producer.op == "load_tile":
            own = self.for_window(producer, value)
            if None not in (own.fastest, layout.fastest) and own.fastest != layout.fastest:
                return self.threads.exchange(self.spread(value, own), layout)  # Keeps the load coalesced.
            fill = self.scalars[producer.operands[1]]
            return self.threads.load(self.window(producer), layout, self.widths[producer], fill)
        axes, source = source_axes(producer), producer.operands[0]
        assert axes is not None
        registers = self.registers(source, layout.follow(source.shape, axes))
        return {o: registers[tuple(0 if axis is None else o[axis] for axis in axes)] for o in layout.offsets}

    def window(self, access: Instruction) -> Window:
        return Window.of(access).map(self.scalars.__getitem__)

    def addresses(self, access: Instruction, layout: Layout) -> list[tuple[tuple[int, ...], Value, Value]]:
        pointer = self.scalars[access.operands[0]]
        offsets, masks = (self.registers(operand, layout) for operand in access.operands[1:3])
        return [
            (o, emit("advance", pointer, offsets[o]), masks[o] & layout.exists(self.threads.thread, o))
            for o in layout.offsets
        ]

    # Control flow, which is the same for every thread

    def control_flow(self, instruction: Instruction) -> None:
        results, is_loop = instruction.results, instruction.op != "if"
        pipeline = self.factors.before(instruction) if is_loop else None
        last = instruction.blocks[-1]
        if is_loop:
            self.hold_invariants(instruction)
        layouts = self.look_ahead(last)
        fixed = len(instruction.operands) - len(results) * is_loop
        operands = [self.scalars[value] for value in instruction.operands[:fixed]]
        carried = self.flatten(instruction.operands[fixed:], layouts[: len(results) * is_loop])
        carried += [pipeline.start()] if pipeline else []
        blocks = []
        for block in instruction.blocks:
            index = [None] * (instruction.op == "for")
            types = [value.type for value in (*operands[: len(index)], *carried)]
            with open_block(types) as lowered:
                self.unflatten(block.arguments, [*index, *layouts][: len(block.arguments)], lowered.arguments)
                if pipeline:
                    self.factors.staged |= pipeline.open_round(lowered.arguments[0], lowered.arguments[-1])
                self.block(block)
                is_test = instruction.op == "while" and block is not last
                yielded = self.flatten(block.yielded, [None] if is_test else layouts)
                yielded += [pipeline.close_round(lowered.arguments[0], lowered.arguments[-1])] if pipeline else []
                emit_all("yield", *yielded)
            blocks.append(lowered)
        cursor.location = instruction.location
        self.unflatten(results, layouts, emit_all(instruction.op, *operands, *carried, blocks=blocks))
        for result, value in zip(results, last.yielded, strict=True):
            if is_loop and value.block is last and value.producer in self.factors.overlapped:
                product = self.factors.products[value.producer]
                self.held[result] = Spread(product.layout, product.finish(self.held[result].registers))
        if pipeline:
            pipeline.drain()

    def look_ahead(self, block: Block) -> list[Layout | None]:
        """The layouts in which a block will leave its tiles."""
        inside = list(_inside_out(block))
        for value in inside:
            self.suitable(value)
        layouts = [self.layout(value) if value.shape else None for value in block.yielded]
        for value in inside:
            self.suits.pop(value, None)
        return layouts

    def hold_invariants(self, loop: Instruction) -> None:
        """Loads, before a loop, the tiles that it would otherwise load in every round."""
        inside = set(loop.inside())
        uses = [(each, i) for each in loop.inside() for i in range(len(each.operands))]
        pending = [each.operands[i] for each, i in uses if (each, i) not in self.factors.staged]
        seen: set[Value] = set()
        while pending:
            value = pending.pop()
            producer = value.producer
            if value.shape and producer and producer not in inside and value not in seen and value not in self.held:
                seen.add(value)
                if producer.op in _LOADS:
                    self.registers(value, self.layout(value))
                else:
                    pending += producer.operands

    def flatten(self, values: Sequence[Value], layouts: Sequence[Layout | None]) -> list[Value]:
        flat = []
        for value, layout in zip(values, layouts, strict=True):
            flat += [self.registers(value, layout)[o] for o in layout.offsets] if layout else [self.scalars[value]]
        return flat

    def unflatten(self, values: Sequence[Value], layouts: Sequence[Layout | None], flat: Sequence[Value]) -> None:
        remaining = iter(flat)
        for value, layout in zip(values, layouts, strict=True):
            if layout:
                self.held[value] = Spread(layout, {offset: next(remaining) for offset in layout.offsets})
            else:
                self.scalars[value] = next(remaining)


def _inside_out(block: Block) -> Iterator[Value]:
    """Every result, each after those that it is computed from."""
    for instruction in block.instructions:
        for inner in instruction.blocks:
            yield from _inside_out(inner)
        yield from instruction.results


def _vector_widths(kernel: Kernel) -> dict[Instruction, int]:
    steps: dict[Value, int] = {}
    widths = {}
    for instruction in kernel.body.walk():
        if instruction.op == "for":
            start, _, step = instruction.operands[:3]
            steps[instruction.blocks[0].arguments[0]] = math.gcd(known_factor(start, steps), known_factor(step, steps))
        elif instruction.op in ("load_tile", "store_tile"):
            shape = (instruction.results or instruction.operands[1:])[0].shape
            widths[instruction] = memory.vector_width(Window.of(instruction), shape, steps)
    return widths
