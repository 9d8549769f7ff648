"""Instructions that move data. DMA takes those between two memories, and the vector unit those within NRAM."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pentad.ir.types import DType, bool_, unsigned
from pentad.targets.dlp.core import Core
from pentad.targets.dlp.execute.vectors import operand, value_of
from pentad.targets.dlp.isa import DEFINITIONS, Instruction
from pentad.targets.dlp.memory import Data, Fault, Region, dense, window
from pentad.targets.dlp.registers import number_in, register_of
from pentad.targets.dlp.trace import INPUTS, OUTPUTS, VECTOR, WEIGHTS, Footprint, Pass, Transfer

_STREAMED, _SCATTERED = Pass(is_slow=False, can_join=True), Pass(is_slow=True, can_join=False)


def _transfer(
    core: Core,
    position: int,
    instruction: Instruction,
    out: Region | None,
    source: Region | None,
    indices: Sequence[Region] = (),
    offsets: Data | None = None,
) -> None:
    """A register is None. With `offsets`, the elements lie so many bytes from the address of the array."""
    mnemonic, itemsize = instruction.mnemonic, instruction.types[0].itemsize
    to, of = out.space if out else "nram", source.space if source else "nram"
    reads, writes = [*indices, source] if source else indices, [out] if out else ()
    nbytes = max(out.nbytes if out else 0, source.nbytes if source else 0)
    if to == of == "nram":
        detail = _STREAMED if offsets is None else _SCATTERED
        return core.record(position, VECTOR, mnemonic, nbytes, reads, writes, detail, out is None)
    if to == of == "dram":
        raise Fault("DMA cannot copy from DRAM to DRAM. Go through a scratchpad")
    route = "multicast" if mnemonic == "TMULTICAST" else "bus" if {to, of} & {"sram", "dram"} else "core"
    transfer = Transfer(route, None, 0)
    if (far := out if to == "dram" else source if of == "dram" else None) and far.nbytes:
        footprint = Footprint(far.address, itemsize, far.counts, far.strides, offsets)
        transfer = Transfer(route, footprint, far.nbytes // itemsize)
    unit = WEIGHTS if to == "wram" else INPUTS if to == "nram" or of == "dram" else OUTPUTS
    return core.record(position, unit, mnemonic, nbytes, reads, writes, transfer, out is None)


def _spaces(instruction: Instruction) -> list[str]:
    return [kind for kind, _ in instruction.operands]


def load_scalar(core: Core, position: int, instruction: Instruction, address: int) -> int:
    (dtype,) = instruction.types
    source = dense(instruction.operands[1].kind, address, 1, dtype.itemsize)
    _transfer(core, position, instruction, None, source)
    return register_of(core.data(source, dtype)[0])


def store_scalar(core: Core, position: int, instruction: Instruction, address: int, value: int) -> None:
    (dtype,) = instruction.types
    out = dense(instruction.operands[0].kind, address, 1, dtype.itemsize)
    _transfer(core, position, instruction, out, None)
    if core.values:
        element = _bits(core, out, dtype)
        new = number_in(value, unsigned(dtype.itemsize))
        core.machine.changes += bool(out.space != "nram" and element[0] != new)
        element[0] = new


def _bits(core: Core, region: Region, dtype: DType) -> Data:
    """Moving floats as integers keeps every NaN as it is."""
    return core.data(region, unsigned(dtype.itemsize))


def copy(core: Core, position: int, instruction: Instruction, to: int, count: int, of: int) -> None:
    (dtype,) = instruction.types
    out_space, _, source_space = _spaces(instruction)
    out = dense(out_space, to, count, dtype.itemsize)
    source = None if source_space == "register" else dense(source_space, of, count, dtype.itemsize)
    _transfer(core, position, instruction, out, source)
    if core.values:
        _bits(core, out, dtype)[:] = _bits(core, source, dtype) if source else number_in(of, unsigned(dtype.itemsize))


def load_window(core: Core, position: int, instruction: Instruction, to: int, array: int, fill: int) -> None:
    (dtype,) = instruction.types
    axes = core.take_axes()
    operands = instruction.operands
    source, inside = window(operands[1].kind, array, axes, dtype.itemsize)
    shape = [axis[0] for axis in axes]
    out = dense(operands[0].kind, to, math.prod(shape), dtype.itemsize)
    if instruction.mnemonic == "TMULTICAST" and out.space not in ("nram", "wram"):
        raise Fault("a multicast fills each core's NRAM or WRAM")
    _transfer(core, position, instruction, out, source)
    if core.values and out.nbytes:
        tile = _bits(core, out, dtype).reshape(shape)
        elements = _bits(core, source, dtype)
        if inside:
            elements = elements.copy() if source.space == out.space else elements
            tile[...] = number_in(fill, unsigned(dtype.itemsize))
        tile[inside or ...] = elements


def store_window(core: Core, position: int, instruction: Instruction, array: int, of: int) -> None:
    (dtype,) = instruction.types
    axes = core.take_axes()
    operands = instruction.operands
    out, inside = window(operands[0].kind, array, axes, dtype.itemsize)
    shape = [axis[0] for axis in axes]
    source = dense(operands[1].kind, of, math.prod(shape), dtype.itemsize)
    _transfer(core, position, instruction, out, source._replace(nbytes=out.nbytes) if inside else source)
    if core.values and out.nbytes:
        _bits(core, out, dtype)[...] = _bits(core, source, dtype).reshape(shape)[inside or ...]


def copy_to_cluster(
    core: Core, position: int, instruction: Instruction, to: int, count: int, of: int, cluster: int
) -> None:
    if not 0 <= cluster < core.machine.chip.clusters:
        raise Fault(f"it copies to cluster {cluster}, and the chip has {core.machine.chip.clusters}")
    out, source = (dense("sram", address, count, instruction.types[0].itemsize) for address in (to, of))
    core.record(position, OUTPUTS, "CDMA", out.nbytes, [source], (), Transfer("cdma", None, 0))
    if out.nbytes:
        core.check(out, True, cluster)
        if core.values:
            there, here = (core.machine.scratchpad("sram", owner) for owner in (cluster, core.cluster))
            there[out.low : out.high] = here[source.low : source.high]


def _chosen(
    core: Core, instruction: Instruction, array: int, count: int, offsets: int, mask: int
) -> tuple[list[Region], Data, Data, Region]:
    """The regions of the offsets and the mask, the mask, the offsets that it keeps less the least, and their span."""
    dtype, index = instruction.types
    place = DEFINITIONS[instruction.mnemonic].names.index
    space = instruction.operands[place("array")].kind
    given = dense("nram", offsets, count, index.itemsize), operand(instruction, place("mask"), mask, count, bool_)
    regions = [each for each in given if isinstance(each, Region)]
    for region in regions:
        core.check(region._replace(nbytes=0), False, core.cluster)
    keep = np.broadcast_to(value_of(core, given[1], bool_), count)
    picks = value_of(core, given[0], index)[keep].astype(np.int64)
    least, most = (int(picks.min()), int(picks.max())) if picks.size else (0, -1)
    return regions, keep, picks - least, dense(space, array + least * dtype.itemsize, most + 1 - least, dtype.itemsize)


def _each(core: Core, span: Region, picks: Data, itemsize: int, writes: bool) -> Region:
    """The span as the scoreboard takes it. Races are looked for element by element, since it may have gaps."""
    if span.space == "sram":
        for pick in picks.tolist():
            core.check(dense("sram", span.address + pick * itemsize, 1, itemsize), writes, core.cluster)
        return span._replace(nbytes=0)
    return span._replace(nbytes=picks.size * itemsize)


def gather(
    core: Core, position: int, instruction: Instruction, to: int, count: int, array: int, at: int, mask: int, fill: int
) -> None:
    dtype = instruction.types[0]
    indices, keep, picks, span = _chosen(core, instruction, array, count, at, mask)
    out = dense("nram", to, count, dtype.itemsize)
    source = _each(core, span, picks, dtype.itemsize, False)
    _transfer(core, position, instruction, out, source, indices, picks * dtype.itemsize)
    elements = np.full(count, number_in(fill, unsigned(dtype.itemsize)))
    elements[keep] = _bits(core, span, dtype)[picks]
    _bits(core, out, dtype)[:] = elements


def scatter(
    core: Core, position: int, instruction: Instruction, array: int, count: int, at: int, mask: int, of: int
) -> None:
    bits = unsigned(instruction.types[0].itemsize)
    indices, keep, picks, span = _chosen(core, instruction, array, count, at, mask)
    source = operand(instruction, 4, of, count, bits)
    out = _each(core, span, picks, bits.itemsize, True)
    vector = source if isinstance(source, Region) else None
    _transfer(core, position, instruction, out, vector, indices, picks * bits.itemsize)
    core.data(span, bits)[picks] = np.broadcast_to(value_of(core, source, bits), count)[keep]


def swap(core: Core, position: int, instruction: Instruction, address: int, expected: int, new: int) -> int:
    """It is a round trip to the memory. Atomics order each other, so they are no race."""
    bits = unsigned(instruction.types[0].itemsize)
    space = instruction.operands[1].kind
    place = dense(space, address, 1, bits.itemsize)
    if space == "sram":
        core.check(place._replace(nbytes=0), True, core.cluster)
    _transfer(core, position, instruction, None, place._replace(nbytes=0) if space == "sram" else place)
    old = register_of(core.data(place, instruction.types[0])[0])
    element = core.data(place, bits)
    if element[0] == number_in(expected, bits) != number_in(new, bits):
        element[0] = number_in(new, bits)
        core.machine.changes += 1
    return old


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("VLOAD", "VSTORE", "VMOVE", "MLOAD", "MSTORE", "MMOVE"), copy),
    **{"SLOAD": load_scalar, "SSTORE": store_scalar, "GATHER": gather, "SCATTER": scatter, "SWAP": swap},
    **{"TLOAD": load_window, "TMULTICAST": load_window, "TSTORE": store_window, "CDMA": copy_to_cluster},
}
