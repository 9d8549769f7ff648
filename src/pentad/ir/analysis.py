"""Facts about values that back ends use to pick wide memory accesses and to postpone loads."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pentad.ir.builder import Value
from pentad.ir.program import Instruction

_ANY = 1 << 30  # Zero is a multiple of everything.


def known_factor(value: Value, steps: dict[Value, int] | None = None) -> int:
    """A power of two that divides an integer, every element of a tile, or a pointer's address in elements.

    `steps` gives what is known of the indices of the loops around the value.
    """
    found: dict[Value, int] = dict(steps or {})

    def factor(x: Value) -> int:
        if x not in found:
            found[x] = min(_ANY, derive(x.producer)) if x.producer else 1
        return found[x]

    def derive(instruction: Instruction) -> int:
        operands = instruction.operands
        match instruction.op:
            case "const":
                return math.gcd(int(instruction["value"]), _ANY)
            case "multiple_of":
                return max(math.gcd(instruction["factor"], _ANY), factor(operands[0]))
            case "allocate":
                return instruction["alignment"] // instruction["dtype"].itemsize
            case "add" | "sub" | "min" | "max" | "advance":
                return min(map(factor, operands))
            case "select":
                return min(map(factor, operands[1:]))
            case "mul":
                return factor(operands[0]) * factor(operands[1])
            case "cast" | "broadcast" | "reshape" | "permute" | "neg" if operands[0].dtype.is_integer:
                return factor(operands[0])
        return 1

    return factor(value)


def source_axes(instruction: Instruction) -> list[int | None] | None:
    """For an instruction that only renames a tile's axes: the result's axis that each source axis follows.

    An axis of size 1 follows none. Any other instruction gives None.
    """
    if instruction.op not in ("broadcast", "reshape", "permute"):
        return None
    old, new = instruction.operands[0].shape, instruction.result.shape
    followed: Sequence[int]
    if instruction.op == "broadcast":
        followed = [axis for axis, size in enumerate(old) if size > 1]
    elif instruction.op == "permute":
        followed = [instruction["order"].index(axis) for axis, size in enumerate(old) if size > 1]
    elif [size for size in old if size > 1] == [size for size in new if size > 1]:
        followed = [axis for axis, size in enumerate(new) if size > 1]
    else:
        return None
    remaining = iter(followed)
    return [next(remaining) if size > 1 else None for size in old]


def step_along(value: Value, axis: int | None, depth: int = 12) -> int | None:
    """The constant difference between neighbours along `axis` of a tile, if one is known."""
    producer = value.producer
    if axis is None or value.shape[axis] == 1:
        return 0
    if producer is None or depth == 0:
        return None
    if producer.op == "iota":
        return int(producer["axis"] == axis)
    if (axes := source_axes(producer)) is not None:
        return step_along(producer.operands[0], axes.index(axis) if axis in axes else None, depth - 1)
    if not producer.definition.elementwise:
        return None
    steps = [step_along(operand, axis, depth - 1) for operand in producer.operands]
    known = [step for step in steps if step is not None]
    if len(known) < len(steps):
        return None
    if not any(known):
        return 0
    source = producer.operands[0].dtype
    if producer.op == "cast" and source.kind == value.dtype.kind == "int":
        return known[0] if 4 <= source.itemsize <= value.dtype.itemsize else None  # Narrow types wrap.
    if producer.op in ("add", "sub") and source.is_integer:
        return known[0] + known[1] if producer.op == "add" else known[0] - known[1]
    factors = [operand.constant for operand in producer.operands]
    if producer.op == "mul" and source.is_integer and factors != [None, None]:
        return int(known[0] * (factors[1] or 0) + known[1] * (factors[0] or 0))
    return None


class Window(NamedTuple):
    """The operands of `load_tile` or `store_tile` that say where the tile lies."""

    pointer: Value
    starts: tuple[Value, ...]
    extents: tuple[Value, ...]
    strides: tuple[Value, ...]
    ragged: tuple[bool, ...]

    @staticmethod
    def of(instruction: Instruction) -> "Window":
        pointer, _, *geometry = instruction.operands
        rank = len(geometry) // 3
        starts, extents, strides = (tuple(geometry[i * rank : (i + 1) * rank]) for i in range(3))
        return Window(pointer, starts, extents, strides, instruction["ragged"])

    def map(self, function: Callable[[Value], Value]) -> "Window":
        starts, extents, strides = (tuple(map(function, part)) for part in (self.starts, self.extents, self.strides))
        return Window(function(self.pointer), starts, extents, strides, self.ragged)

    def contiguous_axis(self, shape: Sequence[int]) -> int | None:
        """The last axis of the tile along which its elements are neighbours in memory."""
        axes = [axis for axis, size in enumerate(shape) if size > 1 and self.strides[axis].constant == 1]
        return axes[-1] if axes else None
