"""A factor of `dot` in shared memory, laid out as the Tensor Cores read it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from pentad.ir.analysis import Window
from pentad.ir.builder import Value, as_value, emit, emit_all
from pentad.ir.control import branch
from pentad.ir.instructions.hopper import WGMMA_SWIZZLE
from pentad.ir.types import DType, Shape
from pentad.runtime.view import ALIGNMENT
from pentad.targets.simt.layout import Layout, Offset, Spread, next_power_of_two
from pentad.targets.simt.memory import Block, shared

PATTERN = 8  # Lines, after which the swizzle repeats.


@dataclass(frozen=True)
class Swizzled:
    """A matrix whose second axis is k: `a`, or the transpose of `b`. Zeros pad it to `shape`.

    Its axis `along` is cut into panels of `width` elements. A panel is a stack of such lines, and within each line
    the 16-byte pieces change places, as `ir.instructions.hopper` describes.
    """

    dtype: DType
    shape: Shape
    along: int
    width: int

    @staticmethod
    def of(dtype: DType, shape: Shape, along: int, for_wgmma: bool) -> "Swizzled":
        widest = WGMMA_SWIZZLE // dtype.itemsize
        return Swizzled(dtype, shape, along, widest if for_wgmma else min(widest, next_power_of_two(shape[along])))

    @property
    def piece(self) -> int:
        return ALIGNMENT // self.dtype.itemsize

    @property
    def panel(self) -> int:
        return self.shape[1 - self.along] * self.width

    @property
    def size(self) -> int:
        return -(-self.shape[self.along] // self.width) * self.panel

    def allocate(self, copies: int = 1) -> Value:
        return shared(self.dtype, copies * self.size, PATTERN * self.width * self.dtype.itemsize)

    def unswizzled(self, index: Any) -> Any:
        line, place = index[1 - self.along], index[self.along]
        return place // self.width * self.panel + line * self.width + place % self.width

    def address(self, pointer: Value, first: list[Value], offset: Offset) -> Value:
        """Of the element at first + offset. Whole patterns stay constants, so few registers hold all addresses."""
        rest = [step % (self.width if axis == self.along else PATTERN) for axis, step in enumerate(offset)]
        index = [start + step for start, step in zip(first, rest, strict=True)]
        exchanged = index[1 - self.along] * self.width >> 3 & self.width - self.piece
        whole = self.unswizzled([step - part for step, part in zip(offset, rest, strict=True)])
        return emit("advance", emit("advance", pointer, self.unswizzled(index) ^ exchanged), as_value(whole))

    def store(self, block: Block, pointer: Value, tile: Spread) -> None:
        layout, first_copy = tile.layout, block.is_first_copy(tile.layout)
        for run in layout.runs(self.along, self.piece):
            address = self.address(pointer, layout.firsts(block.thread), run[0])
            mask = first_copy & layout.exists(block.thread, run[0])
            emit_all("store", address, mask, *(tile.registers[offset] for offset in run))
        if layout.shape != self.shape:
            padded, unpadded = self._covering(block, layout.shape, self.piece)
            for run in unpadded.runs(self.along, self.piece):
                address = self.address(pointer, padded.firsts(block.thread), run[0])
                mask = padded.exists(block.thread, run[0]) & ~unpadded.exists(block.thread, run[0])
                emit_all("store", address, mask & block.is_first_copy(padded), *[as_value(0, self.dtype)] * len(run))

    def copy(self, block: Block, pointer: Value, window: Window, shape: Shape, width: int, wanted: Value) -> None:
        """Starts to copy a window of `shape`, `width` elements at a time. Unless it is `wanted`, it gives zeros."""
        padded, unpadded = self._covering(block, shape, width)
        for run, source, mask in block.accesses(window, unpadded, width):
            address = self.address(pointer, padded.firsts(block.thread), run[0])
            takes_part = padded.exists(block.thread, run[0]) & block.is_first_copy(padded)

            def start() -> tuple[Value, ...]:
                return emit_all("copy_async", address, source, mask & wanted, count=len(run))

            if takes_part.constant:
                start()
            else:
                branch(takes_part, start)

    def _covering(self, block: Block, shape: Shape, width: int) -> tuple[Layout, Layout]:
        """A layout of the padded matrix in runs of `width`, and the same one with only `shape` inside it."""
        width = math.gcd(width, shape[self.along])
        threads = min(block.size, next_power_of_two(math.prod(self.shape) // width))
        padded = Layout.blocked(self.shape, threads, self.along, width)
        return padded, dataclasses.replace(padded, shape=shape)
