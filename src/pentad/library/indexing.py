"""Reading and writing rows that an array of indices picks.

In both, `table` is (batches, rows, columns), `indices` is (batches, count), and the rows that are read or
written are (batches, count, columns). A negative index counts from the end. One that is out of range touches
no memory, and raises on the host.
"""

from collections.abc import Callable
from typing import Any, Literal

from pentad import lang as pl
from pentad.ir.builder import common_dtype
from pentad.ir.types import Shape
from pentad.lang.scalars import check, unravel
from pentad.lang.specialize import tile_template
from pentad.library.operands import positions
from pentad.library.sizes import covering, dividing
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_MANY_OWNERS = 32  # Then a program searches a tile of indices for its few, and does not look at them one by one.
_INDICES = 256


def gather(target: Target, table: View, indices: View, out: View) -> list[Launch]:
    return _each_row(target, table, indices, out, False)


def scatter_distinct(target: Target, table: View, indices: View, rows: View) -> list[Launch]:
    """Overwrites, where no index occurs twice in a batch. So all the rows can be written at once."""
    return _each_row(target, table, indices, rows, True)


def _each_row(target: Target, table: View, indices: View, rows: View, writes: bool) -> list[Launch]:
    batches, count, columns = rows.shape
    width = dividing(columns, target.tile_elements)
    tile = (covering(count, target.tile_elements // width), width)
    programs = batches * pl.cdiv(count, tile[0]) * pl.cdiv(columns, width)
    return [(put_rows if writes else gather_rows).bind(target, programs, table, indices, rows, tile)]


def scatter(
    target: Target, table: View, indices: View, rows: View, combine: Callable[..., pl.Value] | None
) -> list[Launch]:
    """Combines `rows` with the table's in place, or else overwrites with them, in the order of the indices.

    Every program goes through all the indices, and acts on the table's rows that it owns. So no two touch one
    element, and no atomics make the order of additions a matter of chance.
    """
    batches, count, columns = rows.shape
    width = dividing(columns, target.tile_elements // 2)
    tiles = batches * pl.cdiv(columns, width)
    wanted = target.units * (8 if target.has("threads") else 1)
    owners = max(1, min(wanted // max(tiles, 1), count // 8))
    searches = owners >= _MANY_OWNERS
    return [scatter_rows.bind(target, tiles * owners, table, indices, rows, owners, width, combine, searches)]


def _checked(index: pl.Value, size: pl.Value, counts: pl.Value | Literal[False]) -> pl.Value:
    """The row that `index` means, or -1. Being out of range is an error where `counts` holds."""
    row = index.to(pl.int64 if index.dtype.itemsize == 8 else common_dtype(size))
    if index.dtype.kind == "int":
        row = pl.where(row < 0, row + size, row)
    valid = (row >= 0) & (row < size)
    if counts is not False:
        message = "An index, class label or token id is out of range for the axis that it indexes."
        check(valid | ~counts, message, "IndexingError")
    return pl.where(valid, row, -1).to(size.dtype)


def _tile_of_rows(table: pl.Array, indices: pl.Array, rows: pl.Array, tile: Shape) -> tuple[Any, Any]:
    """Where this program's tile starts in `rows`, and the indices of its elements in the table."""
    count, width = tile
    grid = (rows.shape[0], pl.cdiv(rows.shape[1], count), pl.cdiv(rows.shape[2], width))
    batch, i, j = unravel(pl.program_id(0), grid)
    i, j = i * count, j * width
    picked = pl.load(indices, (batch, i), (count,))[:, None]
    checked = _checked(picked, table.shape[1], positions(tile, 0, i) < rows.shape[1])
    return (batch, i, j), (batch, checked, positions(tile, 1, j))


@tile_template
def gather_rows(table: pl.Array, indices: pl.Array, out: pl.Array, TILE: pl.const) -> None:
    at, places = _tile_of_rows(table, indices, out, TILE)
    pl.store(out, at, pl.gather(table, places))


@tile_template
def put_rows(table: pl.Array, indices: pl.Array, rows: pl.Array, TILE: pl.const) -> None:
    at, places = _tile_of_rows(table, indices, rows, TILE)
    pl.scatter(table, places, pl.load(rows, at, TILE), positions(TILE, 0, at[1]) < rows.shape[1])


@tile_template
def scatter_rows(
    table: pl.Array, indices: pl.Array, rows: pl.Array, owners: int, WIDTH: pl.const, COMBINE: pl.const, SEARCHES: bool
) -> None:
    batch, owner, j = unravel(pl.program_id(0), (rows.shape[0], owners, pl.cdiv(rows.shape[2], WIDTH)))

    def picked(start: int, is_first_look: bool) -> tuple[pl.Value, pl.Value]:
        exist = positions((_INDICES,), 0, start) < rows.shape[1]
        return _checked(pl.load(indices, (batch, start), (_INDICES,)), table.shape[1], is_first_look and exist), exist

    def put(i: Any, row: pl.Value) -> None:
        tile = pl.load(rows, (batch, i, j * WIDTH), (WIDTH,))
        if COMBINE is not None:
            tile = COMBINE(tile, pl.load(table, (batch, row, j * WIDTH), (WIDTH,)))
        pl.store(table, (batch, row, j * WIDTH), tile)

    # A bad index is found before anything is written, so that the table stays as it was.
    lowest = pl.zeros((_INDICES,), table.shape[1].dtype)
    for start in range(0, rows.shape[1], _INDICES):
        places, exist = picked(start, True)
        lowest = pl.minimum(lowest, pl.where(exist, places, 0))
    count = rows.shape[1] if pl.min(lowest) == 0 else 0
    if SEARCHES:
        for start in range(0, count, _INDICES):
            places, exist = picked(start, False)
            own = pl.where(exist & (places % owners == owner), positions((_INDICES,), 0, start), count)
            i = pl.min(own)
            while i < count:
                put(i, _checked(indices[batch, i], table.shape[1], False))
                i = pl.min(pl.where(own > i, own, count))
    else:
        for each in range(count):
            row = _checked(indices[batch, each], table.shape[1], False)
            if row % owners == owner:
                put(each, row)
