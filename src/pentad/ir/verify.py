"""Checks that a kernel is well formed: types, levels, scopes and the shape of its control flow."""

from pentad.errors import IRError
from pentad.ir.builder import Value, result_types
from pentad.ir.instructions import DEFINITIONS
from pentad.ir.program import Block, Instruction, Kernel
from pentad.ir.types import Pointer, Tile, Type, bool_


def verify(kernel: Kernel) -> None:
    """Raises `IRError`, naming the first instruction at fault."""
    for parameter in kernel.parameters:
        if parameter.shape or (isinstance(parameter.type, Pointer) and parameter.type.space != "global"):
            raise IRError(f"{kernel.name}: a parameter cannot have the type {parameter.type}.")
    if any(not 0 <= i < len(kernel.parameters) for pair in kernel.overlaps for i in pair):
        raise IRError(f"{kernel.name}: `overlaps` names a parameter that does not exist.")
    _verify_block(kernel, kernel.body, set())


def _verify_block(kernel: Kernel, block: Block, outer: set[Value]) -> None:
    visible = outer | set(block.arguments)
    for instruction in block.instructions:
        try:
            ends_block = block is not kernel.body and instruction is block.instructions[-1]
            _verify_instruction(kernel, instruction, visible, ends_block)
        except IRError as error:
            where = f"\n  {instruction.location}" if instruction.location else ""
            raise IRError(f"{kernel.name}: {error}{where}") from None
        for inner in instruction.blocks:
            _verify_block(kernel, inner, visible)
        visible.update(instruction.results)


def _verify_instruction(kernel: Kernel, instruction: Instruction, visible: set[Value], last: bool) -> None:
    op = instruction.op
    if op not in DEFINITIONS:
        raise IRError(f"there is no instruction {op}.")
    if instruction.definition.level not in ("both", kernel.level):
        raise IRError(f"{op} is not an instruction of the {kernel.level} level.")
    if not visible.issuperset(instruction.operands):
        raise IRError(f"{op} uses a value that is not defined before it, in its block or one around it.")
    if visible.intersection(instruction.results):
        raise IRError(f"{op} defines a value a second time.")
    if op == "yield" and not last:
        raise IRError("yield can only end a nested block.")
    results = [result.type for result in instruction.results]
    signatures = _block_signatures(instruction, results)
    if len(instruction.blocks) != len(signatures):
        raise IRError(f"{op} takes {len(signatures)} blocks.")
    for block, (takes, yields) in zip(instruction.blocks, signatures, strict=True):
        if not block.instructions or block.instructions[-1].op != "yield":
            raise IRError(f"a block of {op} does not end in yield.")
        if [v.type for v in block.arguments] != takes or [v.type for v in block.yielded] != yields:
            raise IRError(f"a block of {op} must take ({_listed(takes)}) and yield ({_listed(yields)}).")
    expected = list(result_types(op, instruction.operands, instruction.attributes, instruction.blocks))
    if results != expected:
        raise IRError(f"{op} gives ({_listed(expected)}), not ({_listed(results)}).")


def _block_signatures(instruction: Instruction, results: list[Type]) -> list[tuple[list[Type], list[Type]]]:
    """What each of an instruction's blocks takes and yields."""
    match instruction.op:
        case "for":
            return [([start.type for start in instruction.operands[:1]] + results, results)]
        case "while":
            return [(results, [Tile(bool_)]), (results, results)]
        case "if":
            return [([], results), ([], results)]
    return []


def _listed(types: list[Type]) -> str:
    return ", ".join(map(str, types))
