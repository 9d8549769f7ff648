"""What the CPU's products do with the micro-kernel's sums, after each slice of the depth.

The sums go through the first-level cache and are taken a row at a time. Unrolled over the whole tile, an epilogue
would check the edges for each vector, spill its registers, and take most of the time to compile.
"""

from typing import Any

from pentad import lang as pl
from pentad.lang.tiles import load_window, prefetch, store_window
from pentad.library.operands import Work, has_stride, repeats

LINE = 64  # Bytes.


def fetch_tile(epilogue: Work, at: tuple[Any, ...], rows: int, columns: int) -> None:
    """Starts to bring in what the epilogue will read and write there, while the micro-kernel runs."""
    *batch, top, left = at
    for x in (*epilogue.inputs, *epilogue.outputs):
        if isinstance(x, pl.Array) and not repeats(x, -2) and has_stride(x, -1, 1):
            for i in range(rows):
                for j in range(0, columns, LINE // x.dtype.itemsize):
                    prefetch(x, (*batch, top + i, left + j))


@pl.function
def end_tile(
    sums: pl.Array,
    count: Any,
    excess: pl.Array | None,
    earlier: pl.Array,
    is_first: bool,
    is_last: bool,
    epilogue: Work,
    at: tuple[Any, ...],
) -> None:
    """Adds `count` rows of `sums`, less the row `excess`, to those of the `earlier` slices. The last slice finishes."""
    (*batch, top, left), shape = at, (1, sums.shape[1])
    count = min(count, sums.shape[0])  # A loop that is known to be short does not look for Ctrl-C.

    def row(array: pl.Array, i: int) -> pl.Value:
        return load_window(array, (i, 0), shape, ragged=False)

    def own(i: int) -> pl.Value:
        return row(sums, i) if excess is None else row(sums, i) - row(excess, 0)

    if not is_first:
        for i in range(count):
            store_window(sums, (i, 0), row(sums, i) + row(earlier, i), ragged=False)
    if not is_last:
        for i in range(count):
            store_window(earlier, (i, 0), own(i), ragged=False)
    elif left + shape[1] <= epilogue.outputs[0].shape[-1]:
        for i in range(count):
            epilogue.finish(own(i), (*batch, top + i, left), ragged=False)
    else:
        for i in range(count):
            epilogue.finish(own(i), (*batch, top + i, left), ragged=(False, True))
