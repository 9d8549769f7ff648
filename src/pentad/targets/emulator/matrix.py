"""The Tensor Cores, and the loads and stores that deal matrices out to a warp's lanes.

An instruction's products and their sum are taken in float64, and then cut towards zero to float32. The hardware
truncates too, which is what makes long sums drift, but it also drops low bits of the terms.
"""

from functools import cache
from typing import Any

import numpy as np

from pentad.ir import Instruction, Kernel, Value
from pentad.ir.instructions.hopper import WGMMA, WGMMA_DEPTH, WGMMA_SWIZZLE
from pentad.ir.instructions.matrix import MMA_COLUMNS, MMA_ROWS, mma_counts
from pentad.ir.instructions.thread import WARP
from pentad.targets.emulator.accesses import memory_of
from pentad.targets.emulator.hopper import PIECE, Groups, read_in_background, swizzled
from pentad.targets.emulator.memory import Access
from pentad.targets.emulator.ordering import Array
from pentad.targets.emulator.wave import Strand, Unit, Wave, action, at, error

_GROUP, _IN_GROUP = np.divmod(np.arange(WARP), 4)  # Of each lane. Four lanes share a row.
_TF32 = np.uint32(0xFFFFE000)
_LINE = WGMMA_SWIZZLE // 2  # Elements of a row of a factor in shared memory.


