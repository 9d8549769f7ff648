"""Runs a program that was written in assembly."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pentad.errors import ArgumentError
from pentad.runtime.report import register_failure
from pentad.targets import get_device
from pentad.targets.dlp.assembly import assemble
from pentad.targets.dlp.device import Processor
from pentad.targets.dlp.isa import Operand
from pentad.targets.dlp.memory import Data
from pentad.targets.dlp.translation import Translation

MOST_INSTRUCTIONS = 5_000_000  # Of one core, so that a loop without an end is an error.


def run_program(text: str, inputs: Mapping[str, Any], name: str = "<assembly>") -> dict[str, Data]:
    """Its arrays afterwards. Those that are not among the `inputs` start as zeros."""
    source, device = assemble(text, name), get_device("dlp")
    assert isinstance(device, Processor)
    if unknown := [each for each in inputs if each not in source.arrays]:
        raise ArgumentError(f"{name} declares no array {unknown[0]!r}. It has: {', '.join(source.arrays) or 'none'}.")
    addresses, arrays = [], {}
    for each, (dtype, shape) in source.arrays.items():
        if (nbytes := math.prod(shape) * dtype.itemsize) > device.memory_bytes:
            raise ArgumentError(f"The array {each!r} of {name} would take {nbytes:,} bytes, more than the host has.")
        address, block = device.dram.reserve(nbytes)
        addresses.append(address)
        arrays[each] = block.view(dtype.numpy).reshape(shape)
        if each in inputs:
            if ((given := np.asarray(inputs[each])).shape, given.dtype) != (shape, dtype.numpy):
                raise ArgumentError(f"{name} declares {each!r} as {dtype} {shape}, not {given.dtype} {given.shape}.")
            arrays[each][...] = given
    for i, instruction in enumerate(source.instructions):
        if instruction.mnemonic == "TRAP":
            code = register_failure(f"{name} ran TRAP {instruction.operands[0].value}.\n  {instruction.location}")
            source.instructions[i] = instruction._replace(operands=(Operand("number", code),))
    with device.queue.lock:
        program, grid = Translation(source.instructions), (source.programs, 1, 1)
        device.launch(name, None, program, grid, addresses, limit=MOST_INSTRUCTIONS)
    return arrays
