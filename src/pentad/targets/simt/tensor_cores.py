"""`dot` on Tensor Cores: `wgmma` where whole warpgroups have rows enough, and `mma` otherwise.

Both leave their sums in one layout. Warps form a grid over the result, and each holds blocks of 16 × 8 like this:

    columns     0 1   2 3   4 5   6 7
    row 0       lane 0  1     2     3
    row 1       lane 4  5     6     7        and rows 8 to 15 as rows 0 to 7

They take a left factor of 16-bit floats in that layout too, so one product can feed the next from its registers.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad.ir import Instruction
from pentad.ir.builder import Value, as_value, emit, emit_all, where
from pentad.ir.instructions.hopper import WARPGROUP, WGMMA_ROWS
from pentad.ir.instructions.matrix import MMA_COLUMNS, MMA_ROWS, mma_depth
from pentad.ir.instructions.thread import ALL_LANES, WARP
from pentad.ir.types import DType, Shape, uint32
from pentad.runtime.target import Target
from pentad.runtime.view import ALIGNMENT
from pentad.targets.simt.layout import Factor, Layout, Offset, Registers, next_power_of_two
from pentad.targets.simt.memory import Block
from pentad.targets.simt.swizzled import PATTERN, Swizzled

_SIDE = 16  # The rows of a factor that one `load_matrices` reads. A warp's part is padded to multiples of it.
_PANEL, _MOST_COLUMNS = 64, 256  # Of `wgmma`.
_REGISTERS, _SPARE_REGISTERS = 1 << 16, 40  # Of a block, and those that a thread needs besides its sums.

Words = dict[Offset, list[Value]]  # For each block of 8 rows by 16 bytes, by its corner: this lane's 32 bits of it.


class Staged(NamedTuple):
    """A factor that lies ready in shared memory."""

    form: Swizzled
    pointer: Value


def _round_up(n: int, step: int) -> int:
    return -(-n // step) * step


def _layout(shape: Shape, warps: Shape, column_step: int = _SIDE) -> Layout:
    strips = -(-shape[0] // (warps[0] * MMA_ROWS))
    columns = _round_up(-(-shape[1] // warps[1]), column_step)
    down = [Factor(strips), Factor(warps[0], WARP), Factor(2), Factor(8, 4)]
    across = [Factor(warps[1], WARP * warps[0]), Factor(columns // MMA_COLUMNS), Factor(4, 1), Factor(2)]
    return Layout.of(shape, [down, across])


def _for_wgmma(shape: Shape, threads: int) -> Layout | None:
    if threads < WARPGROUP or shape[0] <= WGMMA_ROWS // 2:
        return None
    down = min(threads // WARPGROUP, next_power_of_two(-(-shape[0] // WGMMA_ROWS)))
    across = min(threads // WARPGROUP // down, next_power_of_two(-(-shape[1] // _PANEL)))
    layout = _layout(shape, (down * WARPGROUP // WARP, across), _PANEL if across > 1 else _SIDE)
    # Sums that the Tensor Cores are working on cannot be spilled.
    return layout if len(layout.offsets) + _SPARE_REGISTERS <= min(256, _REGISTERS // threads) else None


def _for_mma(shape: Shape, threads: int, whole_rows: bool) -> Layout:
    """The nearer a warp's part is to square, the less it reads of shared memory."""
    warps = [1, 1]
    while math.prod(warps) * WARP < threads:
        height, width = (size / count for size, count in zip(shape, warps, strict=True))
        if max(height, width) <= _SIDE:
            break
        warps[width > height and not (whole_rows and height > _SIDE)] *= 2
    return _layout(shape, tuple(warps))


