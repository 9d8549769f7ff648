"""Convolution as Hopper's matrix product, whose left factor the copy engine unfolds as it loads.

A row of that factor is an output pixel, and k runs over the taps and then the channels. Padding is the zeros that the
engine gives for what lies outside the array. Here images are (batch, *positions, channels), and filters (outputs,
*taps, channels).
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import Number
from pentad.ir.instructions.hopper import WGMMA_SWIZZLE
from pentad.lang import hopper
from pentad.lang.scalars import unravel
from pentad.lang.signature import Boxed
from pentad.library import fused
from pentad.library.conv.windows import Windows
from pentad.library.gemm import hopper as gemm
from pentad.library.gemm.hopper import factors
from pentad.library.gemm.hopper.config import BOX
from pentad.library.gemm.problem import Guard, Pieces, Product
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import ALIGNMENT, View

_REACH = {1: 1 << 15, 2: 1 << 7, 3: 1 << 4}  # By the number of axes: a tensor map has 16 bits for them all.
_LONGEST_STRIDE, _FEW_CHANNELS = 8, 8


class Unfolded(NamedTuple):
    """Stands in for a `Factor`."""

    tensor: Any
    outputs: tuple[Any, ...]  # Along each axis of an image.
    taps: tuple[Any, ...]
    dilation: tuple[Any, ...]
    steps: Any  # Of one tap.
    pitch: Any  # From one tap to the next, in the filters.
    k_major: bool = True

    def slice(self, box: pl.Array, number: int) -> pl.Array:
        return factors.Factor(self.tensor, True, ()).slice(box, number)

    def k_of(self, step: Number, depth: int) -> Number:
        tap, part = unravel(step, (None, self.steps))
        return tap * self.pitch + part * depth

    def load(self, batch: Sequence[Number], row: Number, step: Number, box: pl.Array, barrier: pl.Value) -> None:
        image, *pixel = unravel(row, (None, *self.outputs))
        *tap, part = unravel(step, (*self.taps, self.steps))
        start = [lowest + i * stride for i, (lowest, _, stride) in zip(pixel, self.tensor.type.sweep, strict=True)]
        corner = [image + sum(batch), *start, part * box.shape[-1]]
        offsets = [t * d for t, d in zip(tap, self.dilation, strict=True)]
        hopper.tma_load_pixels(self.tensor, corner, offsets, box, barrier)


def as_matrices(epilogue: Fused) -> Fused | None:
    """With a row for each pixel: of all images if the strides allow, and else of each."""
    batch, *positions, channels = epilogue.outputs[0].shape
    for shape in ((batch * math.prod(positions), channels), (batch, math.prod(positions), channels)):
        if all(views := [view.try_reshape(shape) for view in epilogue.views]):
            return epilogue.with_views([view for view in views if view])
    return None


def _sweep(sizes: Sequence[int], outputs: Sequence[int], windows: Windows) -> tuple[tuple[int, int, int], ...]:
    """Along each axis: the first window's start, the last one's counted from the last pixel, and the stride."""
    axes = zip(sizes, outputs, windows.padding, windows.stride, strict=True)
    return tuple((-pad, (count - 1) * stride - pad - (size - 1), stride) for size, count, pad, stride in axes)


def suits(target: Target, x: View, filters: View, windows: Windows, epilogue: Fused) -> bool:
    matrices, reach = as_matrices(epilogue), _REACH.get(len(windows.taps), 0)
    sweep = _sweep(x.shape[1:-1], epilogue.outputs[0].shape[1:-1], windows)
    return (
        bool(matrices and x.size and filters.size and x.dtype is not pl.float64)
        and all(-reach <= min(low, high) <= max(low, high) < reach and s <= _LONGEST_STRIDE for low, high, s in sweep)
        and all((taps - 1) * d < 2 * reach for taps, d in zip(windows.taps, windows.dilation, strict=True))
        and gemm.suits(target, product_of(x, filters, matrices or epilogue))
    )


def product_of(x: View, filters: View, matrices: Fused) -> Product:
    """Its sizes. Each tap's channels are made up to whole steps."""
    *rows, outputs = matrices.outputs[0].shape
    depth = WGMMA_SWIZZLE // x.dtype.itemsize
    k = math.prod(filters.shape[1:-1]) * pl.cdiv(x.shape[-1], depth) * depth
    return Product(View.empty((*rows, k), x.dtype), View.empty((k, outputs), x.dtype), matrices)


