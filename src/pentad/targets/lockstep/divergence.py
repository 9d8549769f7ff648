"""Finds along which axes of its block each value of a thread kernel differs, and what cannot run in lockstep."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pentad.ir import Block, Instruction, Kernel, Value
from pentad.ir.instructions.thread import MEETINGS

Axes = frozenset[int]


def stretches(block: Block) -> Iterator[tuple[list[Instruction], bool]]:
    """A block's instructions in runs, each with whether the threads must take it one after another.

    A loop around an atomic may be waiting for a lock. In lockstep its holder could never leave the loop to release
    it, so from such a loop until the threads next act together, each runs alone.
    """
    alone: list[Instruction] = []
    for instruction in block.instructions:
        inside = [instruction, *instruction.inside()]
        together = instruction.op == "yield" or any(each.op in MEETINGS for each in inside)
        spins = any(each.op == "atomic" for loop in inside if loop.op == "while" for each in loop.inside())
        if not together and (alone or spins):
            alone.append(instruction)
            continue
        if alone:
            yield alone, True
            alone = []
        yield [instruction], False
    if alone:
        yield alone, True


def varying_axes(kernel: Kernel) -> dict[Value, Axes]:
    """Starts from none, and adds axes until the loops' carried values need no more."""
    every = frozenset(axis for axis, size in enumerate(kernel.threads) if size > 1)
    found: defaultdict[Value, Axes] = defaultdict(frozenset)

    def follow(value: Value, sources: Iterable[Value]) -> None:
        found[value] = found[value].union(*(found[source] for source in sources))

    def visit(block: Block) -> None:
        for instructions, alone in stretches(block):
            for instruction in instructions:
                op = instruction.op
                operands = instruction.operands
                results = instruction.results
                if alone or op in ("atomic", "shuffle", "ballot") or instruction.attributes.get("space") == "local":
                    found.update(dict.fromkeys(results, every))
                elif op == "thread_id":
                    found[results[0]] = every & {instruction["axis"]}
                elif op == "bounds":
                    follow(results[0], operands[1:2])
                elif instruction.blocks:
                    control_flow(instruction)
                else:
                    for result in results:
                        follow(result, operands)

    def control_flow(instruction: Instruction) -> None:
        operands = instruction.operands
        results = instruction.results
        blocks = instruction.blocks
        if instruction.op == "for":
            follow(blocks[0].arguments[0], [operands[0], operands[2]])
        for block in blocks:
            visit(block)
        for i, result in enumerate(results):
            if instruction.op == "if":
                follow(result, [operands[0], *(block.yielded[i] for block in blocks)])
                continue
            deciding = operands[:3] if instruction.op == "for" else blocks[0].yielded
            follow(result, [*deciding, operands[i - len(results)], blocks[-1].yielded[i]])
            for block in blocks:
                follow(block.arguments[i - len(results)], [result])

    while True:
        before = dict(found)
        visit(kernel.body)
        if found == before:
            return found
