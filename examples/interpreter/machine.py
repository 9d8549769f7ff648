"""Runs one program of a tile kernel. A tile is a NumPy array, and a pointer is an address.

Each instruction is defined in pentad/ir/instructions, in common.py or tile.py.
"""

import ctypes

import numpy as np

from pentad.errors import KernelError
from pentad.ir import Pointer
from pentad.runtime.report import failure_code
from pentad.targets.numerics import FUNCTIONS

COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def wide(tile):
    """NumPy adds down a column one element after another, and in float32 a long sum would drift."""
    return np.float64 if tile.dtype.kind == "f" else tile.dtype


def memory(address, offsets, dtype):
    """An array that covers the elements at those offsets, and their indices in it."""
    first, size = int(offsets.min(initial=0)), dtype.itemsize
    raw = (ctypes.c_char * (size * (int(offsets.max(initial=0)) - first + 1))).from_address(address + first * size)
    return np.frombuffer(raw, np.uint8).view(dtype.numpy), offsets - first


def gather(address, offsets, mask, fill, dtype):
    result = np.full(offsets.shape, fill, dtype.numpy)
    array, indices = memory(address, offsets[mask], dtype)
    result[mask] = array[indices]
    return result


def scatter(address, offsets, mask, values, dtype):
    array, indices = memory(address, offsets[mask], dtype)
    array[indices] = values[mask]


def window(shape, geometry):
    """Each element's offset, and whether it lies inside the array."""
    starts, extents, strides = np.array(geometry, np.int64).reshape(3, -1, *[1] * len(shape))
    places = np.indices(shape) + starts
    return (places * strides).sum(0), ((places >= 0) & (places < extents)).all(0)


class Program:
    def __init__(self, place, grid, report):
        self.place, self.grid, self.report = place, grid, report
        self.values, self.allocations = {}, []

    def run(self, kernel, words):
        """Each word is an address, or the bits of a scalar."""

        def argument(parameter, word):
            is_address = isinstance(parameter.type, Pointer)
            return word if is_address else np.array([word], np.uint64).view(parameter.dtype.numpy)[0]

        self.block(kernel.body, *map(argument, kernel.parameters, words))

    def block(self, block, *arguments):
        """What it yields."""
        self.values.update(zip(block.arguments, arguments, strict=True))
        for step in block.instructions:
            operands = [self.values[x] for x in step.operands]
            if step.op == "yield":
                return operands
            results = self.control(step, *operands) if step.blocks else self.instruction(step, *operands)
            self.values.update(zip(step.results, results if isinstance(results, list) else [results], strict=False))

    def control(self, step, *operands):
        if step.op == "if":
            return self.block(step.blocks[0 if operands[0] else 1])
        if step.op == "for":
            start, stop, stride, *carried = operands
            for index in range(start, stop, stride):
                carried = self.block(step.blocks[0], start.dtype.type(index), *carried)
            return carried
        carried = list(operands)
        while self.block(step.blocks[0], *carried)[0]:
            carried = self.block(step.blocks[1], *carried)
        return carried

    def allocate(self, array):
        self.allocations.append(array)
        return array.ctypes.data

    def instruction(self, step, *operands):
        dtype = step.operands[0].dtype if operands else step.attributes.get("dtype")
        match step.op, *operands:
            # Scalars and tiles
            case ("const",):
                return dtype.numpy.type(step["value"])
            case ("program_id" | "num_programs",):
                return np.int32((self.place if step.op == "program_id" else self.grid)[step["axis"]])
            case ("iota",):
                return np.indices(step["shape"], dtype.numpy)[step["axis"]]
            case "multiple_of", a:
                return a
            case "cast", a:
                return a.astype(step["dtype"].numpy)
            case "bitcast", a:
                return a.view(step["dtype"].numpy)
            case "fma", a, b, c:
                return a * b + c
            case op, *_ if op in FUNCTIONS:
                return FUNCTIONS[op](*operands)
            case "broadcast", a:
                return np.broadcast_to(a, step["shape"])
            case "reshape", a:
                return np.reshape(a, step["shape"])[()]
            case "permute", a:
                return a.transpose(step["order"])
            case "take", a, indices:
                return np.take_along_axis(a, indices, step["axis"])
            case "reduce", a:
                return COMBINE[step["combine"]].reduce(a, step["axis"], wide(a), keepdims=True).astype(a.dtype)
            case "scan", a:
                return COMBINE[step["combine"]].accumulate(a, step["axis"], wide(a)).astype(a.dtype)
            case "dot", a, b, total:
                return total + a @ b
            # Memory
            case ("allocate",):
                return self.allocate(np.empty(step["size"], dtype.numpy))
            case ("constant",):
                return self.allocate(np.array(step["values"], dtype.numpy))
            case "advance", address, offset:
                return address + int(offset) * dtype.itemsize
            case "load", address, mask, fill:
                return list(gather(address, np.arange(step["count"]), np.full(step["count"], mask), fill, dtype))
            case "store", address, mask, *values:
                scatter(address, np.arange(len(values)), np.full(len(values), mask), np.array(values), dtype)
            case "load_tile", address, fill, *geometry:
                return gather(address, *window(step["shape"], geometry), fill, dtype)
            case "store_tile", address, tile, *geometry:
                scatter(address, *window(tile.shape, geometry), tile, dtype)
            case "gather", address, offsets, mask, fill:
                return gather(address, offsets, mask, fill, dtype)
            case "scatter", address, offsets, mask, tile:
                scatter(address, offsets, mask, tile, dtype)
            case "prefetch", _:
                pass
            case "check", condition:
                if not condition.all():
                    self.report.fail(failure_code(step))
            case _:
                raise KernelError(f"The interpreter has no instruction {step.op}.\n  {step.location}")
