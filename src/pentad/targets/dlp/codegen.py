"""From a kernel to the chip's instructions, and the `Target` that the library sees of a chip."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pentad.errors import KernelError
from pentad.ir import Kernel, Value
from pentad.ir.expand import expand
from pentad.runtime.target import Accelerator, LayerTiling, Target
from pentad.targets.dlp import isa
from pentad.targets.dlp.allocation import allocate_registers
from pentad.targets.dlp.atomics import only_exchanges
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.lowering import Lowering
from pentad.targets.dlp.matrix import MatrixUnit
from pentad.targets.dlp.slots import place_slots
from pentad.targets.lockstep import to_tiles
from pentad.targets.refusals import require_features

_FEATURES = frozenset({"scratchpads", "fma", "convert_float16", "convert_bfloat16", "bounds"})
_LARGEST_TILE = 8192


def dlp_target(chip: Chip, tilings: Mapping[str, LayerTiling] | None = None) -> Target:
    """An elementwise tile of float32 is a thirty-second of NRAM, so that two programs have room for sixteen each."""
    sizes = chip.scratchpads
    tile = min(max(1 << (sizes.nram_bytes // 128 or 1).bit_length() - 1, 32), _LARGEST_TILE)
    side = 1 << (min(tile, max(sizes.wram_bytes // 16, 64)).bit_length() - 1) // 2
    accelerator = Accelerator(chip.cores, sizes.sram_bytes, MatrixUnit(chip.matrix), tuple((tilings or {}).items()))
    return Target(
        triple="dlp",
        processor="",
        flags="",
        instruction_set="DLP",
        features=_FEATURES,
        units=chip.all_cores,
        tile_elements=tile,
        row_elements=tile,
        dot_tile=(side, side, side),
        vector_bytes=64,
        near_bytes=sizes.nram_bytes,
        far_bytes=sizes.wram_bytes,
        accelerator=accelerator,
    )


class Compiled(NamedTuple):
    instructions: list[isa.Instruction]
    tables: list[Any]  # Arrays for DRAM. Their addresses follow the report's, which follows the kernel's arguments.
    spill_bytes: int


def _is_native(op: str, operands: Sequence[Value]) -> bool:
    """The vector unit looks most functions up in tables, and the matrix unit multiplies every type."""
    return op == "dot" or (op != "cast" and op.removeprefix("rough_") in isa.VECTOR and not operands[0].dtype.is_half)


def to_tile_level(kernel: Kernel, target: Target) -> Kernel:
    require_features(kernel, target)
    kernel = expand(kernel, target.features, _is_native)
    return only_exchanges(kernel if kernel.level == "tile" else to_tiles(kernel, target))


def compile_kernel(kernel: Kernel, target: Target) -> Compiled:
    assert target.accelerator
    lowered = Lowering(to_tile_level(kernel, target))
    if (arguments := len(kernel.parameters) + 1 + len(lowered.tables)) > isa.WORDS:
        raise KernelError(f"{kernel.name} has {arguments:,} arguments, and a core has room for {isa.WORDS:,}.")
    capacities = {"nram": target.near_bytes, "wram": target.far_bytes, "sram": target.accelerator.sram_bytes}
    entry, code, spill_bytes = place_slots(kernel.name, lowered.code, capacities)
    tables = [np.array(table["values"], table["dtype"].numpy) for table in lowered.tables]
    return Compiled(allocate_registers(entry, code, arguments), tables, spill_bytes)
