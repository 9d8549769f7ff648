"""The interpreter as a device. Its memory is the host's, and its queue is the calling thread."""

import itertools

import numpy as np

from pentad.errors import DeviceError
from pentad.ir.expand import expand
from pentad.runtime import host
from pentad.runtime.device import Device, Plan
from pentad.runtime.memory import Pool
from pentad.runtime.target import Target
from pentad.targets.lockstep import to_tiles

from .machine import Program

# With neither "threads" nor "vectors" among its features, the library gives it the portable kernels.
TARGET = Target(
    triple="interpreter",
    processor="numpy",
    flags="",
    instruction_set="tiles in NumPy",
    features=frozenset({"bounds"}),
    units=1,
    tile_elements=1 << 14,  # Large tiles, since each instruction costs a call of Python.
    row_elements=1 << 14,
    dot_tile=(128, 128, 128),
    vector_bytes=64,
)


def count():
    return 1


def open_device(index):
    if index:
        raise DeviceError(f"There is no interpreter:{index}. There is one interpreter.")
    return Interpreter()


def lowered(kernel):
    """Math functions, 16-bit floats and `print` become plain arithmetic, and a block of threads becomes a tile."""
    kernel = expand(kernel, TARGET.features)
    return kernel if kernel.level == "tile" else to_tiles(kernel, TARGET)


class Interpreter(Device):
    is_simulated = True

    def __init__(self):
        super().__init__()
        self.name, self.description, self.target = "interpreter", "An example of a back end", TARGET
        self.memory_bytes, self.shares_host_memory, self.dlpack = host.memory_bytes(), True, (1, 0)
        self.pool = Pool(self.name, host.reserve, idle_limit=1 << 26)
        self.queue = host.HostQueue(self.pool)

    def _compile(self, kernel):
        return b""  # A compiler would return machine code here, which the runtime keeps on disk.

    def _load(self, kernel, code):
        return lowered(kernel)

    def _plan(self, schedule, functions):
        return Launches(functions)


class Launches(Plan):
    def __init__(self, kernels):
        self._kernels = kernels

    def enqueue(self, queue, bindings):
        given = self.schedule.arguments(queue.arena(self.schedule.arena_bytes), bindings)
        for launch, kernel, words in zip(self.schedule.launches, self._kernels, given, strict=True):
            with np.errstate(all="ignore"):  # Integers wrap, and floats overflow, without a word.
                for place in itertools.product(*map(range, launch.grid)):
                    Program(place, launch.grid, queue.report).run(kernel, words)
            queue.report.deliver()
