"""Clusters, mbarriers and the copy engine. A box moves at once, but in the name of an agent of its own.

Threads come after that agent only through the right wait, so touching a box too early is a race.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from pentad.ir import Instruction, TensorMap
from pentad.ir.instructions.hopper import WARPGROUP
from pentad.ir.types import Shape
from pentad.targets.emulator.accesses import memory_of
from pentad.targets.emulator.memory import Access, Memory
from pentad.targets.emulator.ordering import AGENT, Array, Clock, join, runs
from pentad.targets.emulator.wave import GATES, Strand, Unit, Wave, action, at, error, gate

PIECE = 16  # Bytes that a swizzle keeps together.
_BOX_ALIGNMENT = 128
_REGISTERS = 1 << 16  # Of a multiprocessor.


def swizzled(memory: Memory, offsets: Array, period: int) -> Array:
    addresses = memory.address + offsets * memory.dtype.itemsize
    return ((addresses ^ (addresses >> 3 & max(period - PIECE, 0))) - memory.address) // memory.dtype.itemsize


class Groups:
    """When each group of a unit's work was committed, by the first of the `size` threads that wait for it."""

    def __init__(self, wave: Wave, unit: Unit, size: int) -> None:
        self._unit, self._size = unit, size
        self._times: defaultdict[int, list[int]] = defaultdict(list)
        self.started: dict[int, tuple[int, Instruction]] = {}  # The latest work that has not been waited for.

    def commit(self, wave: Wave, leaders: Array) -> None:
        for leader in leaders.tolist():
            if self._size > 1 or leader in self.started:  # Empty groups count only after some work.
                self._times[leader].append(wave.time)

    def wait(self, wave: Wave, leaders: Array, pending: int) -> None:
        for leader in leaders.tolist():
            if len(times := self._times.get(leader, [])) > pending:
                done, self._times[leader] = times[-pending - 1], times[len(times) - pending :]
                threads = np.arange(leader, leader + self._size)
                wave.knowledge.learn(threads, Clock(wave.agents_of(threads[:1], self._unit), [done]))
                if leader in self.started and self.started[leader][0] <= done:
                    del self.started[leader]


@dataclass
class _Barrier:
    name: str
    arrivals: int
    stamp: int  # Of its initialisation.
    agent: int  # In whose name the boxes that it counts are written.
    arrived: int = 0
    expected_bytes: int = 0
    phase: int = 0
    gathered: Clock | None = None  # What the arrivals so far knew.
    released: Clock | None = None  # The same when the last phase ended.

    def add(self, wave: Wave, arrivals: int, expected_bytes: int, news: Clock | None) -> None:
        self.arrived += arrivals
        self.expected_bytes += expected_bytes
        self.gathered = join(self.gathered, news)
        if self.arrived == self.arrivals and not self.expected_bytes:
            self.released = Clock([self.agent], [wave.time], [self.gathered])
            self.arrived, self.phase = 0, self.phase + 1
            wave.changes += 1


