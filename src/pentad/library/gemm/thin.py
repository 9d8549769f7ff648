"""Products with one or a few rows, as in decoding. They wait for memory, so `b` is read once and in order.

Nothing is packed, and the sums are laid out to match `b`: where its rows lie along memory each program adds
up scaled rows, and where its columns do, each program takes inner products. Those convert both factors in
registers, so `b` may be int8 beside an `a` of floats.

A core gets the most from memory by reading a few long *streams* at once, since it fetches ahead along each. So on a
CPU, the rows or columns that are taken together lie far apart, and each is followed by its neighbour in memory.
"""

from typing import Any

from pentad import lang as pl
from pentad.ir.types import Shape, accumulator
from pentad.lang.array import restride, subarray
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import load_window, scratch, store_window
from pentad.library.gemm.problem import Product
from pentad.library.operands import Work
from pentad.library.sizes import covering
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target

_MOST_SUMS = 4096  # Of a core's program. They stay in the first-level cache.
_PROGRAM_BYTES = 2 << 20  # Of `b`. Its streams are long, and yet a slow core holds up little.
_SHORTEST_PART = 32
_FEWEST_COLUMNS = 8  # Of a core's inner products. The epilogue takes so many at a time.


def suits(target: Target, product: Product) -> bool:
    """Sequences come in all lengths. On a CPU a short one takes the long ones' kernel, and so compiles nothing."""
    most_on_cpu = 1 if product.of_sequences else 8
    return product.sizes[0] <= (most_on_cpu if target.has("vectors") else 2)


def _rows(product: Product) -> int:
    """Of a program. With more than 4, a second program finds `b` in the cache."""
    return product.sizes[0] if product.sizes[0] <= 2 else 4


