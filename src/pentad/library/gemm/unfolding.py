"""A convolution's windows as the left factor of a product: a row for each output pixel, and (taps × channels) deep.

With channels last, the taps along the last axis are neighbours in memory. So a row is a few *runs*, each a plain copy,
and the padding is a run's ragged edge.
"""

from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.lang.array import subarray, was_taken_inside
from pentad.lang.scalars import unravel
from pentad.lang.tiles import load_window, store_window
from pentad.library.gemm.packed import SQUARE, STEP
from pentad.library.gemm.words import Types


class Unfolded(NamedTuple):
    """`x` is (batch, *positions), with the channels merged into the last. Along it, all counts are of elements."""

    x: Any
    fill: Any
    outputs: tuple[Any, ...]  # The batch too.
    stride: tuple[Any, ...]
    padding: tuple[Any, ...]
    runs: tuple[Any, ...]  # How many there are along each axis,
    spacing: tuple[Any, ...]  # how far apart,
    length: Any  # and how long.


@pl.function
def unfold_rows(a: Unfolded, top: pl.Value, height: int, start: int, length: int, out: pl.Array, types: Types) -> None:
    """Rows past the last pixel are past the batch, and so are padding."""
    row: Any = top - top
    while row < height:  # The pixels of one line of the image at a time.
        image, *place = unravel(top + row, a.outputs)
        corner = [i * stride - padding for i, stride, padding in zip(place, a.stride, a.padding, strict=True)]
        end, done = min(row + a.outputs[-1] - place[-1], height), length - length
        while done < length:
            run, skipped = unravel(start + done, (None, a.length))
            count = min(a.length - skipped, length - done, length)
            *outer, first = [
                at + i * apart for at, i, apart in zip(corner, unravel(run, a.runs), a.spacing, strict=True)
            ]
            line = subarray(a.x, (image, *outer), check=True)
            room = pl.where(was_taken_inside(line), line.shape[0] - pl.cdiv(count, SQUARE) * SQUARE, -1)
            for i in range(row, end):
                at = first + skipped + (i - row) * a.stride[-1]
                destination = subarray(out, (i,))
                if (at >= 0) & (at <= room):
                    _copy_run(line, at, count, a.fill, destination, done, types, False)
                else:
                    _copy_run(line, at, count, a.fill, destination, done, types, True)
            done += count
        row = end
    for row in range(height):  # The weights are zeros there, and must meet no infinity.
        store_window(out, (row, length), pl.zeros((SQUARE if types.in_tiles else STEP,), out.dtype), ragged=False)


@pl.function
def _copy_run(
    line: pl.Array, at: int, count: int, fill: Any, out: pl.Array, to: int, types: Types, ragged: bool
) -> None:
    """The next run overwrites what this one copies too much."""
    for k in range(0, count, SQUARE):
        store_window(out, to + k, types.of_a(load_window(line, at + k, (SQUARE,), fill, ragged)), ragged=False)