class _State:
    def __init__(self, wave: Wave) -> None:
        self.barriers: dict[tuple[int, Memory, int], _Barrier] = {}
        self.cluster_times = np.zeros(len(wave.blocks), np.int64)
        self.fence_times = np.zeros(wave.size, np.int64)
        self.stores = Groups(wave, Unit.STORE_READING, 1)
        self.registers = np.full(wave.size, min(_REGISTERS // wave.width, 256) // 8 * 8)
        self.spare_registers = np.zeros(len(wave.blocks), np.int64)


def _barrier(
    wave: Wave, instruction: Instruction, operand: int, thread: int, offset: int, rank: Any = None
) -> _Barrier:
    """The barrier in the thread's own block, or in the block of its cluster that has this rank."""
    state = wave.part(_State)
    memory = memory_of(wave, instruction, operand)
    cluster = wave.run.kernel.cluster
    block = thread // wave.width
    if rank is not None:
        block += rank - block % cluster
        if not (0 <= rank < cluster and wave.running[block * wave.width : (block + 1) * wave.width].any()):
            fate = "has finished" if 0 <= rank < cluster else "does not exist"
            raise error(f"{wave.name(thread)} reaches block {rank} of its cluster, which {fate}.", instruction)
    if (barrier := state.barriers.get((block, memory, offset))) is None:
        problem = f"{wave.name(thread)} uses the mbarrier {memory.element(offset)}, which nothing has initialised."
        raise error(problem, instruction)
    time = barrier.stamp >> 32
    is_recent = time > state.cluster_times[block] and (rank is not None or time > wave.knowledge.block[thread])
    if is_recent and wave.knowledge.unordered(np.array([barrier.stamp]), np.array([thread])).size:
        problem = f"{wave.name(thread)} uses it while {wave.run.name(barrier.stamp & AGENT)} initialises it"
        advice = f"Put {'pl.sync_threads()' if rank is None else 'sync_cluster()'} between them."
        raise error(f"data race on {barrier.name}: {problem}.", instruction, wave.run.events[time], advice=advice)
    return barrier


def _each(threads: Array, *registers: Any) -> Any:
    return zip(threads.tolist(), *(at(register, threads).tolist() for register in registers), strict=True)


@action("cluster_rank")
def cluster_rank(wave: Wave, strand: Strand, instruction: Instruction) -> list[Any]:
    return [(wave.block_of % wave.run.kernel.cluster).astype(np.int32)]


@action("sync_cluster")
def sync_cluster(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    wave.part(_State).cluster_times[wave.block_of[strand.threads]] = wave.time


@gate("claim_registers")
def enough_registers(wave: Wave, strand: Strand, instruction: Instruction) -> Array:
    """Takes the registers as well, since the next warpgroup's turn depends on it."""
    state, passing = wave.part(_State), np.zeros(wave.size, bool)
    for first in strand.where(GATES["release_registers"](wave, strand, instruction))[::WARPGROUP]:
        if (wanted := instruction["count"] - state.registers[first]) <= state.spare_registers[wave.block_of[first]]:
            state.spare_registers[wave.block_of[first]] -= wanted
            passing[first : first + WARPGROUP] = True
    return passing


@action("release_registers claim_registers")
def reallocate_registers(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    state, firsts = wave.part(_State), strand.threads[::WARPGROUP]
    if instruction.op == "release_registers":
        np.add.at(state.spare_registers, wave.block_of[firsts], state.registers[firsts] - instruction["count"])
        wave.changes += 1
    state.registers[strand.threads] = instruction["count"]


@action("mbarrier_init")
def mbarrier_init(wave: Wave, strand: Strand, instruction: Instruction, pointer: Any) -> None:
    barriers = wave.part(_State).barriers
    memory = memory_of(wave, instruction)
    threads = strand.threads
    memory.write(wave, Access(instruction, threads, at(pointer, threads)), np.zeros((len(threads), 1), np.uint64))
    for thread, offset in _each(threads, pointer):
        stamp = wave.time << 32 | int(wave.agents[thread])
        agent = Unit.LOAD * wave.run.agents + len(wave.run.events)
        barrier = _Barrier(memory.element(offset), instruction["arrivals"], stamp, agent)
        barriers[thread // wave.width, memory, offset] = barrier
        wave.tick(instruction)  # The time also serves to number the barrier's agent.


@action("mbarrier_arrive mbarrier_arrive_at")
def mbarrier_arrive(wave: Wave, strand: Strand, instruction: Instruction, *operands: Any) -> None:
    for thread, *place in _each(strand.threads, *operands):
        barrier = _barrier(wave, instruction, 0, thread, *place)
        if barrier.arrived == barrier.arrivals:
            problem = f"{wave.name(thread)} arrives at {barrier.name}, whose phase has had all its arrivals"
            raise error(f"{problem} and still expects {barrier.expected_bytes:,} bytes.", instruction)
        barrier.add(wave, 1, instruction.attributes.get("expect", 0), wave.knowledge.publish(thread, wave.time))


def _waits(wave: Wave, strand: Strand, instruction: Instruction, pointer: Any, parity: Any) -> Any:
    """The threads that wait alike, their barrier and their parity."""
    threads = strand.threads
    offsets, parities = at(pointer, threads), at(parity, threads)
    for run in runs(wave.block_of[threads], offsets, parities):
        barrier = _barrier(wave, instruction, 0, int(threads[run.stop - 1]), int(offsets[run.start]))
        yield threads[run], barrier, parities[run.start]


@gate("mbarrier_wait")
def phase_ended(wave: Wave, strand: Strand, instruction: Instruction, *operands: Any) -> Array:
    passing = np.zeros(wave.size, bool)
    for threads, barrier, parity in _waits(wave, strand, instruction, *operands):
        passing[threads] = (barrier.phase ^ parity) & 1
    return passing


@action("mbarrier_wait")
def mbarrier_wait(wave: Wave, strand: Strand, instruction: Instruction, *operands: Any) -> None:
    for threads, barrier, _ in _waits(wave, strand, instruction, *operands):
        wave.knowledge.learn(threads, barrier.released)


@action("fence_async")
def fence_async(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    wave.part(_State).fence_times[strand.threads] = wave.time


def read_in_background(wave: Wave, memory: Memory, access: Access) -> Array:
    """Reads shared memory. A thread's store shows only after a `fence_async`, of its own or of the reader's."""
    values, fence_times = memory.read(wave, access), wave.part(_State).fence_times
    assert memory.shadow
    touch = memory.touch(wave, access)
    stamps = memory.shadow.writer[touch.cells]
    plain = np.flatnonzero(stamps & AGENT < wave.run.agents)
    writers, times = (stamps[plain] & AGENT) - wave.agents[0], stamps[plain] >> 32
    if (unseen := times > np.maximum(fence_times[writers], fence_times[touch.threads[plain]])).any():
        writer = writers[np.argmax(unseen)]
        store = wave.run.events[times[np.argmax(unseen)]]
        problem = f"{access.instruction.op} may not see what {wave.name(writer)} has written to {memory.name}."
        raise error(problem, access.instruction, store, advice="Put fence_async() after the store.")
    return values


@cache
def _box_coordinates(box: Shape) -> Array:
    return np.indices(box).reshape(len(box), -1)


def _pixels(tensor: TensorMap, shape: Shape, numbers: list[int]) -> Array:
    """The indices of a box of `tma_load_pixels`."""
    image, *start, channel = numbers[: len(shape)]
    offsets = np.c_[numbers[len(shape) :]]
    lowest, highest, steps = np.array(tensor.sweep).T
    counts = (np.array(shape[1:-1]) - 1 + highest - lowest) // steps + 1
    rows, channels = _box_coordinates(tensor.box)
    images, within = np.divmod(np.ravel_multi_index((start - lowest) // steps, counts) + rows, counts.prod())
    places = np.array(np.unravel_index(within, counts)) * np.c_[steps] + np.c_[lowest] + offsets
    return np.vstack([image + images, places, channel + channels])


def _box(
    wave: Wave, instruction: Instruction, thread: int, start: int, corner: list[int]
) -> tuple[Access, Access, Any]:
    """A box in its array, the same in shared memory, and which of its elements lie inside the array."""
    array = memory_of(wave, instruction)
    shared = memory_of(wave, instruction, 1)
    tensor = instruction.operands[0].type
    assert isinstance(tensor, TensorMap)
    if (shared.address + start * tensor.dtype.itemsize) % _BOX_ALIGNMENT:
        problem = f"the box at {shared.element(start)} does not start at a multiple of {_BOX_ALIGNMENT} bytes"
        raise error(f"misaligned access: {problem}.", instruction)
    index = _pixels(tensor, array.shape, corner) if tensor.sweep else _box_coordinates(tensor.box) + np.c_[corner]
    inside: Any = ((index >= 0) & (index < np.array(array.shape)[:, None])).all(axis=0)
    offsets = (np.array(array.strides)[:, None] * index).sum(axis=0)[inside]
    step = PIECE // tensor.dtype.itemsize
    pieces = swizzled(shared, start + np.arange(0, len(inside), step), tensor.swizzle)
    in_array = Access(instruction, np.full(len(offsets), thread), offsets)
    return in_array, Access(instruction, np.full(len(pieces), thread), pieces, step), inside


def _by(access: Access, agent: int) -> Access:
    return replace(access, agents=np.full(len(access.threads), agent))


@action("tma_load tma_load_pixels")
def tma_load(wave: Wave, strand: Strand, instruction: Instruction, tensor: Any, *operands: Any) -> None:
    array = memory_of(wave, instruction)
    shared = memory_of(wave, instruction, 1)
    multicast = instruction.attributes.get("multicast", 0)
    for thread, start, place, *corner in _each(strand.threads, *operands):
        source, target, inside = _box(wave, instruction, thread, start, corner)
        ranks: list[Any] = [rank for rank in range(multicast.bit_length()) if multicast >> rank & 1]
        barriers = {rank: _barrier(wave, instruction, 2, thread, place, rank) for rank in ranks or [None]}
        values, own = np.zeros(len(inside), array.dtype.numpy), thread // wave.width
        values[inside] = array.read(wave, _by(source, next(iter(barriers.values())).agent))[:, 0]
        for rank, barrier in barriers.items():
            block = own if rank is None else own - own % wave.run.kernel.cluster + rank
            access = replace(_by(target, barrier.agent), blocks=np.full(len(target.threads), block))
            shared.write(wave, access, values.reshape(-1, target.count))
            barrier.add(wave, 0, -values.nbytes, None)


@action("tma_store")
def tma_store(wave: Wave, strand: Strand, instruction: Instruction, tensor: Any, *operands: Any) -> None:
    for thread, start, *corner in _each(strand.threads, *operands):
        target, source, inside = _box(wave, instruction, thread, start, corner)
        reader, writer = (wave.agents_of(thread, unit) for unit in (Unit.STORE_READING, Unit.STORE_WRITING))
        # The part of the box outside the array is dropped, so it need not have been written.
        needed = inside.reshape(-1, source.count).any(axis=1)
        source = replace(source, threads=source.threads[needed], offsets=source.offsets[needed])
        values = read_in_background(wave, memory_of(wave, instruction, 1), _by(source, int(reader)))
        kept = values[inside.reshape(-1, source.count)[needed]]
        memory_of(wave, instruction).write(wave, _by(target, int(writer)), kept[:, None])
        wave.part(_State).stores.started[thread] = wave.time, instruction


@action("tma_commit")
def tma_commit(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    wave.part(_State).stores.commit(wave, strand.threads)


@action("tma_wait")
def tma_wait(wave: Wave, strand: Strand, instruction: Instruction) -> None:
    wave.part(_State).stores.wait(wave, strand.threads, instruction["pending"])


def check_stores_finished(wave: Wave) -> None:
    for thread, (_, store) in wave.part(_State).stores.started.items():
        problem = f"{wave.name(thread)} finishes while its tma_store may still be reading shared memory."
        raise error(problem, store, advice="End with tma_commit() and tma_wait(0).")
