"""Turns a warp's sums into outputs, without waiting for any other warp.

The fused function runs on the sums where `wgmma` left them, in pairs, as `gemm/sums.py` shows. Stored from there,
each instruction would write scraps of eight rows. So results are gathered into slabs in shared memory, which the
copy engine writes out while the warp goes on to its next tile.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import DType
from pentad.lang import hopper
from pentad.lang.signature import Boxed
from pentad.lang.threads import store_aligned
from pentad.lang.tiles import prefetch
from pentad.library.gemm.hopper.config import BOX, SLAB_BYTES, SLAB_ROWS, Config
from pentad.library.gemm.hopper.factors import addressable
from pentad.library.gemm.sums import apply, pairs_in
from pentad.library.gemm.tiles import Corner
from pentad.library.operands import Work, has_stride
from pentad.runtime.view import ALIGNMENT, View

Sums = Sequence[Sequence[pl.Value]]  # A thread's, for each of its strips.
_LINE = 128  # Bytes of the caches.


def _slab_columns(dtype: DType) -> int:
    return min(BOX, SLAB_BYTES // SLAB_ROWS // dtype.itemsize)


class OutputMap(NamedTuple):
    tensor: Any  # A `Boxed` view, which is a tensor map in the kernel.
    is_whole: bool  # If the rows do not end aligned, it leaves out their last slab.


def output_map(view: View) -> OutputMap | None:
    """The output as the copy engine takes it, if its rows start aligned."""
    columns, length = _slab_columns(view.dtype), view.shape[-1]
    is_whole = length * view.dtype.itemsize % ALIGNMENT == 0
    if not addressable(view) or not (is_whole or length > columns):
        return None
    mapped = view if is_whole else view.crop((*view.shape[:-1], length // columns * columns))
    box = (1,) * (view.ndim - 2) + (SLAB_ROWS, columns)
    return OutputMap(Boxed(mapped, box, columns * view.dtype.itemsize), is_whole)


def _lane() -> pl.Value:
    return pl.thread_idx.x % WARP


@dataclass(frozen=True)
class Epilogue:
    work: Work
    maps: tuple[OutputMap | None, ...]  # For each output.
    slabs: tuple[pl.Array, ...]  # This warp's, for each output.
    config: Config

    @staticmethod
    def allocate(work: Work, maps: tuple[Any, ...], warp: pl.Value, config: Config) -> "Epilogue":
        shape = (config.consumer_warps, config.slabs, SLAB_ROWS)
        slabs = [hopper.swizzled_shared((*shape, _slab_columns(x.dtype)), x.dtype) for x in work.outputs]
        return Epilogue(work, maps, tuple(of_block[warp] for of_block in slabs), config)

    def prefetch(self, corners: Sequence[Corner]) -> None:
        """Asks for the inputs early. Otherwise all blocks would stand waiting for memory at once."""
        for x, (batch, top, left) in itertools.product(self.work.inputs, corners):
            if isinstance(x, pl.Array) and has_stride(x, -1, 1):
                row = pl.minimum(top + _lane() // 2, x.shape[-2] - 1)
                step = _LINE // x.dtype.itemsize
                for start in range(0, self.config.columns, 2 * step):
                    column = pl.minimum(left + start + _lane() % 2 * step, x.shape[-1] - 1)
                    prefetch(x, (*batch, row, column))

    def finish(self, sums: Sums, corners: Sequence[Corner]) -> None:
        """Works through the warp's rows of each strip, a box's width at a time to spare registers."""
        used: list[tuple[int, int]] = []  # The output and slab of each store so far.
        for of_strip, corner in zip(sums, corners, strict=True):
            for start in range(0, self.config.columns, BOX):
                for output, values in enumerate(self._apply(of_strip, corner, start)):
                    width = self.slabs[output].shape[-1]
                    for offset in range(0, BOX, width):
                        slab = self._free_slab(output, used)
                        _fill(slab, values[offset // 2 : (offset + width) // 2])
                        self._write(output, slab, corner._replace(column=corner.column + start + offset))

    def _apply(self, sums: Sequence[pl.Value], corner: Corner, start: int) -> list[Sequence[pl.Value]]:
        """Each output's values in a box's width of columns from `start`."""
        return apply(self.work, sums[start // 2 : (start + BOX) // 2], corner, pairs_in(start, start + BOX))

    def _free_slab(self, output: int, used: list[tuple[int, int]]) -> pl.Array:
        """The output's next slab, once its last store has read it. Later stores may still be under way."""
        number = sum(earlier == output for earlier, _ in used) % self.config.slabs
        if not used:
            hopper.tma_wait(pending=0)  # For the tile before.
        elif (output, number) in used:
            hopper.tma_wait(pending=used[::-1].index((output, number)))
        used.append((output, number))
        pl.sync_warp()
        return self.slabs[output][number]

    @pl.function
    def _write(self, output: int, slab: pl.Array, corner: Corner) -> None:
        mapped, array = self.maps[output], self.work.outputs[output]
        if mapped is None or (not mapped.is_whole and corner.column + slab.shape[-1] > array.shape[-1]):
            pl.sync_warp()
            _copy_rows(slab, array, corner)
        else:
            hopper.fence_async()
            pl.sync_warp()
            if hopper.elect():
                hopper.tma_store(mapped.tensor, (*corner.batch, corner.row, corner.column), slab)
        hopper.tma_commit()


def _fill(slab: pl.Array, values: Sequence[pl.Value]) -> None:
    lane, width = _lane(), slab.shape[-1]
    if slab.dtype.itemsize == 2:
        for column in range(0, width, 16):
            at = hopper.swizzled(slab, lane % 16, column + lane // 16 * 8)
            hopper.store_matrices(slab, at, values[column // 2 : column // 2 + 8])
    else:
        for i, (row, column) in enumerate(pairs_in(0, width)):
            at = hopper.swizzled(slab, row + lane // 4, column + lane % 4 * 2)
            store_aligned(slab, at, values[2 * i : 2 * i + 2])


@pl.function
def _copy_rows(slab: pl.Array, output: pl.Array, corner: Corner) -> None:
    """Does the copy engine's job for an output that it cannot address. The lanes lie along a row."""
    batch, top, left = corner
    for start in pl.static_range(0, slab.shape[-1], WARP):
        column = start + _lane()
        if column < pl.minimum(slab.shape[-1], output.shape[-1] - left):
            if top + SLAB_ROWS <= output.shape[-2]:  # With no check between them, the loads overlap.
                values = [slab[hopper.swizzled(slab, row, column)] for row in range(SLAB_ROWS)]
                for row, value in enumerate(values):
                    output[*batch, top + row, left + column] = value
            else:
                for row in range(output.shape[-2] - top):
                    output[*batch, top + row, left + column] = slab[hopper.swizzled(slab, row, column)]
