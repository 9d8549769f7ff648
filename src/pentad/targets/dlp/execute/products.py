"""Instructions of the matrix unit. Sums have at least 32 bits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pentad.ir.types import accumulator, int8
from pentad.targets.dlp.core import Core
from pentad.targets.dlp.isa import Instruction, int4
from pentad.targets.dlp.matrix import product
from pentad.targets.dlp.memory import Data, Fault, Region, dense, window
from pentad.targets.dlp.registers import number_in
from pentad.targets.dlp.trace import MATRIX


def _multiply(
    core: Core, position: int, instruction: Instruction, to: int, a: Region, b: Region, sizes: tuple[int, ...], add: int
) -> None:
    if min(sizes) < 0:
        raise Fault(f"one of its sizes is {min(sizes)}")
    m, n, k = sizes
    (dtype,) = instruction.types
    unit = core.machine.matrix
    figures = core.figures
    stored, bits, depth = (int8, 4, 2 * k) if dtype is int4 else (dtype, dtype.bits, k)
    out = dense("nram", to, m * n, accumulator(stored).itemsize)
    cycles, multiplied = unit.cycles(m, n, depth, bits), m * n * depth
    if core.values and out.nbytes:
        for region in (a, b, out):
            if region.nbytes:
                core.check(region._replace(nbytes=0), region is out, core.cluster)
        left = core.data(a, stored).reshape(m, k)
        right = core.data(b, stored).reshape(k, n)
        if dtype is int4:
            left = _halves(left, 1).reshape(m, depth)
            right = _halves(right, 0).reshape(depth, n)
        if unit.shape.skip_window > 1 and k:
            cycles, multiplied = unit.without_zeros(left, right, bits)
        sums = product(left, right, stored, None if dtype is int4 else core.machine.table).reshape(-1)
        total = core.data(out, accumulator(stored))
        total[:] = total + sums if add else sums
    of_a, of_b, of_sums = unit.reads(m, n, depth, bits)
    reads = [a._replace(nbytes=a.nbytes * of_a), b._replace(nbytes=b.nbytes * of_b)]
    reads.append(out._replace(nbytes=out.nbytes * max(of_sums - (not add), 0)))
    core.record(
        position, MATRIX, instruction.mnemonic, cycles, reads, [out._replace(nbytes=out.nbytes * max(of_sums, 1))]
    )
    figures.macs[dtype.name] += m * n * depth
    figures.multiplied[dtype.name] += multiplied


def _halves(x: Data, axis: int) -> Data:
    """The two signed numbers of each byte, the low one first, along a new axis after `axis`."""
    return np.stack([x << 4 >> 4, x >> 4], axis + 1)


def matrices(core: Core, position: int, instruction: Instruction, to: int, a: int, b: int, *numbers: int) -> None:
    m, n, k, add = numbers
    itemsize = instruction.types[0].itemsize
    factors = dense("nram", a, m * k, itemsize), dense("wram", b, k * n, itemsize)
    _multiply(core, position, instruction, to, *factors, (m, n, k), add)


def convolution(core: Core, position: int, instruction: Instruction, to: int, a: int, b: int, *numbers: int) -> None:
    """Windows overlap in NRAM, so the unit walks them in place, and nothing is unfolded."""
    n, row_axes, add = numbers
    itemsize = instruction.types[0].itemsize
    axes = core.take_axes()
    patches, inside = window("nram", a, axes, itemsize)
    if inside or not 0 <= row_axes <= len(axes):
        raise Fault("its window leaves the extents" if inside else f"its window has no {row_axes} axes for the rows")
    m = math.prod(patches.counts[:row_axes])
    k = math.prod(patches.counts[row_axes:])
    _multiply(core, position, instruction, to, patches, dense("wram", b, k * n, itemsize), (m, n, k), add)


def with_vector(core: Core, position: int, instruction: Instruction, to: int, n: int, b: int, a: int, k: int) -> None:
    itemsize = instruction.types[0].itemsize
    weights = dense("wram", b, k * n, itemsize)
    if instruction.mnemonic == "MMV":
        weights = weights._replace(counts=(k, n), strides=(itemsize, k * itemsize))
    _multiply(core, position, instruction, to, dense("nram", a, k, itemsize), weights, (1, n, k), 0)


def _into_weights(
    core: Core, position: int, instruction: Instruction, to: int, count: int, reads: list[Region]
) -> Region:
    """Each multiplier takes one element."""
    (dtype,), unit = instruction.types, core.machine.matrix
    out = dense("wram", to, count, dtype.itemsize)
    rows, columns, depth = unit.block(dtype.bits)
    cycles = unit.cycles(-(-count // (columns * depth)), columns, depth, dtype.bits) // rows
    core.record(position, MATRIX, instruction.mnemonic, cycles, reads, [out])
    core.figures.vector_operations[dtype.name] += count
    return out


def elementwise(core: Core, position: int, instruction: Instruction, to: int, count: int, a: int, b: int) -> None:
    (dtype,) = instruction.types
    scales = instruction.mnemonic == "MMS"
    reads = [dense("wram", address, count, dtype.itemsize) for address in ([a] if scales else [a, b])]
    out = _into_weights(core, position, instruction, to, count, reads)
    if core.values:
        x = core.data(reads[0], dtype)
        y = number_in(b, dtype) if scales else core.data(reads[1], dtype)
        core.data(out, dtype)[:] = x * y if scales else x + y if instruction.mnemonic == "MAM" else x - y


def outer(
    core: Core, position: int, instruction: Instruction, to: int, a: int, rows: int, b: int, columns: int
) -> None:
    (dtype,) = instruction.types
    reads = [dense("nram", a, rows, dtype.itemsize), dense("nram", b, columns, dtype.itemsize)]
    out = _into_weights(core, position, instruction, to, rows * columns, reads)
    if core.values:
        core.data(out, dtype)[:] = np.outer(*(core.data(region, dtype) for region in reads)).reshape(-1)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"MMM": matrices, "CONV": convolution, "MMV": with_vector, "VMM": with_vector, "OP": outer},
    **dict.fromkeys(("MMS", "MAM", "MSM"), elementwise),
}