def best_part(target: Target, product: Product) -> int | None:
    """On a CPU, a length of the summed axis that gives each core whole rows of `b`, and so long streams."""
    (m, n, k), b = product.sizes, product.b
    if b.strides[-2] == 1 or n * k * b.dtype.itemsize <= target.far_bytes:
        return None
    programs = product.batches * pl.cdiv(m, _rows(product)) * pl.cdiv(n, _MOST_SUMS)
    counts = range(min(target.units // programs, k // _SHORTEST_PART), 1, -1)
    return next((k // count for count in counts if k % count == 0), None)


def schedule(target: Target, product: Product) -> list[Launch]:
    (m, n, k), b, rows = product.sizes, product.b, _rows(product)
    down = product.batches * pl.cdiv(m, rows)
    work = product.epilogue.argument()
    along_k = b.strides[-2] == 1
    if not target.has("vectors"):
        kernel = inner_products if along_k else scaled_rows
        tile = (rows, 4, covering(k, 512, 32)) if along_k else (rows, 16, 128)
        return [kernel.bind(target, down * pl.cdiv(n, tile[1]), product.a, b, work, tile)]
    widest = _MOST_SUMS // rows
    if along_k:
        kernel = streamed_columns
        tile = (rows, min(4, 8 // rows), 2 * target.lanes if rows == 1 else target.lanes)
        nbytes = _PROGRAM_BYTES if m <= rows else target.far_bytes // 4
        widest = min(widest, pl.cdiv(nbytes, max(k, 1) * b.dtype.itemsize))
    else:
        kernel = streamed_rows
        tile = (rows, covering(n, 4 * target.lanes, target.lanes), 4 if rows == 1 else 8)
    across = pl.cdiv(pl.cdiv(n, widest) * down, target.units) * target.units // down
    step = _FEWEST_COLUMNS if along_k else tile[1]
    width = pl.cdiv(n, across * step) * step
    return [kernel.bind(target, down * pl.cdiv(n, width), product.a, b, work, width, tile)]


def _corner(a: pl.Array, b: pl.Array, rows: int, columns: int) -> tuple[list[pl.Value], pl.Value, pl.Value]:
    grid = (*a.shape[:-2], pl.cdiv(b.shape[-1], columns), pl.cdiv(a.shape[-2], rows))
    *batch, j, i = unravel(pl.program_id(0), grid)
    return batch, i * rows, j * columns


def _multiply_add(x: pl.Value, y: pl.Value, total: pl.Value) -> pl.Value:
    x, y = x.to(total.dtype), y.to(total.dtype)
    return pl.fma(x, y, total) if total.dtype.is_float else x * y + total


@pl.function
def _inner_products(a: pl.Array, b: pl.Array, corner: tuple[Any, ...], tile: Shape) -> pl.Value:
    (rows, columns, depth), (*batch, i, j) = tile, corner

    def step(k: int, sums: pl.Value, ragged: bool) -> pl.Value:
        left = load_window(a, (*batch, i, k), (rows, depth), 0, ragged)
        right = load_window(b.mT, (*batch, j, k), (columns, depth), 0, ragged)
        return _multiply_add(left[:, None, :], right[None, :, :], sums)

    # Away from the edges, the loop needs no checks.
    inside = (i + rows <= a.shape[-2]) & (j + columns <= b.shape[-1])
    whole = pl.where(inside, a.shape[-1] // depth * depth, 0)
    sums = pl.zeros((rows, columns, depth), accumulator(a.dtype))
    for k in range(0, whole, depth):
        sums = step(k, sums, False)
    for k in range(whole, a.shape[-1], depth):
        sums = step(k, sums, True)
    return pl.sum(sums, axis=2)


@tile_template
def inner_products(a: pl.Array, b: pl.Array, epilogue: Work, TILE: pl.const) -> None:
    batch, i, j = _corner(a, b, *TILE[:2])
    epilogue.finish(_inner_products(a, b, (*batch, i, j), TILE), (*batch, i, j))


@tile_template
def scaled_rows(a: pl.Array, b: pl.Array, epilogue: Work, TILE: pl.const) -> None:
    rows, columns, depth = TILE
    batch, i, j = _corner(a, b, rows, columns)
    # Threads keep a sum for each row of `b`, and meet only at the end.
    sums = pl.zeros((rows, depth, columns), accumulator(a.dtype))

    def step(k: int, sums: pl.Value, ragged: bool) -> pl.Value:
        left = pl.load(a, (*batch, i, k), (rows, depth))
        right = load_window(b, (*batch, k, j), (depth, columns), 0, ragged)
        return _multiply_add(left[:, :, None], right[None, :, :], sums)

    whole = pl.where(j + columns <= b.shape[-1], a.shape[-1] // depth * depth, 0)
    for k in range(0, whole, depth):
        sums = step(k, sums, False)
    for k in range(whole, a.shape[-1], depth):
        sums = step(k, sums, True)
    epilogue.finish(pl.sum(sums, axis=1), (*batch, i, j))


@tile_template
def streamed_columns(a: pl.Array, b: pl.Array, epilogue: Work, width: int, TILE: pl.const) -> None:
    """`inner_products` for a core."""
    rows, columns, _ = TILE
    batch, i, left = _corner(a, b, rows, width)
    width = min(width, b.shape[-1] - left)
    sums = scratch((rows, _MOST_SUMS // rows), accumulator(a.dtype))
    a, b, apart = subarray(a, batch), subarray(b, batch), pl.cdiv(width, columns)
    for j in range(apart):
        some = restride(b, (0, left + j), (b.shape[0], pl.cdiv(width - j, apart)), (1, apart))
        own = restride(sums, (0, j), (rows, columns), (1, apart))
        store_window(own, (0, 0), _inner_products(a, some, (i, 0), TILE), ragged=False)
    for j in range(0, width, _FEWEST_COLUMNS):
        epilogue.finish(load_window(sums, (0, j), (rows, _FEWEST_COLUMNS), ragged=False), (*batch, i, left + j))


@tile_template
def streamed_rows(a: pl.Array, b: pl.Array, epilogue: Work, width: int, TILE: pl.const) -> None:
    """`scaled_rows` for a core."""
    rows, columns, depth = TILE
    batch, i, left = _corner(a, b, rows, width)
    width = min(width, b.shape[-1] - left)
    sums = scratch((rows, _MOST_SUMS // rows), accumulator(a.dtype))
    a, b, length = subarray(a, batch), subarray(b, batch), a.shape[-1]

    def step(factors: pl.Value, some: pl.Array, j: int, ragged: bool) -> None:
        right = load_window(some, (0, left + j), (depth, columns), 0, ragged)
        total = load_window(sums, (0, j), (rows, columns), ragged=False) + pl.dot(factors, right)
        store_window(sums, (0, j), total, ragged=False)

    for j in range(0, width, columns):
        store_window(sums, (0, j), pl.zeros((rows, columns), sums.dtype), ragged=False)
    apart = length // depth
    for k in range(pl.cdiv(length, depth)):  # A last turn takes the rows that are left over.
        first = pl.where(k < apart, k, apart * depth)
        stride = pl.where(k < apart, apart, 1)
        count = min(depth, length - first)
        factors = pl.load(restride(a, (0, first), (a.shape[0], count), (1, stride)), (i, 0), (rows, depth))
        some = restride(b, (first, 0), (count, b.shape[1]), (stride, 1))
        whole = pl.where(k < apart, width // columns * columns, 0)
        for j in range(0, whole, columns):
            step(factors, some, j, False)
        for j in range(whole, width, columns):
            step(factors, some, j, True)
    for j in range(0, width, columns):
        epilogue.finish(load_window(sums, (0, j), (rows, columns), ragged=False), (*batch, i, left + j))
