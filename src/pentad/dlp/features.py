"""What each feature of a chip buys: the same work with it and without it."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pentad.dlp.files import Program
from pentad.dlp.report import Report
from pentad.dlp.sweep import Runs
from pentad.profiler.units import aligned, scaled
from pentad.runtime.target import LayerTiling
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.chip_file import load_chip

PROGRAMS = Path(__file__).with_name("programs")
_MOST_TILES = 1 << 17  # More would take minutes to simulate.


class Feature(NamedTuple):
    name: str
    without: str  # How it is switched off.
    cycles: tuple[int, int]  # With it and without it, like the next.
    dram_bytes: tuple[int, int]


def _feature(name: str, without: str, on: Report, off: Report) -> Feature:
    return Feature(name, without, (on.cycles, off.cycles), (on.bytes["dram"], off.bytes["dram"]))


def _switches(chip: Chip) -> dict[str, dict[str, Any]]:
    return {
        "Issue queues": {"issue.queue_depth": 0},
        "Fused vector operations": {"vector.fused": 1},
        "Low bit widths": {"matrix.narrowest_bits": chip.matrix.word_bits},
        "Skipping of zeros": {"matrix.skip_window": 1},
        "TLB": {"mmu.tlb_entries": 0},
        "Cache": {"cache.bytes": 0},
        "Multicast": {"bus.multicast": "false"} if chip.cores > 1 else {},
        "More cores": {"clusters": 1, "cores": 1},
    }


def _of_instructions(chip: Chip) -> Iterator[Feature]:
    """On a small product: a real layer would take billions of scalar instructions, and hours to simulate."""
    scalar, vector, matrix = (
        Runs(Program(PROGRAMS / f"{kind}.s", {}), {}).report(chip) for kind in ("scalar", "vector", "matrix")
    )
    yield _feature("Vector instructions", "A product of 32³ in scalar ones", vector, scalar)
    yield _feature("Matrix instructions", "The same", matrix, scalar)


def _untiled(runs: Runs, chip: Chip, whole: Report) -> Iterator[Feature]:
    """Tiles as small as the matrix unit leave nothing in the scratchpads to reuse."""
    sides = [chip.matrix.rows, chip.matrix.columns, chip.matrix.rows]
    while whole.macs > _MOST_TILES * math.prod(sides):
        sides = [2 * side for side in sides]
    if tilings := dict.fromkeys(runs.recording(chip).tiled, LayerTiling(*sides)):  # type: ignore[arg-type]
        how = f"Tiles of {' × '.join(map(str, sides))}"
        yield _feature("Tiling", how, whole, Runs(runs.workload, tilings).report(chip))


def features(runs: Runs, chip: Chip) -> Iterator[Feature]:
    """Those that the chip has."""
    whole = runs.report(chip)
    yield from _of_instructions(chip)
    yield from _untiled(runs, chip, whole)
    for name, settings in _switches(chip).items():
        if (lesser := load_chip(chip, settings)) != chip:
            how = " ".join(f"{key}={value}" for key, value in settings.items())
            yield _feature(name, how, whole, runs.report(lesser))


def as_text(found: Sequence[Feature]) -> str:
    header = ["Feature", "Switched off", "Cycles with", "without", "Gain", "DRAM with", "without"]
    rows = [
        [name, how, f"{on:,}", f"{off:,}", f"{off / max(on, 1):,.2f} ×", *(scaled(each, "B") for each in traffic)]
        for name, how, (on, off), traffic in found
    ]
    return aligned([header, *rows], right=range(2, len(header)))
