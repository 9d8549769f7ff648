"""A thread's place, its loads, stores, atomics and asynchronous copies, and its checks."""

import math
from typing import Any

import numpy as np

from pentad.ir import Instruction
from pentad.ir.program import root_of
from pentad.runtime.report import failure_code
from pentad.targets.emulator.memory import Access, Memory
from pentad.targets.emulator.ordering import Array, Fences, runs
from pentad.targets.emulator.wave import Strand, Unit, Wave, action, at, error

_COMBINE: dict[str, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}
_COMBINE |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def memory_of(wave: Wave, instruction: Instruction, operand: int = 0) -> Memory:
    return wave.memories[root_of(instruction.operands[operand])]


def _coordinate(numbers: Array, sizes: tuple[int, int, int], axis: int) -> list[Any]:
    if sizes[axis] == 1:
        return [np.int32(0)]
    return [(numbers // math.prod(sizes[:axis]) % sizes[axis]).astype(np.int32)]


@action("thread_id")
def thread_id(wave: Wave, strand: Strand, instruction: Instruction) -> list[Any]:
    return _coordinate(wave.thread_of, wave.run.kernel.threads, instruction["axis"])


@action("program_id")
def program_id(wave: Wave, strand: Strand, instruction: Instruction) -> list[Any]:
    return _coordinate(wave.block_of + wave.blocks.start, wave.run.grid, instruction["axis"])


@action("num_programs")
def num_programs(wave: Wave, strand: Strand, instruction: Instruction) -> list[Any]:
    return [np.int32(wave.run.grid[instruction["axis"]])]


@action("prefetch tma_prefetch_map")
def hint(*_: Any) -> None:
    pass


@action("load")
def load(wave: Wave, strand: Strand, instruction: Instruction, pointer: Any, mask: Any, fill: Any) -> Any:
    if not (threads := strand.where(mask)).size:
        return [fill] * instruction["count"]
    access = Access(instruction, threads, at(pointer, threads), instruction["count"])
    return wave.spread(threads, memory_of(wave, instruction).read(wave, access).T, fill)


@action("store")
def store(wave: Wave, strand: Strand, instruction: Instruction, pointer: Any, mask: Any, *values: Any) -> None:
    if (threads := strand.where(mask)).size:
        access = Access(instruction, threads, at(pointer, threads), len(values))
        memory_of(wave, instruction).write(wave, access, wave.stack(values, threads).T)


def fences_of(wave: Wave) -> Fences:
    return Fences(wave.knowledge)


@action("fence")
def fence(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    wave.part(fences_of).fence(strand.threads, wave.tick(instruction))


@action("atomic")
def atomic(wave: Wave, strand: Strand, instruction: Instruction, pointer: Any, mask: Any, *values: Any) -> Any:
    """Threads that reach one element act in the order of their numbers."""
    threads, memory = strand.where(mask), memory_of(wave, instruction)
    index = memory.update(wave, Access(instruction, threads, at(pointer, threads)))
    order = np.argsort(index, kind="stable")
    places = index[order]
    operands = wave.stack(values, threads)[:, order]
    combine = instruction["combine"]
    before, old = memory.data[places], np.empty(len(places), memory.data.dtype)
    crowded = np.isin(places, places[1:][places[1:] == places[:-1]])
    old[order] = before
    memory.data[places[~crowded]] = _combine(combine, before[~crowded], *operands[:, ~crowded])
    crowd = np.flatnonzero(crowded)
    for run in runs(places[crowd]):
        turns = crowd[run]
        history = _history(combine, before[turns[:1]], *operands[:, turns])
        old[order[turns]], memory.data[places[turns[0]]] = history[:-1], history[-1]
    if memory.data[places].tobytes() != before.tobytes():
        wave.changes += 1
    if memory.shadow:
        wrote = _same_bits(old, at(values[0], threads)) if combine == "compare_exchange" else np.ones(len(old), bool)
        addresses = memory.data.ctypes.data + index * memory.dtype.itemsize
        wave.part(fences_of).atomics(wave.run.carried, threads, addresses, wrote)
    return wave.spread(threads, old[None], 0)


def _same_bits(a: Array, b: Array) -> Array:
    return a.view(f"u{a.itemsize}") == b.view(f"u{b.itemsize}")


def _combine(combine: str, old: Array, *values: Array) -> Array:
    if combine == "compare_exchange":
        return np.where(_same_bits(old, values[0]), values[1], old)
    return values[0] if combine == "exchange" else _COMBINE[combine](old, values[0])


def _history(combine: str, first: Array, *values: Array) -> Array:
    """What one element holds at first, and after each of a series of atomics."""
    history = np.concatenate([first, values[-1]])
    if combine == "compare_exchange":
        bits = history.view(f"u{history.itemsize}")
        held = bits.tolist()
        for i, expected in enumerate(values[0].view(bits.dtype).tolist()):
            held[i + 1] = held[i + 1] if held[i] == expected else held[i]
        bits[:] = held
    return _COMBINE[combine].accumulate(history, dtype=history.dtype) if combine in _COMBINE else history


@action("bounds")
def bounds(wave: Wave, strand: Strand, instruction: Instruction, pointer: Any, mask: Any, *numbers: Any) -> list[Any]:
    indices, sizes = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    for index, size in zip(indices, sizes, strict=True):
        if (threads := strand.where(mask & ((index < 0) | (index >= size)))).size:
            place, shape = ([int(at(x, threads[:1])[0]) for x in part] for part in (indices, sizes))
            problem = f"{wave.name(threads[0])} uses index {place} of {memory_of(wave, instruction).name}"
            raise error(f"out of bounds: {problem}, whose shape is {tuple(shape)}.", instruction)
    return [mask]


@action("check")
def check(wave: Wave, strand: Strand, instruction: Instruction, condition: Any) -> None:
    """A tile kernel goes on, as on other devices. What follows in a thread kernel may rely on the check."""
    if strand.where(~condition).size:
        wave.run.report.fail(failure_code(instruction))
        if not wave.run.by_tiles:
            wave.run.report.deliver()


class _Copies:
    """The copies in flight, each with the number of the group that it has in each of its threads."""

    def __init__(self, wave: Wave) -> None:
        self.committed = np.zeros(wave.size, np.int64)
        self.flying: list[tuple[Memory, Access, Array]] = []


@action("copy_async")
def copy_async(wave: Wave, strand: Strand, instruction: Instruction, target: Any, source: Any, mask: Any) -> None:
    """The data moves at once, but in the name of an agent that nobody comes after."""
    threads = strand.threads
    reading = strand.where(mask)
    count = instruction["count"]
    memory, copies = memory_of(wave, instruction), wave.part(_Copies)
    values = np.zeros((len(threads), count), memory.dtype.numpy)
    fetch = Access(instruction, reading, at(source, reading), count)
    values[at(mask, threads)] = memory_of(wave, instruction, 1).read(wave, fetch)
    access = Access(instruction, threads, at(target, threads), count, wave.agents_of(threads, Unit.COPY))
    memory.write(wave, access, values)
    copies.flying.append((memory, access, copies.committed[threads]))


@action("copy_commit")
def copy_commit(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    wave.part(_Copies).committed[strand.threads] += 1


@action("copy_wait")
def copy_wait(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    copies = wave.part(_Copies)
    flying, copies.flying = copies.flying, []
    for memory, access, groups in flying:
        threads = access.threads
        landed = strand.mask[threads] & (groups < copies.committed[threads] - instruction["pending"])
        done, left = (
            Access(access.instruction, threads[m], access.offsets[m], access.count) for m in (landed, ~landed)
        )
        if done.threads.size and memory.shadow:
            wave.tick(access.instruction)
            memory.shadow.enter(wave.knowledge, memory.touch(wave, done), "writes")
        if left.threads.size:
            copies.flying.append((memory, left, groups[~landed]))
