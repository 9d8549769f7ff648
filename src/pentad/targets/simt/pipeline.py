"""Copies the windows that a loop multiplies into a ring of stages in shared memory, some rounds ahead.

With three stages, while round i multiplies one of them, the others are being filled for rounds i + 1 and i + 2.
A stage is refilled once every thread is done with the round before this one. The barrier that opens a round says so,
unless the products *overlap*: then round i queues its `wgmma` before it waits for that of round i - 1, so that the
Tensor Cores never run dry, and a second barrier follows that wait.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from pentad.ir import Instruction, Value
from pentad.ir.analysis import Window, source_axes
from pentad.ir.builder import as_value, cursor, emit, emit_all, where
from pentad.targets.simt.memory import Block, is_inside
from pentad.targets.simt.swizzled import Swizzled
from pentad.targets.simt.tensor_cores import Staged

Key = TypeVar("Key")
_SHORTEST_COPY = 4  # Bytes.


def publish(for_wgmma: bool) -> None:
    """Lets the whole block's products see what each thread has put in shared memory."""
    if for_wgmma:
        emit_all("fence_async")
    emit_all("sync_threads")


@dataclass(frozen=True)
class Source:
    """A `load_tile` that is a factor but for the order of its axes, and that `copy_async` can carry out."""

    load: Instruction
    axes: tuple[int, ...]  # Those of the load that are the factor's rows, or columns, and its depth.
    along: int  # Which of the two lies along memory.
    width: int

    @staticmethod
    def of(factor: Value, is_right: bool, widths: dict[Instruction, int]) -> "Source | None":
        axes, load = (1, 0) if is_right else (0, 1), factor.producer
        if 1 in factor.shape:
            return None
        while load and load.op != "broadcast" and (followed := source_axes(load)) is not None:
            axes = (followed.index(axes[0]), followed.index(axes[1]))
            load = load.operands[0].producer
        if load is None or load.op != "load_tile" or load.operands[1].constant != 0:
            return None
        if (axis := Window.of(load).contiguous_axis(load.result.shape)) is None:
            return None
        width = math.gcd(widths[load], load.result.shape[axis])
        return Source(load, axes, axes.index(axis), width) if width * factor.dtype.itemsize >= _SHORTEST_COPY else None

    def is_known_ahead(self, loop: Instruction) -> bool:
        """Whether the window follows by arithmetic from the loop's index and from what came before the loop."""
        (body,) = loop.blocks

        @functools.cache
        def is_known(value: Value) -> bool:
            if value.shape or value.block is not body or value is body.arguments[0]:
                return not value.shape
            step = value.producer
            return step is not None and step.definition.effect == "pure" and all(map(is_known, step.operands))

        return all(map(is_known, self.load.operands))

    def copy(
        self, block: Block, form: Swizzled, pointer: Value, lower: Callable[[Value], Value], wanted: Value
    ) -> None:
        location, cursor.location = cursor.location, self.load.location
        origin, *geometry = Window.of(self.load).map(lower)
        for axis, (start, extent, stride, ragged) in enumerate(zip(*geometry, strict=True)):
            if axis not in self.axes:
                origin = emit("advance", origin, start * stride)
                wanted = wanted & is_inside(start, extent) if ragged else wanted
        window = Window(origin, *(tuple(part[axis] for axis in self.axes) for part in geometry))  # type: ignore[arg-type]
        form.copy(block, pointer, window, tuple(self.load.result.shape[axis] for axis in self.axes), self.width, wanted)
        cursor.location = location


@dataclass
class Pipeline(Generic[Key]):
    """The ring of one `for` loop, which carries the number of its round's stage."""

    block: Block
    scalars: dict[Value, Value]
    loop: Instruction
    feeds: dict[Key, tuple[Source, Swizzled]]
    stages: int
    for_wgmma: bool
    overlaps: bool

    def start(self) -> Value:
        self._rings = {key: form.allocate(self.stages) for key, (_, form) in self.feeds.items()}
        emit_all("sync_threads")
        for stage in range(self.stages - 1):
            self._fill(self.scalars[self.loop.operands[0]], stage, as_value(stage))
        return as_value(0)

    def open_round(self, index: Value, stage: Value) -> dict[Key, Staged]:
        emit_all("copy_wait", pending=self.stages - 2)
        publish(self.for_wgmma)
        if not self.overlaps:
            self._refill(index, stage)
        return {key: Staged(form, self._pointer(key, stage)) for key, (_, form) in self.feeds.items()}

    def close_round(self, index: Value, stage: Value) -> Value:
        if self.overlaps:
            emit_all("wgmma_wait", pending=1)
            emit_all("sync_threads")
            self._refill(index, stage)
        return where(stage == self.stages - 1, 0, stage + 1)

    def drain(self) -> None:
        """The copies for rounds beyond the last bring zeros, which must land before the ring's memory is reused."""
        emit_all("copy_wait", pending=0)

    def _pointer(self, key: Key, stage: Value) -> Value:
        return emit("advance", self._rings[key], stage * self.feeds[key][1].size)

    def _refill(self, index: Value, stage: Value) -> None:
        self._fill(index, self.stages - 1, where(stage == 0, self.stages - 1, stage - 1))

    def _fill(self, index: Value, rounds_ahead: int, stage: Value) -> None:
        (body,) = self.loop.blocks
        stop, step = (self.scalars[bound] for bound in self.loop.operands[1:3])
        index = index + as_value(rounds_ahead, index.dtype) * step

        @functools.cache
        def lower(value: Value) -> Value:
            if value.block is not body:
                return self.scalars[value]
            producer = value.producer
            return emit(producer.op, *map(lower, producer.operands), **producer.attributes) if producer else index

        for key, (source, form) in self.feeds.items():
            source.copy(self.block, form, self._pointer(key, stage), lower, where(step > 0, index < stop, index > stop))
        emit_all("copy_commit")
