"""Loops over a tile one native vector at a time, and the shuffles that work across a vector's lanes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from pentad.ir.types import Shape
from pentad.targets.llvm.writer import Reg, Writer, literal

Index: TypeAlias = Reg | int


class Spot(NamedTuple):
    """`lanes` neighbouring elements of a tile, from the index `at` on along `axis`."""

    at: tuple[Index, ...]
    axis: int | None = None
    lanes: int = 1


def plus(w: Writer, a: Index, b: Index) -> Index:
    if isinstance(a, int):
        return a + b if isinstance(b, int) else plus(w, b, a)
    return a if b == 0 else w.binary("add nsw", a, b)


def as_reg(index: Index) -> Reg:
    return literal(index, "i64") if isinstance(index, int) else index


def linear(w: Writer, index: Sequence[Index], strides: Sequence[Index]) -> Index:
    total: Index = 0
    for i, stride in zip(index, strides, strict=True):
        if isinstance(i, int) and isinstance(stride, int):
            total = plus(w, total, i * stride)
        elif i != 0 and stride != 0:
            total = plus(w, total, w.binary("mul nsw", as_reg(i), stride))
    return total


def chunks(
    w: Writer,
    size: int,
    step: int,
    body: Callable[[Index, int], None],
    unroll: bool,
    limit: Reg | None = None,
) -> None:
    """Calls `body(start, count)` on range(size) in steps; the last count may be short.

    A loop may stop at `limit`, from which on nothing needs doing.
    """
    whole = size - size % step
    if unroll or whole <= step:
        for start in range(0, whole, step):
            body(start, step)
    else:
        stop = whole if limit is None else w.intrinsic("smin", limit, literal(whole, "i64"))
        with w.count(0, stop, step) as index:
            body(index, step)
    if whole < size:
        body(whole, size - whole)


def nest(
    w: Writer,
    shape: Shape,
    steps: dict[int, int],
    body: Callable[[tuple[Index, ...], dict[int, int]], None],
    unroll: bool,
    limits: Sequence[Reg | None] | None = None,
) -> None:
    """Covers `shape` with boxes. The axes in `steps` are the inner loops, in that order; others step by 1."""
    order = [axis for axis in range(len(shape)) if axis not in steps] + list(steps)

    def level(starts: dict[int, Index], counts: dict[int, int]) -> None:
        if len(starts) == len(order):
            return body(tuple(starts[axis] for axis in range(len(shape))), counts)
        axis = order[len(starts)]

        def inner(start: Index, count: int) -> None:
            level(starts | {axis: start}, counts | {axis: count})

        return chunks(w, shape[axis], steps.get(axis, 1), inner, unroll, limits[axis] if limits else None)

    level({}, {})


def all_of(w: Writer, mask: Reg) -> Reg:
    return w.binary("icmp eq", w.convert("bitcast", mask, f"i{mask.lanes}", 1), -1)


def any_of(w: Writer, mask: Reg) -> Reg:
    return w.binary("icmp ne", w.convert("bitcast", mask, f"i{mask.lanes}", 1), 0)


def fold_lanes(w: Writer, vector: Reg, combine: Callable[[Reg, Reg], Reg]) -> Reg:
    """Combines a vector's lanes into one, by halves."""
    if vector.lanes == 1:
        return vector
    half = vector.lanes // 2
    low, high = (w.shuffle(vector, vector, range(start, start + half)) for start in (0, half))
    folded = fold_lanes(w, combine(low, high), combine)
    return combine(folded, w.extract(vector, vector.lanes - 1)) if vector.lanes % 2 else folded


def transpose(w: Writer, rows: Sequence[Reg]) -> list[Reg]:
    """The columns of a block whose rows are vectors."""
    size = rows[0].lanes
    if size < 2 or size & (size - 1) or len(rows) > size or 2 * len(rows) <= size:
        return [w.pack([w.extract(row, lane) for row in rows]) for lane in range(size)]
    # Each round exchanges one bit of the row's number with the same bit of the lane's.
    block, bit = [*rows, *[rows[0]] * (size - len(rows))], 1
    while bit < size:
        low = [size + lane - bit if lane & bit else lane for lane in range(size)]
        high = [size + lane if lane & bit else lane + bit for lane in range(size)]
        for i in range(size):
            if not i & bit:
                a, b = block[i], block[i + bit]
                block[i], block[i + bit] = w.shuffle(a, b, low), w.shuffle(a, b, high)
        bit *= 2
    return block if len(rows) == size else [w.shuffle(v, v, range(len(rows))) for v in block]
