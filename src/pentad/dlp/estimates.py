"""A chip's peak rates, and estimates of its energy and area from the figures in its file."""

import math

from pentad.targets.dlp.chip import KIB, Chip
from pentad.targets.dlp.figures import Figures
from pentad.targets.dlp.isa import TYPES
from pentad.targets.dlp.matrix import MatrixUnit

_PICO = 1e-12


def _bits(dtype: str) -> int:
    return 4 if dtype == "int4" else TYPES[dtype].bits


def peak_macs(chip: Chip, dtype: str) -> float:
    """In one cycle, of all the matrix units together, without skipping zeros."""
    return chip.all_cores * MatrixUnit(chip.matrix).peak(_bits(dtype))


def _capacities(chip: Chip) -> dict[str, int]:
    pads = chip.scratchpads
    return {"nram": pads.nram_bytes, "wram": pads.wram_bytes, "sram": pads.sram_bytes, "cache": chip.cache.bytes}


def _picojoules(chip: Chip, operation: str, dtype: str, least_bits: int = 0) -> float:
    """On the power law through the two widths that the chip gives."""
    kind, narrow = ("float", 16) if TYPES[dtype].is_float else ("int", 8)
    low, high = (getattr(chip.energy, f"{operation}_{kind}{bits}") for bits in (narrow, 32))
    return low * (high / low) ** math.log(max(_bits(dtype), least_bits) / narrow, 32 / narrow)


def joules(chip: Chip, figures: Figures) -> dict[str, float]:
    """Of the two units and each memory. It leaves out control, wires and leakage."""
    matrix = sum(
        count * (_picojoules(chip, "multiply", dtype) + _picojoules(chip, "add", dtype, least_bits=32))
        for dtype, count in figures.multiplied.items()
    )
    vector = sum(
        count * (_picojoules(chip, "multiply", dtype) + _picojoules(chip, "add", dtype)) / 2
        for dtype, count in figures.vector_operations.items()
    )
    access = {
        name: chip.energy.on_chip_access * math.sqrt(size / (8 * KIB)) for name, size in _capacities(chip).items()
    }
    access["dram"] = chip.energy.dram_access
    memories = {name: (figures.read[name] + figures.written[name]) / 8 * each for name, each in access.items()}
    return {name: _PICO * amount for name, amount in ({"matrix": matrix, "vector": vector} | memories).items()}


def square_millimetres(chip: Chip) -> dict[str, float]:
    area, matrix, cores = chip.area, chip.matrix, chip.all_cores
    parts = {
        "matrix": cores * matrix.rows * matrix.columns * area.multiplier * (matrix.word_bits / 8) ** 2,
        "vector": cores * chip.vector.bytes_per_cycle * area.vector_byte,
        "control": cores * area.control,
    }
    for (name, size), count in zip(_capacities(chip).items(), (cores, cores, chip.clusters, 1), strict=True):
        parts[name] = count * (size * area.memory_byte + area.memory_ports) if size else 0
    return {name: size / 1e6 for name, size in parts.items()}
