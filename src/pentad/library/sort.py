"""The stable order of each row of a matrix, and searches in sorted rows.

Elements become integer keys with the same order, so that one comparison serves every dtype. A bitonic network sorts
runs of a tile's length. Then each launch merges neighbouring runs: an element's new place is its place in its own run,
plus the number of elements before it in the other, which it finds by bisection.
"""

from pentad import lang as pl
from pentad.ir.builder import as_value, common_dtype
from pentad.ir.types import DType, accumulator, signed
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.library.operands import positions
from pentad.library.sizes import covering
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_RUN = 512


def argsort(target: Target, x: View, descending: bool, out: View) -> list[Launch]:
    """`out` gets as many of each row's indices as it has columns. NaN counts as the largest."""
    if out.size == 0:
        return []
    rows, length = x.shape
    kept = out.shape[1]
    run = covering(x.shape[1], _RUN, 8)
    tile = (covering(rows, _RUN // run), run)
    key = _key_dtype(x.dtype)
    index = signed(4 if length < 1 << 30 else 8)
    programs = pl.cdiv(rows, tile[0]) * pl.cdiv(length, run)

    def stage() -> tuple[View | None, View]:
        """Where the keys and the indices of runs of the present length go."""
        return (None, out) if run >= length else (View.empty(x.shape, key), View.empty(x.shape, index))

    runs = stage()
    launches = [sort_runs.bind(target, programs, x, *runs, tile, descending)]
    while run < length:
        numbers = run, min(run, kept).bit_length(), kept
        run *= 2
        earlier, runs = runs, stage()
        launches.append(merge_runs.bind(target, programs, *earlier, *runs, *numbers))
    return launches


def search(target: Target, rows: View, values: View, after_equals: bool, out: View) -> list[Launch]:
    """For each value, how many elements of its sorted row are smaller or, with `after_equals`, not larger."""
    width = covering(values.shape[1], _RUN, 8)
    programs = values.shape[0] * pl.cdiv(values.shape[1], width)
    steps = rows.shape[1].bit_length()
    return [bisect.bind(target, programs, rows, values, out, steps, width, after_equals)]


def _key_dtype(dtype: DType) -> DType:
    return signed(max(4, dtype.itemsize))


def _key(x: pl.Value) -> pl.Value:
    dtype = _key_dtype(x.dtype)
    lowest, highest = dtype.limits
    if not x.dtype.is_float:
        return x.to(dtype) ^ lowest if x.dtype.kind == "uint" and x.dtype.itemsize >= 4 else x.to(dtype)
    bits = pl.where(x == 0, 0, x.to(accumulator(x.dtype))).to(dtype, bitcast=True)
    return pl.where(x != x, highest, pl.where(bits < 0, bits ^ highest, bits))


@tile_template
def sort_runs(x: pl.Array, keys: pl.Array | None, indices: pl.Array, TILE: pl.const, DESCENDING: bool) -> None:
    i, j = unravel(pl.program_id(0), (None, pl.cdiv(x.shape[1], TILE[1])))
    at = (i * TILE[0], j * TILE[1])
    place = pl.broadcast_to(pl.arange(0, TILE[1])[None, :], TILE)
    key = ~_key(pl.load(x, at, TILE)) if DESCENDING else _key(pl.load(x, at, TILE))
    key = pl.where(at[1] + place < x.shape[1], key, key.dtype.limits[1])
    origin = place
    for level in range(1, TILE[1].bit_length()):
        for bit in range(level - 1, -1, -1):
            distance = (1 << bit).to(pl.int32)  # type: ignore[attr-defined]
            other, other_origin = (pl.take_along_axis(y, place ^ distance) for y in (key, origin))
            is_later = (key > other) | (key == other) & (origin > other_origin)
            wants_earlier = (place & distance == 0) == (place >> level & 1 == 0)
            swaps = is_later == wants_earlier
            key = pl.where(swaps, other, key)
            origin = pl.where(swaps, other_origin, origin)
    pl.store(indices, at, at[1] + origin)
    if keys is not None:
        pl.store(keys, at, key)


@tile_template
def merge_runs(
    keys: pl.Array, indices: pl.Array, new_keys: pl.Array | None, new_indices: pl.Array, run: int, steps: int, kept: int
) -> None:
    """Only the first `kept` elements of a run are looked at, or written."""
    row, j = unravel(pl.program_id(0), (None, pl.cdiv(keys.shape[1], _RUN)))
    start = j * _RUN // run * run
    if j * _RUN - start >= kept:
        return
    other, is_second = start ^ run, start & run != 0
    count = pl.minimum(pl.minimum(keys.shape[1] - other, run), kept)
    place = positions((_RUN,), 0, j * _RUN - start)
    key = pl.load(keys, (row, j * _RUN), (_RUN,))
    before = pl.zeros((_RUN,), place.dtype)
    for bit in range(steps - 1, -1, -1):
        probe = before + (1 << bit)
        theirs = pl.gather(keys, (row, other + probe - 1), probe <= count)
        before = pl.where((probe <= count) & pl.where(is_second, theirs <= key, theirs < key), probe, before)
    places = (row, pl.minimum(start, other) + place + before)
    wanted = (start + place < keys.shape[1]) & (place + before < kept)
    pl.scatter(new_indices, places, pl.load(indices, (row, j * _RUN), (_RUN,)), wanted)
    if new_keys is not None:
        pl.scatter(new_keys, places, key, wanted)


@tile_template
def bisect(rows: pl.Array, values: pl.Array, out: pl.Array, steps: int, WIDTH: pl.const, AFTER_EQUALS: bool) -> None:
    row, j = unravel(pl.program_id(0), (None, pl.cdiv(values.shape[1], WIDTH)))
    key = _key(pl.load(values, (row, j * WIDTH), (WIDTH,)))
    one = as_value(1, common_dtype(rows.shape[1]))
    before = pl.zeros((WIDTH,), one.dtype)
    for bit in range(steps - 1, -1, -1):
        probe = before + (one << bit)
        theirs = _key(pl.gather(rows, (row, probe - 1)))
        before = pl.where((probe <= rows.shape[1]) & (theirs <= key if AFTER_EQUALS else theirs < key), probe, before)
    pl.store(out, (row, j * WIDTH), before)
