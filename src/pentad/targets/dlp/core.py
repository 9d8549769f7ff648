"""One core during a launch: the memories that it sees, and the events that it has given to its units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pentad.ir.lazy import lazy
from pentad.ir.program import Location
from pentad.ir.types import DType
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.figures import Figures
from pentad.targets.dlp.isa import PLACES, WORDS
from pentad.targets.dlp.matrix import MatrixUnit
from pentad.targets.dlp.memory import Data, Dram, Fault, Region
from pentad.targets.dlp.multiplier_table import load_table
from pentad.targets.dlp.races import Races
from pentad.targets.dlp.scoreboard import Scoreboard, WriteBuffer
from pentad.targets.dlp.trace import Event, NeedsValues

_MOST_AXES = 32


class Machine:
    """A chip with its memories. Without `values` it follows addresses and control, and touches no data."""

    def __init__(self, chip: Chip, dram: Dram, values: bool) -> None:
        self.chip = chip
        self.dram = dram
        self.values = values
        self.matrix = MatrixUnit(chip.matrix)
        self.table = load_table(chip.matrix.multiplier_table) if chip.matrix.multiplier_table else None
        sizes = chip.scratchpads
        self.capacities = {"nram": sizes.nram_bytes, "wram": sizes.wram_bytes, "sram": sizes.sram_bytes}
        self.changes = 0  # By atomics, and by scalar stores outside NRAM. They may end a core's wait in a loop.
        self._scratchpads: dict[tuple[str, int], Data] = {}

    def scratchpad(self, space: str, owner: int) -> Data:
        """Of a core, or for SRAM of a cluster."""
        if (space, owner) not in self._scratchpads:
            self._scratchpads[space, owner] = np.zeros(self.capacities[space], np.uint8)
        return self._scratchpads[space, owner]


class Core:
    def __init__(self, machine: Machine, number: int, figures: Figures, races: Races) -> None:
        self.machine = machine
        self.number = number
        self.figures = figures
        self.races = races
        self.values, self._capacities = machine.values, machine.capacities
        self.cluster = number // machine.chip.cores
        self.words, self.places = [0] * WORDS, [0] * len(PLACES)
        self.axes: list[tuple[int, int, int, int]] = []  # Of the next window.
        self.events: list[Event] = []
        self.issued = 0
        self.running: Any = None  # The generator of its current program, and the instruction of each of its lines.
        self.lines: Sequence[Any] = ()
        self._boards = {space: Scoreboard() for space in self._capacities} | {"dram": WriteBuffer()}

    @lazy
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.number)

    @property
    def location(self) -> Location | None:
        """The line of the source that it is at."""
        return self.lines[self.running.gi_frame.f_lineno].location

    def take_axes(self) -> list[tuple[int, int, int, int]]:
        axes, self.axes = self.axes, []
        if not 0 < len(axes) <= _MOST_AXES:
            raise Fault(f"a window has 1 to {_MOST_AXES} axes, and {len(axes)} AXIS instructions came before it")
        return axes

    def record(
        self,
        position: int,
        unit: int,
        mnemonic: str,
        work: int,
        reads: Sequence[Region],
        writes: Sequence[Region],
        detail: Any = None,
        blocks: bool = False,
    ) -> None:
        """Checks an instruction's addresses, and notes it as an event."""
        event, after, boards = len(self.events), list[int](), self._boards
        for region in reads:
            if region.nbytes:
                self.check(region, False, self.cluster)
                boards[region.space].read(region.low, region.high, unit, event, after)
        for region in writes:
            if region.nbytes:
                self.check(region, True, self.cluster)
                boards[region.space].write(region.low, region.high, event, after)
        self.events.append((position, unit, mnemonic, work, after, blocks, detail))

    def check(self, region: Region, writes: bool, cluster: int) -> None:
        space, low, high, nbytes, _, _, _ = region
        if space == "dram":
            self.machine.dram.find(low, high)
            return
        if low < 0 or high > self._capacities[space]:
            raise Fault(
                f"it {'writes' if writes else 'reads'} the bytes from {low:,} up to {high:,} of {space.upper()}, "
                f"which overruns its {self._capacities[space]:,} (`scratchpads.{space}_bytes`)"
            )
        (self.figures.written if writes else self.figures.read)[space] += nbytes
        if space == "sram" and nbytes:
            self.races.access(self.number, cluster, region, writes, self.location)

    def data(self, region: Region, dtype: DType) -> Data:
        """The elements of a region that has been checked."""
        if not self.values:
            raise NeedsValues("What the program does next depends on its data.")
        if not region.nbytes:
            return np.empty(region.counts, dtype.numpy)
        if region.space == "dram":
            memory, base = self.machine.dram.find(region.low, region.high)
        else:
            owner = self.cluster if region.space == "sram" else self.number
            memory, base = self.machine.scratchpad(region.space, owner), 0
        return np.ndarray(region.counts, dtype.numpy, memory, region.address - base, region.strides)
