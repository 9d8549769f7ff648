"""The two things that every pass needs: copying a kernel with substitutions, and dropping dead code."""

import dataclasses
import os

from pentad.ir.builder import Substitute, Value, add_argument, cursor, emit_all, new_program, open_block
from pentad.ir.program import Block, Kernel
from pentad.ir.verify import verify


def finish(kernel: Kernel) -> Kernel:
    """Ends a pass: drops dead code and, if PENTAD_VERIFY is set, as it is in the tests, verifies."""
    _drop_dead(kernel.body, set())
    if os.environ.get("PENTAD_VERIFY"):
        verify(kernel)
    return kernel


def _drop_dead(block: Block, used: set[Value]) -> None:
    kept = []
    for instruction in reversed(block.instructions):
        if instruction.definition.effect == "acts" or not used.isdisjoint(instruction.results):
            for inner in instruction.blocks:
                _drop_dead(inner, used)
            used.update(instruction.operands)
            kept.append(instruction)
    block.instructions = kept[::-1]


def rewrite(kernel: Kernel, substitute: Substitute) -> Kernel:
    """A copy in which `substitute` is offered every instruction, those that it emits itself included."""
    copies: dict[Value, Value] = {}

    def copy(block: Block) -> None:
        copies.update((argument, add_argument(argument.type)) for argument in block.arguments)
        for instruction in block.instructions:
            blocks = []
            for inner in instruction.blocks:
                with open_block() as copied:
                    copy(inner)
                blocks.append(copied)
            cursor.location = instruction.location
            operands = [copies[operand] for operand in instruction.operands]
            results = emit_all(instruction.op, *operands, blocks=blocks, **instruction.attributes)
            copies.update(zip(instruction.results, results, strict=True))

    with new_program(substitute) as body:
        copy(kernel.body)
    return finish(dataclasses.replace(kernel, body=body))
