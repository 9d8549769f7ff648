"""Finds where a block's threads must wait for each other so that a program sees its own stores in order."""

from pentad.ir import Block, Instruction, Kernel, Value

_ACCESSES = ("load", "store", "load_tile", "store_tile", "gather", "scatter", "scatter_atomic")
Access = tuple[Value, bool]  # A parameter or allocation, and whether it was written.


def needing_barriers(kernel: Kernel) -> set[Instruction]:
    """The accesses that may touch what another thread touched since the last barrier, one of them writing."""
    found: set[Instruction] = set()

    def accesses(instruction: Instruction) -> set[Access]:
        if instruction.op not in _ACCESSES:
            return set()
        return {(root, bool(instruction.definition.writes)) for root in kernel.overlapping(instruction.operands[0])}

    def visit(block: Block, pending: set[Access]) -> set[Access]:
        for instruction in block.instructions:
            own = accesses(instruction)
            if any((root, True) in pending or (writes and (root, False) in pending) for root, writes in own):
                found.add(instruction)
                pending = set()
            pending = pending | own
            if instruction.op in ("for", "while"):  # The last round's accesses come before this round's.
                pending = pending.union(*map(accesses, instruction.inside()))
            pending = pending.union(*[visit(inner, pending) for inner in instruction.blocks])
        return pending

    visit(kernel.body, set())
    return found