@cache
def _places(operand: str, count: int, in_word: int) -> tuple[Array, Array]:
    """The row and the column of each of a lane's elements, by element and lane."""
    number = np.arange(count)[:, None]
    word, along = number // in_word, number % in_word + in_word * _IN_GROUP
    if operand == "a":
        return _GROUP + 8 * (word % 2), along + 4 * in_word * (word // 2)
    if operand == "b":
        return along + 4 * in_word * word, _GROUP + 0 * word
    return _GROUP + 8 * (number // 2 % 2), 8 * (number // 4) + 2 * _IN_GROUP + number % 2


def _gather(stacked: Array, operand: str, shape: tuple[int, int]) -> Array:
    """Each warp's matrix, from a row of `stacked` for each of a lane's elements."""
    rows, columns = _places(operand, len(stacked), max(1, 4 // stacked.itemsize))
    matrices = np.empty((stacked.shape[1] // WARP, *shape))
    matrices[:, rows, columns] = stacked.reshape(len(stacked), -1, WARP).swapaxes(0, 1)
    return matrices


def _add_products(wave: Wave, threads: Array, products: Array, sums: Any, dtype: Any) -> Array:
    """The registers of sums + products, for a matrix of products in each warp."""
    rows, columns = _places("sums", products[0].size // WARP, 1)
    exact = products[:, rows, columns].swapaxes(0, 1).reshape(len(rows), -1)
    if sums:
        exact += wave.stack(sums, threads)
    if dtype != np.float32:
        return wave.spread(threads, exact.astype(np.int64).astype(dtype), 0)
    rounded = exact.astype(np.float32)
    rounded.view(np.int32)[...] -= (abs(rounded) > abs(exact)) & np.isfinite(rounded)
    return wave.spread(threads, rounded, 0)


def _as_multiplied(factors: Array) -> Array:
    return (factors.view(np.uint32) & _TF32).view(np.float32) if factors.dtype == np.float32 else factors


@action("mma")
def mma(wave: Wave, strand: Strand, instruction: Instruction, *elements: Any) -> Array:
    threads, depth = strand.threads, instruction["depth"]
    left, right, count = mma_counts(depth)
    factors = _as_multiplied(wave.stack(elements[: left + right], threads))
    products = _gather(factors[:left], "a", (MMA_ROWS, depth)) @ _gather(factors[left:], "b", (depth, MMA_COLUMNS))
    return _add_products(wave, threads, products, elements[-count:], elements[-1].dtype)


@action("load_matrices")
def load_matrices(wave: Wave, strand: Strand, instruction: Instruction, row: Any) -> Array:
    memory, count = memory_of(wave, instruction), instruction["count"]
    givers = strand.where(wave.thread_of % WARP < 8 * count)
    rows = memory.read(wave, Access(instruction, givers, at(row, givers), PIECE // memory.dtype.itemsize))
    matrices = rows.reshape(-1, count, 8, rows.shape[1])
    words = (matrices.swapaxes(2, 3) if instruction["transposed"] else matrices).reshape(len(matrices), count, WARP, -1)
    return wave.spread(strand.threads, words.transpose(1, 3, 0, 2).reshape(-1, len(strand.threads)), 0)


@action("store_matrices")
def store_matrices(wave: Wave, strand: Strand, instruction: Instruction, row: Any, *values: Any) -> None:
    threads = strand.threads
    rows = wave.stack(values, threads).reshape(4, 2, -1, WARP).transpose(2, 0, 3, 1).reshape(-1, 8)
    memory_of(wave, instruction).write(wave, Access(instruction, threads, at(row, threads), 8), rows)


def _factor(
    wave: Wave, instruction: Instruction, which: int, k_major: bool, leaders: Array, pointer: Any, rows: Array
) -> Array:
    """For each warp, the `rows` that it needs of the factor that is operand `which`."""
    memory = memory_of(wave, instruction, which)
    step = PIECE // memory.dtype.itemsize
    if k_major:
        offsets = step * (WGMMA_SWIZZLE // PIECE * rows[:, :, None] + np.arange(2))
    else:
        firsts = rows[:, None, ::step]
        offsets = _LINE * np.arange(WGMMA_DEPTH)[:, None] + firsts % _LINE + instruction["panel"] * (firsts // _LINE)
    offsets = swizzled(memory, (offsets + at(pointer, leaders)[:, None, None]).ravel(), WGMMA_SWIZZLE)
    threads = leaders.repeat(len(offsets) // len(leaders))
    access = Access(instruction, threads, offsets, step, wave.agents_of(threads, Unit.TENSOR_CORE))
    values = _as_multiplied(read_in_background(wave, memory, access)).astype(np.float64)
    if k_major:
        return values.reshape(len(leaders), -1, 2 * step)
    return values.reshape(len(leaders), WGMMA_DEPTH, -1).swapaxes(1, 2)


def _leaders(wave: Wave, strand: Strand, instruction: Instruction) -> Array:
    leaders = strand.threads[::WARP]
    if (unfenced := leaders[~wave.part(_fenced)[leaders]]).size:
        raise error(f"{wave.name(unfenced[0])} starts a wgmma with no wgmma_fence before it.", instruction)
    return leaders


@action("wgmma")
def wgmma(wave: Wave, strand: Strand, instruction: Instruction, a: Any, b: Any, *sums: Any) -> Array:
    """The product is taken at once. Its reads are another agent's, which the warp comes after only by waiting."""
    leaders, k_major = _leaders(wave, strand, instruction), instruction["k_major"]
    own_rows = (wave.thread_of[leaders] // WARP % 4 * MMA_ROWS)[:, None] + np.arange(MMA_ROWS)
    left = _factor(wave, instruction, 0, k_major[0], leaders, a, own_rows)
    right = _factor(wave, instruction, 1, k_major[1], leaders, b, np.arange(instruction["columns"])[None])
    return _add_products(wave, strand.threads, left @ right.swapaxes(1, 2), sums, instruction.results[0].dtype.numpy)


@action("wgmma_registers")
def wgmma_registers(wave: Wave, strand: Strand, instruction: Instruction, b: Any, *a_then_sums: Any) -> Array:
    leaders = _leaders(wave, strand, instruction)
    columns = np.arange(instruction["columns"])[None]
    left = _gather(wave.stack(a_then_sums[:8], strand.threads), "a", (MMA_ROWS, WGMMA_DEPTH))
    right = _factor(wave, instruction, 0, instruction["k_major"], leaders, b, columns)
    return _add_products(wave, strand.threads, left @ right.swapaxes(1, 2), a_then_sums[8:], np.float32)


def _fenced(wave: Wave) -> Array:
    return np.zeros(wave.size, bool)


def _products(wave: Wave) -> Groups:
    return Groups(wave, Unit.TENSOR_CORE, WARP)


@action("wgmma_fence")
def wgmma_fence(wave: Wave, strand: Strand, instruction: Instruction, *a: Any) -> Any:
    wave.part(_fenced)[strand.threads] = True
    return a


@action("wgmma_commit")
def wgmma_commit(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    wave.part(_products).commit(wave, strand.threads[::WARP])


@action("wgmma_wait")
def wgmma_wait(wave: Wave, strand: Strand, instruction: Instruction, *sums: Any) -> Any:
    wave.part(_products).wait(wave, strand.threads[::WARP], instruction["pending"])
    return sums


def check_sums_in_flight(kernel: Kernel) -> None:
    """Until `wgmma_wait` has returned them, only `wgmma` may take the results of a `wgmma`."""
    instructions = list(kernel.body.walk())
    flying: dict[Value, Instruction] = {v: each for each in instructions if each.op in WGMMA for v in each.results}
    flows = []  # Control flow passes values on.
    for each in instructions:
        if each.blocks:
            bodies = each.blocks[1:] if each.op == "while" else each.blocks
            sources = [block.yielded for block in bodies]
            if each.op != "if":
                sources.append(each.operands)
            targets = [each.results, *(block.arguments for block in each.blocks)]
            flows += [pair for s in sources for t in targets for pair in zip(s[::-1], t[::-1], strict=False)]
    while found := {target: flying[source] for source, target in flows if source in flying and target not in flying}:
        flying |= found
    for each in instructions:
        if each.op not in (*WGMMA, "wgmma_wait", "yield", "for", "while"):
            for value in flying.keys() & each.operands:
                problem = "the sums of a wgmma are used while it may still be running."
                raise error(problem, each, flying[value], advice="Use the sums that wgmma_wait returns.")