@dataclass(frozen=True)
class Product:
    """How one `dot` runs."""

    layout: Layout  # Of the sums.
    dtype: DType  # Of the factors.
    depth: int
    step: int  # The depth of one instruction.
    by_wgmma: bool

    @staticmethod
    def of(dot: Instruction, target: Target, threads: int, whole_rows: bool) -> "Product":
        """With `whole_rows`, a row of the result stays within one warp if it can."""
        a, shape = dot.operands[0], dot.result.shape
        layout = _for_wgmma(shape, threads) if target.has("wgmma") and a.dtype.is_half else None
        step = mma_depth(a.dtype, target.features)
        return Product(layout or _for_mma(shape, threads, whole_rows), a.dtype, a.shape[1], step, layout is not None)

    @property
    def padded_depth(self) -> int:
        return _round_up(self.depth, 2 * ALIGNMENT // self.dtype.itemsize)

    def form(self, side: int, along: int) -> Swizzled:
        """Of the left or right factor, which lies `along` an axis. Only 16-bit elements can be read transposed."""
        shape = (self.layout.extent(side), self.padded_depth)
        return Swizzled.of(self.dtype, shape, along if self.dtype.is_half else 1, self.by_wgmma)

    @property
    def left_layout(self) -> Layout | None:
        """The layout in which the left factor needs no shared memory."""
        shape = (self.layout.shape[0], self.depth)
        return Layout(shape, (self.layout.digits[0], _layout(shape, (1, 1)).digits[1])) if self.dtype.is_half else None

    def multiply(self, block: Block, a: Staged | Registers, b: Staged, total: Registers, from_zero: bool) -> Registers:
        """`wgmma` is only started: its sums must go through `finish`."""
        left = a if isinstance(a, Staged) else self._words(block, a)
        return self._wgmma(block, left, b, total, from_zero) if self.by_wgmma else self._mma(block, left, b, total)

    def finish(self, sums: Registers) -> Registers:
        if not self.by_wgmma:
            return sums
        return dict(zip(sums, emit_all("wgmma_wait", *sums.values(), pending=0), strict=True))

    def _words(self, block: Block, a: Registers) -> Words:
        layout = self.left_layout
        assert layout is not None
        return {run[0]: [where(layout.exists(block.thread, o, [1]), a[o], 0) for o in run] for run in _pairs(a)}

    def _load(self, block: Block, factor: Staged, side: int, k: int) -> Words:
        """This warp's rows of a factor, 32 bytes deep from `k`."""
        form, pointer = factor
        lane = block.thread % WARP
        words = Words()
        first = [self.layout.first(block.thread & -WARP, side) + lane // 8 % 2 * 8, lane // 16 * form.piece]
        first[1 - form.along] += lane % PATTERN
        for row in self.layout.axis_offsets(side):
            if row % _SIDE == 0:
                address = form.address(pointer, first, (row, k))
                elements = emit_all("load_matrices", address, count=4, transposed=form.along == 0)
                count = len(elements) // 4
                for q in range(4):
                    words[row + q % 2 * 8, k + q // 2 * form.piece] = list(elements[q * count : (q + 1) * count])
        return words

    def _mma(self, block: Block, a: Staged | Words, b: Staged, total: Registers) -> Registers:
        sums, piece = dict(total), b.form.piece
        corners = [(i, j) for i, j in self.layout.offsets if i % MMA_ROWS == j % MMA_COLUMNS == 0]
        for start in range(0, self.padded_depth, 2 * piece):
            left = self._load(block, a, 0, start) if isinstance(a, Staged) else a
            right = self._load(block, b, 1, start)
            for first in range(start, min(start + 2 * piece, self.depth), self.step):
                depths = range(first, first + self.step, piece)
                for i, j in corners:
                    words = [left[i + row, k] for k in depths for row in (0, 8)] + [right[j, k] for k in depths]
                    own = _sums_at(i, j, MMA_COLUMNS)
                    elements = [x for word in words for x in word]
                    results = emit_all("mma", *elements, *(sums[o] for o in own), depth=self.step)
                    sums.update(zip(own, results, strict=True))
        return sums

    def _wgmma(self, block: Block, a: Staged | Words, b: Staged, total: Registers, from_zero: bool) -> Registers:
        # After a shuffle, ptxas knows that the lanes agree, and keeps the factors' addresses in uniform registers.
        leader = emit("shuffle", block.thread & -WARPGROUP, as_value(0), as_value(ALL_LANES, uint32), mode="index")

        def start(factor: Staged, side: int, offset: Offset) -> Value:
            own = emit("advance", factor.pointer, factor.form.unswizzled((self.layout.first(leader, side), 0)))
            return emit("advance", own, as_value(factor.form.unswizzled(offset)))

        sums = dict(total)
        width = max(self.layout.axis_offsets(1)) // MMA_COLUMNS * MMA_COLUMNS + MMA_COLUMNS
        corners = [(i, j) for i, j in self.layout.offsets if i % MMA_ROWS == j % _MOST_COLUMNS == 0]
        if isinstance(a, Staged):
            emit_all("wgmma_fence")
        else:
            ready = emit_all("wgmma_fence", *(x for pair in a.values() for x in pair))
            a = {corner: list(ready[2 * n : 2 * n + 2]) for n, corner in enumerate(a)}
        for k in range(0, self.padded_depth, self.step):
            for i, j in corners:
                own = _sums_at(i, j, columns := min(_MOST_COLUMNS, width - j))
                old = [] if from_zero and k == 0 else [sums[o] for o in own]
                right = start(b, 1, (j, k))
                form = dict[str, Any](columns=columns, panel=b.form.panel)
                if isinstance(a, Staged):
                    k_major = (a.form.along == 1, b.form.along == 1)
                    new = emit_all("wgmma", start(a, 0, (i, k)), right, *old, k_major=k_major, **form)
                else:
                    left = [x for depth in (k, k + 8) for row in (i, i + 8) for x in a[row, depth]]
                    new = emit_all("wgmma_registers", right, *left, *old, k_major=b.form.along == 1, **form)
                sums.update(zip(own, new, strict=True))
        emit_all("wgmma_commit")
        return sums


def _pairs(registers: Registers) -> list[list[Offset]]:
    return [[(i, j), (i, j + 1)] for i, j in registers if j % 2 == 0]


def _sums_at(i: int, j: int, columns: int) -> list[Offset]:
    """A lane's sums in 16 rows from (i, j), in the order in which the instructions number them."""
    return [(i + row, left + c) for left in range(j, j + columns, MMA_COLUMNS) for row in (0, 8) for c in (0, 1)]
