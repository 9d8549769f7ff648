"""Decides which tiles get a buffer.

A tile without one is never held: each loop that needs it computes it a vector at a time, so a chain of
loads and arithmetic becomes a single loop. We call the instruction that runs such a loop a *sink*. A tile
gets a buffer where computing it late would repeat work, or would read memory that has changed since.
"""

from collections import defaultdict

from pentad.ir import Block, Instruction, Kernel, Value
from pentad.ir.analysis import Window, source_axes, step_along
from pentad.ir.program import written_roots
from pentad.ir.types import Shape
from pentad.targets.cpu.dot import DOTS


def lane_axis(shape: Shape) -> int:
    """The axis along which a buffer's vectors lie: the last that is longer than 1."""
    return max((axis for axis, size in enumerate(shape) if size > 1), default=len(shape) - 1)


def cheapest_axis(value: Value) -> int:
    """The axis along which the instruction behind `value` can read whole vectors."""
    producer, axis = value.producer, None
    if producer and producer.op == "load_tile":
        axis = Window.of(producer).contiguous_axis(value.shape)
    elif producer and producer.op == "permute":
        axis = producer["order"].index(lane_axis(producer.operands[0].shape))
    return lane_axis(value.shape) if axis is None else axis


def repeats(value: Value, axis: int) -> bool:
    """Whether it is a broadcast along `axis`."""
    if value.producer is None or (axes := source_axes(value.producer)) is None:
        return False
    return axis not in axes or repeats(value.producer.operands[0], axes.index(axis))


class Placement:
    def __init__(self, kernel: Kernel) -> None:
        self.stored: set[Value] = set()
        self.in_place: dict[Value, Value] = {}  # A loop's next value, and the carried one that it overwrites.
        self._kernel = kernel
        self._position = {instruction: i for i, instruction in enumerate(kernel.body.walk())}
        self._writes = [(i, root) for instruction, i in self._position.items() for root in written_roots(instruction)]
        self._sinks: defaultdict[Value, set[Instruction]] = defaultdict(set)
        self._repeated: set[Value] = set()  # Some sink would compute each element more than once.
        self._scalar_reads: set[Value] = set()  # The left factors of `dot`, which reads them singly.
        self._block_of: dict[Instruction, Block] = {}
        self._place(kernel.body)

    def _place(self, block: Block) -> None:
        for instruction in reversed(block.instructions):
            self._block_of[instruction] = block
            for inner in instruction.blocks:
                self._place(inner)
            if instruction.op in ("for", "while"):
                self._find_in_place(instruction)
            tiles = [result for result in instruction.results if result.shape]
            postponed = bool(tiles) and not self._needs_buffer(instruction, block)
            if not postponed:
                self.stored.update(tiles)
            for i, operand in enumerate(instruction.operands):
                if operand.shape:
                    self._sinks[operand] |= self._sinks[tiles[0]] if postponed else {instruction}
                    factor = instruction.op in DOTS and i < 2
                    if factor or instruction.op == "broadcast" or (postponed and tiles[0] in self._repeated):
                        self._repeated.add(operand)
                    if factor and i == 0:
                        self._scalar_reads.add(operand)

    def _needs_buffer(self, instruction: Instruction, block: Block) -> bool:
        op = instruction.op
        renames = source_axes(instruction) is not None
        if not (renames or instruction.definition.elementwise or op in ("iota", "load_tile", "gather")):
            return True
        value = instruction.result
        sinks = self._sinks[value]
        if any(sink.op == "yield" and self._block_of[sink] is block for sink in sinks if value in set(sink.operands)):
            return True
        if op in ("load_tile", "gather") and any(self._overwritten(instruction, block, sink) for sink in sinks):
            return True
        if cheapest_axis(value) != lane_axis(value.shape) and value not in self._scalar_reads:
            return True  # Filling the buffer transposes it.
        if renames or op == "iota" or (op in ("lt", "le") and instruction.operands[0].dtype.is_integer):
            return False
        if op == "add" and value.dtype.is_integer and step_along(value, lane_axis(value.shape), depth=3) == 1:
            return False  # A run of indices takes one addition, which is no more than a load.
        if op == "load_tile":
            feeds_dot = value in self._repeated and any(sink.op in DOTS for sink in sinks)
            return feeds_dot and any(instruction["ragged"])
        elsewhere = any(self._block_of[sink] is not block for sink in sinks)
        return len(sinks) > 1 or elsewhere or value in self._repeated

    def _overwritten(self, load: Instruction, block: Block, sink: Instruction) -> bool:
        """Whether the memory that `load` reads may change before `sink` is done."""
        memories = self._kernel.overlapping(load.operands[0])
        writes = [position for position, root in self._writes if root in memories]
        if self._block_of[sink] is not block:
            return bool(writes)
        return any(self._position[load] < position <= self._position[sink] for position in writes)

    def _find_in_place(self, loop: Instruction) -> None:
        body = loop.blocks[-1]
        for old, new in zip(body.arguments[loop.op == "for" :], body.yielded, strict=True):
            producer = new.producer
            if producer and new in self.stored and new.block is body and not producer.blocks:
                last_read = max((self._position[sink] for sink in self._sinks[old]), default=0)
                if last_read <= self._position[producer] and not self._reads_other_elements(producer, old):
                    self.in_place.setdefault(new, old)

    def _reads_other_elements(self, sink: Instruction, tile: Value) -> bool:
        """Whether some element of the sink's result depends on an element of `tile` at another index."""
        pending, seen = [(sink, False)], set()
        while pending:
            instruction, moved = pending.pop()
            for i, operand in enumerate(instruction.operands):
                keeps_index = instruction.definition.elementwise or (instruction.op in DOTS and i == 2)
                shifted = moved or not keeps_index
                if operand is tile and shifted:
                    return True
                if operand.shape and operand.producer and operand not in self.stored:
                    step = (operand.producer, shifted)
                    if step not in seen:
                        seen.add(step)
                        pending.append(step)
        return False
