"""Brings `a` and `b` to the copy engine: as they lie if it can address them, and otherwise through a copy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import Number
from pentad.ir.instructions.hopper import WGMMA_DEPTH, WGMMA_SWIZZLE
from pentad.lang import hopper
from pentad.lang.array import subarray
from pentad.lang.signature import Boxed
from pentad.library import fused
from pentad.library.gemm.hopper.config import BOX
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import ALIGNMENT, View


class Factor(NamedTuple):
    """`a`, or the transpose of `b`: either way, a matrix whose second axis is k."""

    tensor: Any  # A `Boxed` view, which is a tensor map in the kernel.
    k_major: bool  # Whether k runs along memory. If not, the map and its boxes are transposed.
    varies: tuple[bool, ...]  # Along each batch axis. A map cannot have a stride of 0, so it omits the others.

    def corner(self, batch: Sequence[Number], row: Number, k: Number) -> list[Number]:
        """The map's coordinates for an element."""
        kept = [index for index, varies in zip(batch, self.varies, strict=True) if varies]
        return [*kept, row, k] if self.k_major else [*kept, k, row]

    def k_of(self, step: Number, depth: int) -> Number:
        return step * depth

    def load(self, batch: Sequence[Number], row: Number, step: Number, box: pl.Array, barrier: pl.Value) -> None:
        hopper.tma_load(self.tensor, self.corner(batch, row, step * box.shape[-1]), box, barrier)

    def slice(self, box: pl.Array, number: int) -> pl.Array:
        """The start of the part of a box that one `wgmma` takes."""
        k = number * 2 * WGMMA_DEPTH // box.dtype.itemsize
        return subarray(box, (0, k) if self.k_major else (k, 0))


def addressable(view: View) -> bool:
    """Whether a tensor map can describe the view: its rows lie along memory, and each starts aligned."""
    *outer, (length, step) = zip(view.shape, view.strides, strict=True)
    return (
        view.starts_aligned
        and (step == 1 or length == 1)
        and all(size == 1 or (s > 0 and s * view.dtype.itemsize % ALIGNMENT == 0) for size, s in outer)
    )


def prepare(target: Target, view: View) -> tuple[Factor, list[Launch]]:
    """The factor for a view of shape (*batch, rows, k), and the launches that must run before it is read."""
    varies = tuple(stride != 0 for stride in view.strides[:-2])
    axes = [axis for axis, kept in enumerate((*varies, True, True)) if kept]
    view = view.permute(axes)
    k_major = view.strides[-2] != 1 or not view.dtype.is_half  # `wgmma` transposes only 16-bit elements.
    depth = WGMMA_SWIZZLE // view.dtype.itemsize
    view, copies = view if k_major else view.mT, []
    if not addressable(view):
        source, view = view, View.empty_rows(view.shape, view.dtype, WGMMA_SWIZZLE)
        copies = fused.copy(target, source, view)
    box = (1,) * (view.ndim - 2) + (BOX, depth)
    return Factor(Boxed(view, box, WGMMA_SWIZZLE), k_major, varies), copies
