"""A block's threads as the elements of a tile, and what a warp does together as rearrangements of that tile."""

import math
from collections.abc import Collection

from pentad.ir import Value
from pentad.ir.analysis import step_along
from pentad.ir.builder import as_value, broadcast_to, emit, where
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import Shape, int32, uint32


class Lanes:
    """The tile's axes are the block's z, y and x, so that row-major order is the order of the threads."""

    def __init__(self, threads: tuple[int, int, int]) -> None:
        self._threads, self.count = threads, math.prod(threads)
        self._axes = [axis for axis in (2, 1, 0) if threads[axis] > 1]
        self.whole = self.shape(self._axes)

    def shape(self, varying: Collection[int]) -> Shape:
        """Of a value that differs along the axes `varying`. One that all threads agree on is a scalar."""
        return tuple(self._threads[axis] if axis in varying else 1 for axis in self._axes) if varying else ()

    def thread_id(self, axis: int) -> Value:
        if axis not in self._axes:
            return as_value(0)
        return emit("iota", shape=self.shape([axis]), axis=self._axes.index(axis), dtype=int32)

    def number(self) -> Value:
        return sum((self.thread_id(axis) * math.prod(self._threads[:axis]) for axis in self._axes), as_value(0))

    def flat(self, x: Value) -> Value:
        return broadcast_to(x, self.whole).reshape([self.count])

    def shuffle(self, x: Value, lane: Value, mode: str) -> Value:
        number = _numbers(self.count)
        lane = (self.flat(lane) if lane.shape else lane) % WARP
        own = number % WARP
        other = {"index": lane, "xor": own ^ lane, "up": own - lane, "down": own + lane}[mode]
        source = number - own + other
        source = where((other >= 0) & (other < WARP) & (source < self.count), source, number)
        return emit("take", self.flat(x), source, axis=0).reshape(self.whole)

    def ballot(self, condition: Value) -> Value:
        warps = -(-self.count // WARP)
        number, votes = _numbers(warps * WARP), self.flat(condition).to(uint32)
        if self.count % WARP:
            exists = number < self.count
            votes = where(exists, emit("take", votes, where(exists, number, 0), axis=0), 0)
        bits = emit("reduce", (votes << (number % WARP).to(uint32)).reshape([warps, WARP]), axis=1, combine="add")
        return emit("take", bits.reshape([warps]), _numbers(self.count) // WARP, axis=0).reshape(self.whole)


def _numbers(count: int) -> Value:
    return emit("iota", shape=(count,), axis=0, dtype=int32)


def any_within(mask: Value, shape: Shape = ()) -> Value:
    """Whether `mask` holds anywhere along the axes that a value of `shape` does not differ on."""
    axes = [axis for axis, size in enumerate(mask.shape) if size > 1 and (not shape or shape[axis] == 1)]
    if not axes:
        return mask
    counts = mask.to(int32)
    for axis in axes:
        counts = emit("reduce", counts, axis=axis, combine="max")
    return (counts if shape else counts.reshape([])) != 0


def extremes(index: Value) -> tuple[Value, Value] | None:
    """The least and the greatest element of a tile that is known to move in even steps. They may have wrapped."""
    steps = [step_along(index, axis) for axis in range(len(index.shape))]
    spans = [step * (size - 1) for step, size in zip(steps, index.shape, strict=True) if step is not None]
    if len(spans) < len(steps) or sum(map(abs, spans)) >= 1 << 30:
        return None
    first = _first(index)
    return first + sum(min(span, 0) for span in spans), first + sum(max(span, 0) for span in spans)


def _first(tile: Value) -> Value:
    producer = tile.producer
    if not tile.shape:
        return tile
    assert producer is not None
    if producer.op == "iota":
        return as_value(0, tile.dtype)
    operands = list(map(_first, producer.operands))
    return emit(producer.op, *operands, **producer.attributes) if producer.definition.elementwise else operands[0]
