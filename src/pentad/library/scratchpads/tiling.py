"""Cuts a product into tiles that fit the scratchpads twice, and shares the tiles among the cores.

Tiles have four axes: batch, rows (m), columns (n) and depth (k). The first three are shared out. The cost model assumes
one bandwidth for every chip, so that a program, and with it its trace, stays the same in a sweep over bandwidths.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from pentad.errors import ChipError
from pentad.ir.types import Shape
from pentad.lang import cdiv
from pentad.runtime.target import LayerTiling, Target

BATCH, ROWS, COLUMNS, DEPTH = range(4)
# Into how many tiles an axis may be cut: up to 8, and then two or three times a power of two.
_PARTS = sorted({*range(1, 9), *(step << shift for step in (2, 3) for shift in range(2, 26))})
_CLUSTER_BYTES, _CHANNEL_BYTES, _VECTOR_BYTES = 32, 64, 64  # In a cycle: from DRAM, by DMA, and through an epilogue.
_BURST = 64  # Bytes.
_STEP_CYCLES = 250  # That the core spends on a step's addresses.
_DRAIN_SLACK = 1.005  # How much longer than the least an array may fill and drain for the sake of other costs.
_MANY_STEPS, _FEW_MACS = 1 << 17, 1 << 16
_MOST_TRIED = 4  # Of the largest tiles that fit along an axis. Smaller ones only add steps.


class Problem(NamedTuple):
    batches: int
    rows: Shape  # For a convolution, the batch and the positions.
    columns: int
    channels: int
    taps: int
    reach: tuple[tuple[int, int], ...]  # For each axis of the rows: the stride, and the inputs that one output spans.
    itemsize: int
    bits: int  # Of a number. With 4, an element is two.
    sum_bytes: int
    nram_bytes: int  # For the buffers.

    def patch(self, box: Shape) -> int:
        """The inputs of a box of rows, in each channel."""
        return math.prod((count - 1) * stride + span for count, (stride, span) in zip(box, self.reach, strict=True))


class Tiles(NamedTuple):
    box: Shape
    columns: int
    depth: int
    order: str
    clusters: tuple[int, int, int]  # Along each axis that is shared out.
    within: int  # The axis along which the cores of a cluster differ. They share what does not depend on it.
    counts: tuple[int, ...]  # The tiles of one core along each axis.

    @property
    def periods(self) -> tuple[int, ...]:
        """For each axis, after how many steps its index moves."""
        loops = "b" + self.order
        return tuple(math.prod(self.counts["bmnk".index(x)] for x in loops[loops.index(axis) + 1 :]) for axis in "bmnk")


def _box(rows: Shape, parts: int, multiple: int) -> Shape:
    """The smallest of which `parts` cover the rows. It takes the last axes whole, which lie along memory."""
    box = []
    for size in rows:
        box.append(cdiv(size, parts))
        parts = max(parts // size, 1)
    return (*box[:-1], min(cdiv(box[-1], multiple) * multiple, rows[-1]))


def _deepest(target: Target, problem: Problem, box: Shape, columns: int) -> int:
    """The most channels that a step can take."""
    room = problem.nram_bytes // 2 - math.prod(box) * columns * problem.sum_bytes
    in_wram = target.far_bytes // 2 // (problem.taps * columns)
    return min(problem.channels, room // problem.patch(box) // problem.itemsize, in_wram // problem.itemsize)


def _shares(target: Target, problem: Problem) -> Iterator[tuple[tuple[int, int, int], int, list[int]]]:
    """The ways to lay out the clusters and their cores, each with the cores that it has along each axis."""
    assert target.accelerator
    cores = target.accelerator.cores
    sizes = (problem.batches, math.prod(problem.rows), problem.columns)
    count = target.units // cores
    divisors = [each for each in range(1, count + 1) if count % each == 0]
    for batch, rows in itertools.product(divisors if sizes[BATCH] > 1 else [1], divisors):
        if count % (batch * rows) == 0:
            clusters = batch, rows, count // (batch * rows)
            axes = (ROWS, COLUMNS, BATCH) if sizes[BATCH] > 1 else (ROWS, COLUMNS)
            for within in axes if cores > 1 else (ROWS,):
                yield clusters, within, [n * (cores if axis == within else 1) for axis, n in enumerate(clusters)]


def _sizes(target: Target, problem: Problem, cores: list[int]) -> Iterator[tuple[Shape, int, int]]:
    assert target.accelerator
    rows_step, columns_step, depth_step = target.accelerator.matrix.block(problem.bits)
    depth_step = max(depth_step * problem.bits // (8 * problem.itemsize), 1)
    depth_step //= math.gcd(depth_step, problem.taps)
    boxes = dict.fromkeys(_box(problem.rows, cores[ROWS] * parts, step) for step in (rows_step, 1) for parts in _PARTS)
    widths = (cdiv(problem.columns, cores[COLUMNS] * parts * columns_step) * columns_step for parts in _PARTS)
    narrow = [columns_step >> shift for shift in range(1, columns_step.bit_length())]
    found = 0
    for columns in dict.fromkeys(min(width, problem.columns) for width in (*widths, *narrow)):
        if found and columns < min(columns_step, problem.columns):
            return
        fitting = ((box, deepest) for box in boxes if (deepest := _deepest(target, problem, box, columns)) > 0)
        tried = 0
        for box, deepest in fitting:
            for extra in (1, 4):  # The first step's loads hide behind nothing, so it can pay to make it short.
                depth = cdiv(problem.channels, extra * cdiv(problem.channels, deepest))
                whole = min(cdiv(depth, depth_step) * depth_step, problem.channels)
                yield box, columns, whole if whole <= deepest else deepest // depth_step * depth_step or depth
            found += 1
            tried += deepest >= min(problem.channels, 2 * depth_step)
            if tried == _MOST_TRIED:
                break


def _pieces(size: int, tile: int) -> list[tuple[int, int]]:
    """How many tiles have which size."""
    return [(size // tile, tile), *[(1, size % tile)] * (size % tile > 0)]


def _cost(target: Target, problem: Problem, tiles: Tiles) -> tuple[int, float]:
    """The cycles of the busiest matrix unit, and an estimate of the whole product's."""
    assert target.accelerator
    box, columns, depth, order, _, within, counts = tiles
    matrix = target.accelerator.matrix
    cores = target.accelerator.cores
    steps = math.prod(counts)
    rows, widths = [(counts[ROWS], math.prod(box))], [(counts[COLUMNS], columns)]
    if target.units == 1:  # Otherwise the busiest core may have no tile at an edge.
        edges = itertools.product(*map(_pieces, problem.rows, box))
        rows = [(math.prod(n for n, _ in edge), math.prod(size for _, size in edge)) for edge in edges]
        widths = _pieces(problem.columns, columns)
    numbers = problem.taps * 8 * problem.itemsize // problem.bits
    multiplying = counts[BATCH] * sum(
        a * b * c * matrix.cycles(m, n, k * numbers, problem.bits)
        for (a, m), (b, n), (c, k) in itertools.product(rows, widths, _pieces(problem.channels, depth))
    )
    # An operand stays in its buffer while the only loop that moves is the one that it does not depend on.
    innermost = next((x for x in reversed(order) if counts["bmnk".index(x)] > 1), "")

    def fetched(count: int, whole: int) -> int:
        """The bytes of a tile's row. One that is cut out of a longer row takes whole bursts."""
        return count * problem.itemsize if count == whole else cdiv(count * problem.itemsize, _BURST) * _BURST

    patch = problem.patch(box) * fetched(depth, problem.channels)
    weights = problem.taps * depth * fetched(columns, problem.columns)
    sums = math.prod(box) * columns * problem.sum_bytes
    inputs = patch * steps // (counts[COLUMNS] if innermost == "n" else 1)
    all_weights = weights * steps // (counts[ROWS] if innermost == "m" else 1)
    on_bus = inputs * (1 if within == COLUMNS else cores) + all_weights * (1 if within == ROWS else cores)
    moving = (on_bus + sums * steps // counts[DEPTH] * cores) / _CLUSTER_BYTES
    longest = max(multiplying, moving, max(inputs, all_weights) / _CHANNEL_BYTES, steps * _STEP_CYCLES)
    exposed = on_bus / steps / _CLUSTER_BYTES + max(patch, weights) / _CHANNEL_BYTES + sums / _VECTOR_BYTES
    return multiplying, longest + exposed + (moving + steps * _STEP_CYCLES) / 16


def _fixed(target: Target, problem: Problem, wanted: LayerTiling) -> tuple[Shape, int, int]:
    box, left = list[int](), wanted.rows
    for size in reversed(problem.rows):
        box.insert(0, min(size, left))
        left //= box[0]
    columns = min(wanted.columns, problem.columns)
    depth = min(wanted.depth, problem.channels)
    if (deepest := _deepest(target, problem, tuple(box), columns)) < depth:
        advice = f"At most {deepest:,} of the depth fit beside them" if deepest > 0 else "Take fewer rows or columns"
        raise ChipError(
            f"Two tiles of {wanted.rows:,} rows, {columns:,} columns and a depth of {depth:,} do not fit into "
            f"{problem.nram_bytes:,} bytes of NRAM and {target.far_bytes:,} of WRAM. {advice}."
        )
    return tuple(box), columns, depth


def _refuse_crumbs(target: Target, problem: Problem, tiles: Tiles) -> None:
    """A chip could run them, but a model of such layers would take hours to simulate."""
    steps, rows = math.prod(tiles.counts) * target.units, math.prod(tiles.box)
    if steps > _MANY_STEPS and rows * tiles.columns * tiles.depth * problem.taps < _FEW_MACS:
        raise ChipError(
            f"It would take {steps:,} tiles of {rows} rows, {tiles.columns} columns and a depth of {tiles.depth}, "
            f"which are too many to simulate. Larger tiles must fit twice into the scratchpads: {target.near_bytes:,} "
            f"bytes of NRAM (`scratchpads.nram_bytes`) and {target.far_bytes:,} of WRAM."
        )


@functools.lru_cache(1024)
def choose(target: Target, problem: Problem) -> Tiles | None:
    """None if not even one output fits."""
    assert target.accelerator
    wanted, costs = target.accelerator.tiling, dict[Tiles, tuple[int, float]]()
    for clusters, within, cores in _shares(target, problem):
        for box, columns, depth in [_fixed(target, problem, wanted)] if wanted else _sizes(target, problem, cores):
            totals = problem.batches, math.prod(map(cdiv, problem.rows, box)), cdiv(problem.columns, columns)
            counts = (*map(cdiv, totals, cores), cdiv(problem.channels, depth))
            orders = ["mnk", "nmk"] if counts[DEPTH] == 1 else ["mnk"]
            for order in [wanted.order] if wanted else orders:
                if (tiles := Tiles(box, columns, depth, order, clusters, within, counts)) not in costs:
                    costs[tiles] = _cost(target, problem, tiles)
    if costs and target.accelerator.matrix.drains:
        least = min(multiplying for multiplying, _ in costs.values())
        costs = {tiles: cost for tiles, cost in costs.items() if cost[0] <= least * _DRAIN_SLACK}
    if best := min(costs, key=lambda tiles: costs[tiles][1], default=None):
        _refuse_crumbs(target, problem, best)
    return best