def _padded(
    target: Target, view: View, shape: Sequence[int], starts: Sequence[int] | None = None
) -> tuple[View, list[Launch]]:
    """A row-major copy among zeros, unless it is that already."""
    if view.shape == tuple(shape) and view.is_row_major and view.starts_aligned:
        return view, []
    new = View.empty(shape, view.dtype)
    return new, fused.pad(target, view, new, starts)


def _round_up(count: int, view: View) -> int:
    """To a number of its elements that keeps the next one aligned."""
    return pl.cdiv(count * view.dtype.itemsize, ALIGNMENT) * ALIGNMENT // view.dtype.itemsize


def _channels_last(target: Target, x: View) -> tuple[View, list[Launch]]:
    if factors.addressable(x):
        return x, []
    new = View.empty_rows(x.shape, x.dtype)
    return new, fused.copy(target, x, new)


class _Folding:
    """An image of few channels would leave most of each box empty. So the taps along a row become channels too.

    A pixel's new channels are its neighbours' in memory, so the view overlaps itself, and nothing is unfolded.
    """

    def __init__(self, x: View, windows: Windows, columns: int) -> None:
        self._stride = windows.stride[-1]
        self._taps = windows.taps[-1]
        self._pad = windows.padding[-1]
        self._columns = columns
        self._channels = next(
            c for c in itertools.count(x.shape[-1]) if _round_up(c * self._stride, x) == c * self._stride
        )
        taps, stride, padding, dilation = (numbers[:-1] for numbers in astuple(windows))
        self.windows = Windows((*taps, 1), (*stride, 1), (*padding, 0), (*dilation, 1))

    def images(self, target: Target, x: View) -> tuple[View, list[Launch]]:
        length = max(x.shape[-2] + self._pad, (self._columns - 1) * self._stride + self._taps)
        shape = (*x.shape[:-2], pl.cdiv(length, self._stride) * self._stride, self._channels)
        new, launches = _padded(target, x, shape, [*[0] * (x.ndim - 2), self._pad, 0])
        shape = (*shape[:-2], self._columns, self._taps * self._channels)
        return replace(new, shape=shape, strides=(*new.strides[:-2], self._stride * self._channels, 1)), launches

    def filters(self, target: Target, w: View) -> tuple[View, list[Launch]]:
        taps = pl.cdiv(self._taps, self._stride) * self._stride
        new, launches = _padded(target, w, (*w.shape[:-2], taps, self._channels))
        return new.reshape((*w.shape[:-2], 1, taps * self._channels)), launches


def schedule(target: Target, pieces: Pieces, windows: Windows, epilogue: Fused, guard: Guard | None) -> list[Launch]:
    """`pieces` has the images and the filters. The dilation is positive."""
    x, *_ = pieces.a
    outputs = epilogue.outputs[0].shape[1:-1]
    launches: list[Launch] = []

    def each(prepare: Callable[[Target, View], tuple[Any, list[Launch]]], views: Sequence[View]) -> list[Any]:
        made = [prepare(target, view) for view in views]
        launches.extend(itertools.chain(*(copies for _, copies in made)))
        return [view for view, _ in made]

    if x.shape[-1] <= _FEW_CHANNELS and windows.taps[-1] > 1 and windows.dilation[-1] == 1 and windows.padding[-1] >= 0:
        folding = _Folding(x, windows, outputs[-1])
        images = each(folding.images, pieces.a)
        filters = each(folding.filters, pieces.b)
        windows = folding.windows
    else:
        shape = (*pieces.b[0].shape[:-1], _round_up(x.shape[-1], x))
        images = each(_channels_last, pieces.a)
        filters = each(lambda _, w: _padded(target, w, shape), pieces.b)
    x, matrices, depth = images[0], as_matrices(epilogue), WGMMA_SWIZZLE // x.dtype.itemsize
    assert matrices
    sweep = _sweep(x.shape[1:-1], outputs, windows)
    sizes = (pl.cdiv(x.shape[-1], depth), filters[0].shape[-1])
    a = [
        Unfolded(Boxed(y, (BOX, depth), WGMMA_SWIZZLE, sweep), outputs, windows.taps, windows.dilation, *sizes)
        for y in images
    ]
    batch = matrices.outputs[0].shape[:-2]
    rows = (w.reshape((w.shape[0], w.size // w.shape[0])) for w in filters)
    b = each(factors.prepare, [w.broadcast_to((*batch, *w.shape)) for w in rows])
    product = replace(product_of(x, filters[0], matrices), pieces=pieces, guard=guard)
    return [*launches, gemm.launch(target, product, a, b, gemm.choose(target, product))]
