"""Products with one or a few rows, as in decoding. They wait for memory, so `b` is read once and in order.

Nothing is packed, and the sums are laid out to match `b`: where its rows lie along memory each program adds
up scaled rows, and where its columns do, each program takes inner products. Those convert both factors in
registers, so `b` may be int8 beside an `a` of floats.
"""

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.lang.scalars import unravel
from pentad.lang.specialize import tile_template
from pentad.lang.tiles import load_window, scratch, store_window
from pentad.library.gemm.problem import Product
from pentad.library.operands import Work
from pentad.library.sizes import covering
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target

_MOST_SUMS = 4096  # Of a core's program. They stay in the first-level cache.
# A core fetches ahead along one stream in each page. Shorter columns share pages, so it reads them one at a time.
_STREAM_BYTES = 8192


def suits(target: Target, product: Product) -> bool:
    """Sequences come in all lengths. On a CPU a short one takes the long ones' kernel, and so compiles nothing."""
    most_on_cpu = 1 if product.of_sequences else 8
    return product.sizes[0] <= (most_on_cpu if target.has("vectors") else 2)


def schedule(target: Target, product: Product) -> list[Launch]:
    (m, n, k), b = product.sizes, product.b
    rows = 1 if m == 1 else 2 if m == 2 else 4  # With more, a second program finds `b` in the cache.
    vectors, down, work = target.has("vectors"), product.batches * pl.cdiv(m, rows), product.epilogue.argument()
    if b.strides[-2] == 1:
        columns, depth = (min(4, 8 // rows), 2 * target.lanes if rows == 1 else target.lanes) if vectors else (4, 512)
        if vectors and rows == 1 and k >= 16 * target.lanes and k * b.dtype.itemsize < _STREAM_BYTES:
            columns, depth = 1, 4 * target.lanes
        kernel, tile = inner_products, (rows, columns, depth if vectors else covering(k, depth, 32))
    elif vectors:
        columns = covering(n, 4 * target.lanes, target.lanes)
        across = pl.cdiv(pl.cdiv(n, _MOST_SUMS // rows) * down, target.units) * target.units // down
        width = pl.cdiv(n, across * columns) * columns
        return [streamed_rows.bind(target, down * pl.cdiv(n, width), product.a, b, work, width, (rows, columns, 8))]
    else:
        kernel, tile = scaled_rows, (rows, 16, 128)
    return [kernel.bind(target, down * pl.cdiv(n, tile[1]), product.a, b, work, tile)]


def _corner(a: pl.Array, b: pl.Array, rows: int, columns: int) -> tuple[list[pl.Value], pl.Value, pl.Value]:
    grid = (*a.shape[:-2], pl.cdiv(b.shape[-1], columns), pl.cdiv(a.shape[-2], rows))
    *batch, j, i = unravel(pl.program_id(0), grid)
    return batch, i * rows, j * columns


def _multiply_add(x: pl.Value, y: pl.Value, total: pl.Value) -> pl.Value:
    x, y = x.to(total.dtype), y.to(total.dtype)
    return pl.fma(x, y, total) if total.dtype.is_float else x * y + total


@tile_template
def inner_products(a: pl.Array, b: pl.Array, epilogue: Work, TILE: pl.const) -> None:
    rows, columns, depth = TILE
    batch, i, j = _corner(a, b, rows, columns)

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
    epilogue.finish(pl.sum(sums, axis=2), (*batch, i, j))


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
def streamed_rows(a: pl.Array, b: pl.Array, epilogue: Work, width: int, TILE: pl.const) -> None:
    """`scaled_rows` for a core. Its equal share of the columns gives it long runs, which the hardware fetches ahead."""
    rows, columns, depth = TILE
    batch, i, left = _corner(a, b, rows, width)
    width, sums = min(width, b.shape[-1] - left), scratch((rows, _MOST_SUMS // rows), accumulator(a.dtype))

    def step(factors: pl.Value, k: int, j: int, ragged: bool) -> None:
        right = load_window(b, (*batch, k, left + j), (depth, columns), 0, ragged)
        total = load_window(sums, (0, j), (rows, columns), ragged=False) + pl.dot(factors, right)
        store_window(sums, (0, j), total, ragged=False)

    for j in range(0, width, columns):
        store_window(sums, (0, j), pl.zeros((rows, columns), sums.dtype), ragged=False)
    for k in range(0, a.shape[-1], depth):
        factors = pl.load(a, (*batch, i, k), (rows, depth))
        whole = pl.where(k + depth <= a.shape[-1], width // columns * columns, 0)
        for j in range(0, whole, columns):
            step(factors, k, j, False)
        for j in range(whole, width, columns):
            step(factors, k, j, True)
    for j in range(0, width, columns):
        epilogue.finish(load_window(sums, (0, j), (rows, columns), ragged=False), (*batch, i, left + j))
