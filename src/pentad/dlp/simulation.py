"""`simulate`: chooses the chip for a block of Python, and keeps what it did there."""

import contextlib
import difflib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from pentad.dlp import timeline
from pentad.dlp.recording import Recording, parts_of
from pentad.dlp.report import Report, summarize
from pentad.errors import ArgumentError
from pentad.library.scratchpads.products import multiply_tiles
from pentad.profiler.units import place
from pentad.runtime.target import LayerTiling
from pentad.targets import get_device
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.chip_file import load_chip
from pentad.targets.dlp.device import Processor
from pentad.targets.dlp.trace import Trace

Tilings = Mapping[str, LayerTiling]


def processor() -> Processor:
    device = get_device("dlp")
    assert isinstance(device, Processor)
    return device


def tiling_of(name: str, given: Any) -> LayerTiling:
    """From (rows, columns, depth) and perhaps an order."""
    tiling = LayerTiling(*given) if isinstance(given, Sequence) and len(given) in (3, 4) else LayerTiling(0, 0, 0)
    if not all(type(size) is int and size > 0 for size in tiling[:3]) or sorted(str(tiling.order)) != sorted("mnk"):
        raise ArgumentError(
            f"The tile of {name!r} must be its rows, columns and depth, each from 1, and perhaps the order of its "
            f"loops from the outermost, such as 'nmk'. It is {given!r}."
        )
    return tiling


def require_layers(tilings: Tilings, names: Collection[str]) -> None:
    """`names` are those of the layers that can be tiled."""
    for name in tilings:
        if name not in names:
            hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, names, 1, 0))
            raise ArgumentError(
                f"A tile is given for {name!r}, which is no layer that the matrix unit runs in tiles.{hint}"
            )


def tiled_layers(traces: Sequence[Trace]) -> set[str]:
    """An eager op is not among them: its one plan serves every line that calls it."""
    origins = (trace.origin for trace in traces if trace.name == multiply_tiles.function.__name__)
    return {place(*origin.location) for origin in origins if origin and origin.location}


class Simulation:
    """What `simulate` returns. Printing it prints its report."""

    def __init__(self, chip: Chip, tilings: Tilings) -> None:
        self._chip, self._tilings = chip, tilings
        self._blocks: list[list[Trace]] = []
        self._running: contextlib.ExitStack | None = None
        self._timed: tuple[int, Report] | None = None

    def __enter__(self) -> Self:
        if self._running:
            raise ArgumentError("This simulation is already running. Make another with pentad.dlp.simulate().")
        stack = contextlib.ExitStack()
        self._blocks.append(stack.enter_context(processor().running(self._chip, tilings=self._tilings)))
        self._running = stack
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._running
        stack, self._running = self._running, None
        stack.close()
        if kind is None:
            require_layers(self._tilings, tiled_layers(self._recording().traces))

    def _recording(self) -> Recording:
        traces = [trace for block in self._blocks for trace in block]
        return Recording(traces, parts_of(traces))

    @property
    def cycles(self) -> int:
        """Of all the kernels so far. Copies to and from the host take none."""
        return self.report().cycles

    def report(self) -> Report:
        """Cycles, traffic and energy, in all and for each of its `layers`."""
        launches = sum(map(len, self._blocks))
        if not (self._timed and self._timed[0] == launches):
            self._timed = launches, summarize(self._chip, self._recording())
        return self._timed[1]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a timeline of every instruction that a unit ran, for Perfetto."""
        timeline.save(self._chip, self._recording(), path)

    def __str__(self) -> str:
        return str(self.report())


def simulate(
    chip: str | os.PathLike[str] = "dlp",
    *,
    settings: Mapping[str, Any] | None = None,
    tiles: Mapping[str, Sequence[Any]] | None = None,
) -> Simulation:
    """`with simulate(chip) as run:` makes the device "dlp" that chip, a preset or a TOML file, and counts its work.

    `settings` changes keys of the chip. `tiles` fixes (rows, columns, depth, order) for layers, by name.
    """
    for name, given in (("settings", settings), ("tiles", tiles)):
        if not isinstance(given, Mapping | None):
            raise ArgumentError(f"`{name}` takes a dictionary, not {type(given).__name__}.")
    return Simulation(load_chip(chip, settings), {name: tiling_of(name, tile) for name, tile in (tiles or {}).items()})
