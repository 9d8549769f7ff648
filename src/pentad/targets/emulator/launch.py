"""Runs one launch: gives each parameter and allocation its memory, and takes the grid a wave at a time."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pentad.errors import KernelError
from pentad.ir import DType, Instruction, Kernel, Tile, Value
from pentad.ir.expand import expand
from pentad.ir.instructions.hopper import WGMMA
from pentad.ir.printing import REPORT_WORDS
from pentad.ir.program import root_of
from pentad.ir.types import Shape
from pentad.runtime.launch import Launch
from pentad.runtime.report import Report, register
from pentad.runtime.target import Target
from pentad.runtime.view import View, dense_strides
from pentad.targets.emulator.counters import counting
from pentad.targets.emulator.decode import decode, polls
from pentad.targets.emulator.hopper import PIECE, check_stores_finished
from pentad.targets.emulator.idioms import first_guesses
from pentad.targets.emulator.matrix import check_sums_in_flight
from pentad.targets.emulator.memory import LONGEST_ACCESS, Memory, padded
from pentad.targets.emulator.scheduler import run_wave
from pentad.targets.emulator.shadow import Shadow
from pentad.targets.emulator.wave import Run, Unit, Wave
from pentad.targets.refusals import require_features
from pentad.targets.simt import lay_out_shared, to_threads

# A wave is wide enough to hide NumPy's cost for each call, and its registers still fit in a cache.
_WAVE_THREADS, _WAVE_BYTES = 1 << 14, 1 << 22
# Blocks that may wait for each other run as many at a time as on an H100.
_MULTIPROCESSORS, _RESIDENT_THREADS, _RESIDENT_BLOCKS = 132, 2048, 32
_MOST_THREADS = (1 << 32) // (len(Unit) + 1)
_IN_BACKGROUND = ("copy_async", "tma_load", "tma_load_pixels", "tma_store", *WGMMA)


class Program:
    """A kernel, lowered as for a GPU and decoded."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        register(kernel)
        self.by_tiles, kernel = kernel.level == "tile", expand(kernel, target.features)
        self.kernel = kernel = to_threads(kernel, target) if self.by_tiles else kernel
        self._instructions = instructions = list(kernel.body.walk())
        require_features(kernel, target)
        check_sums_in_flight(kernel)
        self.code, self._guesses = decode(kernel), first_guesses(kernel)
        self._cell_bytes: dict[Value, int] = {}
        self._in_background: set[Value] = set()
        for instruction in instructions:
            for pointer, nbytes in _access_sizes(instruction):
                root = root_of(pointer)
                self._cell_bytes[root] = min(nbytes, self._cell_bytes.get(root, PIECE))
                if instruction.op in _IN_BACKGROUND:
                    self._in_background.add(root)
        self._allocations = [each for each in instructions if each.op == "allocate"]
        self._names = {each.result: kernel.describe(each.result) for each in self._allocations}
        self._shapes = {each.result: self._shape(each) for each in self._allocations}
        self._addresses, shared_bytes = lay_out_shared(kernel, target, self.by_tiles)
        self._loops = [each for each in instructions if each.op == "while"]
        threads = math.prod(kernel.threads)
        local_bytes = sum(
            each["size"] * each["dtype"].itemsize for each in self._allocations if each["space"] == "local"
        )
        blocks = min(_WAVE_THREADS // threads, _WAVE_BYTES // (shared_bytes + threads * local_bytes + 1))
        if any(map(polls, self._loops)):
            fitting = min(_RESIDENT_THREADS // threads, _RESIDENT_BLOCKS, target.near_bytes // max(shared_bytes, 1))
            blocks = _MULTIPROCESSORS * fitting
        self._wave_blocks = max(1, blocks // kernel.cluster) * kernel.cluster

    def _shape(self, allocation: Instruction) -> Shape:
        """The IR keeps an array's shape only in the checks of its indices."""
        for each in self._instructions:
            if each.op == "bounds" and root_of(each.operands[0]) is allocation.result:
                shape = tuple(int(size.constant or 0) for size in each.operands[1 + len(each.operands) // 2 :])
                if math.prod(shape) == allocation["size"]:
                    return shape
        return (allocation["size"],)

    def run(self, launch: Launch, words: Sequence[int], report: Report) -> None:
        """`words` has an address, or a scalar's bits, for each parameter."""
        kernel = self.kernel
        run = Run(kernel, launch.grid, self.by_tiles, report, list(counting.get()), self._guesses)
        if run.agents > _MOST_THREADS:
            raise KernelError(f"The emulator runs at most {_MOST_THREADS:,} threads a launch, not {run.agents:,}.")
        if launch.grid[0] % kernel.cluster:
            raise KernelError(f"A grid of {launch.grid[0]} blocks cannot be cut into clusters of {kernel.cluster}.")
        lasting = self._arguments(launch, words) | self._fixed(report)
        values = [_value(parameter, word) for parameter, word in zip(kernel.parameters, words, strict=True)]
        for first in range(0, launch.programs, self._wave_blocks):
            wave = Wave(run, range(first, min(first + self._wave_blocks, launch.programs)), bool(self._loops))
            wave.memories = lasting | {each.result: self._allocate(each, wave) for each in self._allocations}
            with np.errstate(all="ignore"):
                run_wave(wave, self.code, values)
            check_stores_finished(wave)
            for memory in lasting.values() if wave.blocks.stop < launch.programs else ():
                if memory.shadow:
                    memory.shadow.settle(wave.knowledge)

    def _arguments(self, launch: Launch, words: Sequence[int]) -> dict[Value, Memory]:
        memories, written = {}, set()
        for i, (parameter, view) in enumerate(zip(self.kernel.parameters, launch.arguments, strict=True)):
            if isinstance(view, View):
                memory = _at_address(self.kernel.describe(parameter), words[i], view.dtype, view.shape, view.strides)
                memories[parameter] = memory
                memory.cell_bytes = self._cell_bytes.get(parameter, PIECE)
                if i in self.kernel.written:
                    written.add(memory)
        # Arguments whose bytes overlap share a shadow, if any of them is written.
        groups: list[list[Memory]] = []
        for memory in sorted((m for m in memories.values() if m.valid), key=lambda m: _bytes(m).start):
            if not groups or _bytes(memory).start >= max(_bytes(other).stop for other in groups[-1]):
                groups.append([])
            groups[-1].append(memory)
        for group in groups:
            if not written.isdisjoint(group):
                cell_bytes = min(m.cell_bytes for m in group)
                start = min(m.data.ctypes.data for m in group)
                shadow = Shadow((max(_bytes(m).stop for m in group) - start) // cell_bytes + 1, by_block=False)
                for memory in group:
                    memory.shadow, memory.cell_bytes = shadow, cell_bytes
                    memory.first_cell = (memory.data.ctypes.data - start) // cell_bytes
        return memories

    def _fixed(self, report: Report) -> dict[Value, Memory]:
        memories = {}
        for each in self._instructions:
            if each.op == "report":
                memories[each.result] = _at_address(
                    "the report", report.address, each.result.dtype, (REPORT_WORDS,), (1,)
                )
                memories[each.result].space = "host"
            elif each.op == "constant":
                size, name = len(each["values"]), self.kernel.describe(each.result)
                data = np.resize(np.array(each["values"], each["dtype"].numpy), padded(size))
                memories[each.result] = Memory(name, "constant", each["dtype"], data, range(size), (size,), (1,))
        return memories

    def _allocate(self, allocation: Instruction, wave: Wave) -> Memory:
        root = allocation.result
        dtype = allocation["dtype"]
        space = allocation["space"]
        size = allocation["size"]
        data = np.zeros(padded(size) * (len(wave.blocks) if space == "shared" else wave.size), dtype.numpy)
        shape, cell_bytes = self._shapes[root], self._cell_bytes.get(root, PIECE)
        memory = Memory(self._names[root], space, dtype, data, range(size), shape, dense_strides(shape))
        memory.pitch = padded(size)
        memory.address = self._addresses.get(allocation, 0)
        memory.cell_bytes = cell_bytes
        memory.shadow = Shadow(data.nbytes // cell_bytes, by_block=root not in self._in_background)
        return memory


def _access_sizes(instruction: Instruction) -> list[tuple[Value, int]]:
    """The pointers through which an instruction reaches memory, and how many bytes at a time."""
    operands = instruction.operands
    match instruction.op:
        case "load" | "atomic" | "mbarrier_init":
            return [(operands[0], instruction.attributes.get("count", 1) * operands[0].dtype.itemsize)]
        case "store":
            return [(operands[0], len(operands[2:]) * operands[0].dtype.itemsize)]
        case "copy_async":
            return [(pointer, instruction["count"] * pointer.dtype.itemsize) for pointer in operands[:2]]
        case "tma_load" | "tma_load_pixels" | "tma_store":
            return [(operands[0], operands[0].dtype.itemsize), (operands[1], PIECE)]
        case "wgmma":
            return [(pointer, PIECE) for pointer in operands[:2]]
        case "wgmma_registers":
            return [(operands[0], PIECE)]
    return []


def _value(parameter: Value, word: int) -> Any:
    if not isinstance(parameter.type, Tile):
        return np.int64(0)
    return np.frombuffer(word.to_bytes(8, "little"), parameter.dtype.numpy)[0]


def _at_address(name: str, address: int, dtype: DType, shape: Shape, strides: Shape) -> Memory:
    """The array over the host's bytes is rounded out to whole vectors. Only `valid` is ever touched."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    valid = range(sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + 1) if all(shape) else range(0)
    origin = (address // dtype.itemsize + valid.start) % LONGEST_ACCESS - valid.start
    room = ctypes.c_char * (padded(origin + valid.stop) * dtype.itemsize)
    data = np.frombuffer(memoryview(room.from_address(address - origin * dtype.itemsize)), dtype.numpy)
    return Memory(name, "global", dtype, data, valid, shape, strides, origin, address=address)


def _bytes(memory: Memory) -> range:
    itemsize = memory.dtype.itemsize
    return range(memory.address + memory.valid.start * itemsize, memory.address + memory.valid.stop * itemsize)
