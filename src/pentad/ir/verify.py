"""Checks that a kernel is well formed: types, levels, scopes and the shape of its control flow."""

import inspect
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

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
    if not _fits(kernel.threads, tuple[int, int, int]) or min(kernel.threads) < 1:
        raise IRError(f"{kernel.name}: `threads` must be three positive integers.")
    if not _fits(kernel.cluster, int) or kernel.cluster < 1:
        raise IRError(f"{kernel.name}: `cluster` must be a positive integer.")
    if not _fits(kernel.stages, int) or kernel.stages < 0:
        raise IRError(f"{kernel.name}: `stages` must be an integer from 0.")
    pairs = _fits(kernel.overlaps, tuple[tuple[int, int], ...])
    if not pairs or any(not 0 <= i < len(kernel.parameters) for pair in kernel.overlaps for i in pair):
        raise IRError(f"{kernel.name}: `overlaps` must be pairs of the parameters' positions.")
    if not _fits(kernel.names, tuple[str, ...]) or len(kernel.names) not in (0, len(kernel.parameters)):
        raise IRError(f"{kernel.name}: `names` must have a name for each parameter.")
    _verify_block(kernel, kernel.body, set())
    defined = list(kernel.parameters)
    for instruction in kernel.body.walk():
        defined += [*instruction.results, *(value for block in instruction.blocks for value in block.arguments)]
    if len(set(defined)) < len(defined):
        raise IRError(f"{kernel.name}: a value is defined a second time.")


def _fits(value: Any, annotation: Any) -> bool:
    if get_origin(annotation) is not tuple:
        return isinstance(value, int | float if annotation is float else annotation)
    if not isinstance(value, tuple):
        return False
    items = get_args(annotation)
    items = items[:1] * len(value) if items[-1] is Ellipsis else items
    return len(value) == len(items) and all(map(_fits, value, items))


@cache
def _attribute_types(op: str) -> dict[str, Any]:
    """An instruction's attributes are the keyword-only parameters of its rule."""
    rule = DEFINITIONS[op].rule
    parameters = inspect.signature(rule).parameters
    return {
        name: hint
        for name, hint in get_type_hints(rule).items()
        if name in parameters and parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
    }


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
    wanted = _attribute_types(op)
    if instruction.attributes.keys() != wanted.keys():
        raise IRError(f"{op} takes the attributes ({', '.join(wanted)}), not ({', '.join(instruction.attributes)}).")
    for name, value in instruction.attributes.items():
        if not _fits(value, wanted[name]):
            raise IRError(f"the attribute {name} of {op} cannot be {value!r}.")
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
