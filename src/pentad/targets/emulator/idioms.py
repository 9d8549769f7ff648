"""Accesses that conflict on paper, but that CUDA programs rely on, and that cannot go wrong."""

from pentad.ir import Instruction, Kernel, Value
from pentad.ir.program import root_of


def first_guesses(kernel: Kernel) -> set[Instruction]:
    """The loads whose value a `while` takes as its first guess for a compare-and-swap of the same array."""
    found = set()
    for loop in (each for each in kernel.body.walk() if each.op == "while"):
        swaps = (each for each in loop.inside() if each.attributes.get("combine") == "compare_exchange")
        swapped = {root_of(swap.operands[0]) for swap in swaps}
        for value in loop.operands:
            while value.producer and value.producer.op == "bitcast":
                value = value.producer.operands[0]
            if (load := value.producer) and load.op == "load" and root_of(load.operands[0]) in swapped:
                found.add(load)
    return found


def is_same_everywhere(kernel: Kernel, value: Value, depth: int = 8) -> bool:
    """Whether it follows by a little arithmetic from constants and arguments."""
    if (step := value.producer) is None:
        return any(value is parameter for parameter in kernel.parameters)
    is_arithmetic = step.op == "const" or (depth > 0 and step.definition.elementwise)
    return is_arithmetic and all(is_same_everywhere(kernel, operand, depth - 1) for operand in step.operands)
