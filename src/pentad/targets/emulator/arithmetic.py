"""Instructions whose result follows from their operands alone, after `ir.expand`. An array has an element a thread."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pentad.ir import Instruction
from pentad.targets.numerics import FUNCTIONS


def function_for(instruction: Instruction) -> Callable[..., Any] | None:
    """What computes the result from the operands alone, if anything does."""
    match instruction.op:
        case "const":
            number = instruction["dtype"].numpy.type(instruction["value"])
            return lambda: number
        case "allocate" | "constant" | "report":
            return np.int64  # A pointer is its distance in elements from its root.
        case "cast":
            return operator.methodcaller("astype", instruction["dtype"].numpy)
        case "bitcast":
            return operator.methodcaller("view", instruction["dtype"].numpy)
        case "multiple_of":
            return lambda a: a
        case "advance":
            return lambda pointer, offset: pointer + offset.astype(np.int64)
    return FUNCTIONS.get(instruction.op)
