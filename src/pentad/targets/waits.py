"""Ends with an error a wait that would last for ever, on a device that runs few blocks at a time.

A block that spins until a later one sets a flag keeps that one from starting. Nothing tells this from a slow
neighbour but its length, so each such loop counts its rounds.
"""

from pentad.ir import Block, Instruction, Kernel, Value
from pentad.ir.builder import as_value, const, cursor, emit, emit_all, new_program, open_block, where
from pentad.ir.instructions.thread import MEETINGS
from pentad.ir.passes import finish, rewrite
from pentad.ir.types import Tile, int64, uint64
from pentad.runtime.report import register_failure

_ROUNDS_A_LOOK = 1 << 12
_ENDLESS = (
    "A kernel has waited too long for an atomic to change. This device runs a block to its end before it starts "
    "another, so none can wait for a later one, as in a barrier across the grid. Use two launches."
)
register_failure(_ENDLESS)


def _is_wait(loop: Instruction) -> bool:
    """Whether it polls with an atomic and does no work: it neither stores nor counts."""
    if loop.op != "while":
        return False
    writers = [each for each in loop.inside() if each.definition.writes]
    return bool(writers) and all(
        each.op == "atomic" and (each["combine"] != "add" or each.operands[2].constant == 0) for each in writers
    )


def limit_waits(kernel: Kernel, most_rounds: int) -> Kernel:
    if not any(map(_is_wait, kernel.body.walk())):
        return kernel
    kernel = rewrite(kernel, lambda *_: None)
    with new_program():
        _limit_in(kernel.body, most_rounds)
    return finish(kernel)


def _limit_in(block: Block, most_rounds: int) -> None:
    instructions, block.instructions = block.instructions, []
    with open_block(resume=block):
        for instruction in instructions:
            if _is_wait(instruction):
                _emit_counting(instruction, block, most_rounds)
                continue
            for inner in instruction.blocks:
                _limit_in(inner, most_rounds)
            block.instructions.append(instruction)


def _emit_counting(loop: Instruction, block: Block, most_rounds: int) -> None:
    (test, body), cursor.location = loop.blocks, loop.location
    # After any failure the other blocks give up too, or each would wait in its turn. Not so threads that meet in
    # the loop, which might learn of it in different rounds.
    may_give_up = not any(each.op in MEETINGS for each in loop.inside())
    for own in loop.blocks:
        _limit_in(own, most_rounds)
    with open_block([Tile(int64)], resume=test):
        emit_all("yield", test.instructions.pop().operands[0] & (test.arguments[-1] < most_rounds))
    with open_block([Tile(int64)], resume=body):
        carried, rounds = body.instructions.pop().operands, body.arguments[-1] + 1
        looks = (rounds % _ROUNDS_A_LOOK == 0) & as_value(may_give_up)
        failed = emit("atomic", emit("report"), looks, const(0, uint64), combine="add") != 0
        emit_all("yield", *carried, where(failed, most_rounds + 1, rounds))
    loop.operands += (const(0, int64),)
    loop.results += (Value(Tile(int64), block, loop),)
    block.instructions.append(loop)
    emit_all("check", loop.results[-1] != most_rounds, message=_ENDLESS, error="KernelError")
