"""`dot` on plain cores. Both factors go to shared memory, and each thread sums small squares of the result."""

from collections.abc import Sequence

from pentad.ir.builder import Value, as_value, emit, emit_all
from pentad.ir.control import loop
from pentad.ir.types import Shape
from pentad.runtime.view import ALIGNMENT
from pentad.targets.simt.layout import Factor, Layout, Registers, Spread, next_power_of_two
from pentad.targets.simt.memory import Block, shared, strided_window

_RUN = 4


def result_layout(shape: Shape, threads: int) -> Layout:
    """Threads form a grid as near to square as the shape allows, so that each reuses what it loads."""
    counts = [1, 1]
    while counts[0] * counts[1] < threads and any(c < n for c, n in zip(counts, shape, strict=True)):
        counts[shape[1] / counts[1] >= shape[0] / counts[0]] *= 2
    digits = []
    for size, count, step in zip(shape, counts, (counts[1], 1), strict=True):
        run = min(_RUN, next_power_of_two(-(-size // count)))
        digits.append([Factor(-(-size // (count * run))), Factor(count, step), Factor(run)])
    return Layout.of(shape, digits)


def multiply(block: Block, a: Spread, b: Spread, total: Spread) -> Registers:
    layout, depth = total.layout, a.layout.shape[1]
    dtype = next(iter(total.registers.values())).dtype
    width = ALIGNMENT // dtype.itemsize
    # Both are kept with one row for each step of the depth. The padding spreads a's columns over the banks.
    pitches = [-(-layout.extent(axis) // width) * width + width for axis in (0, 1)]
    pointers = [shared(dtype, depth * pitch) for pitch in pitches]
    emit_all("sync_threads")
    block.store(strided_window(pointers[0], (1, pitches[0])), a, width)
    block.store(strided_window(pointers[1], (pitches[1], 1)), b, width)
    emit_all("sync_threads")

    def line(axis: int, k: Value) -> Registers:
        window = strided_window(emit("advance", pointers[axis], k * pitches[axis]), (1,))
        return block.load(window, layout.follow((layout.shape[axis],), [axis]), width, as_value(0, dtype))

    def step(k: Value, sums: Sequence[Value]) -> list[Value]:
        column, row = line(0, k), line(1, k)
        terms = [(column[i,], row[j,], old) for (i, j), old in zip(layout.offsets, sums, strict=True)]
        return [emit("fma", x, y, old) if dtype.is_float else x * y + old for x, y, old in terms]

    sums = loop(0, depth, 1, [total.registers[offset] for offset in layout.offsets], step)
    return dict(zip(layout.offsets, sums, strict=True))
