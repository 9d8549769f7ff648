"""A convolution's windows as the left factor of a product: a row for each output pixel, and (taps × channels) deep.

With channels last, the taps along the last axis are neighbours in memory. So a row is a few *runs*, each a plain copy,
and the padding is a run's ragged edge.
"""

from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.lang.scalars import unravel
from pentad.lang.tiles import scratch, store_window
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
    corners = scratch((out.shape[0], len(a.outputs)), top.dtype)
    for row in range(height):
        image, *place = unravel(top + row, a.outputs)
        corners[row, 0] = image
        for axis in pl.static_range(len(place)):
            corners[row, 1 + axis] = place[axis] * a.stride[axis] - a.padding[axis]
    done = length - length
    while done < length:
        run, skipped = unravel(start + done, (None, a.length))
        count = min(a.length - skipped, length - done)
        offsets = [0, *(i * spacing for i, spacing in zip(unravel(run, a.runs), a.spacing, strict=True))]
        for row in range(height):
            *outer, first = [corners[row, axis] + offset for axis, offset in enumerate(offsets)]
            for k in range(0, count, SQUARE):  # The next run overwrites what this one copies too much.
                tile = pl.load(a.x, (*outer, first + skipped + k), (SQUARE,), a.fill)
                store_window(out, (row, done + k), types.of_a(tile), ragged=False)
        done += count
    for row in range(height):  # The weights are zeros there, and must meet no infinity.
        store_window(out, (row, length), pl.zeros((STEP,), out.dtype), ragged=False)
