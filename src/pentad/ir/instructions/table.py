"""The table of instructions, and the checks that their type rules share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from pentad.errors import IRError
from pentad.ir.types import Pointer, Tile, Type, bool_


@dataclass(frozen=True)
class Definition:
    """What is known of an instruction without looking at a back end.

    `rule` takes the operands' types and the attributes, and returns the results' types. A `pure`
    instruction can be merged with its twin or dropped, one that `reads` can only be dropped, and one that
    `acts` stays where it is.
    """

    rule: Callable[..., Type | Sequence[Type] | None]
    level: Literal["both", "tile", "thread"] = "both"
    effect: Literal["pure", "reads", "acts"] = "pure"
    elementwise: bool = False
    writes: tuple[int, ...] = ()  # The operands whose memory it changes.
    feature: str | None = None  # What a target needs in order to run it.


DEFINITIONS: dict[str, Definition] = {}
Rule = TypeVar("Rule", bound=Callable[..., Type | Sequence[Type] | None])


def define(names: str, **properties: object) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names.split():
            DEFINITIONS[name] = Definition(rule, **properties)  # type: ignore[arg-type]
        return rule

    return register


def require(condition: object, expectation: str) -> None:
    if not condition:
        raise IRError(f"expected {expectation}")


def same(first: Type, *others: Type, kinds: str = "bool int uint float") -> Tile:
    """The one type of all operands, whose elements must be of one of `kinds`."""
    if not isinstance(first, Tile) or first.dtype.kind not in kinds.split():
        raise IRError(f"expected elements of kind {kinds.replace(' ', ' or ')}")
    require(others.count(first) == len(others), "operands of one type")
    return first


def integers(*operands: Type) -> None:
    for operand in operands:
        require(not same(operand, kinds="int uint").shape, "a scalar integer")


def predicate(operand: Type) -> None:
    require(operand == Tile(bool_), "a scalar bool")


def element_of(pointer: Type, space: str | None = None) -> Tile:
    if not isinstance(pointer, Pointer) or space not in (None, pointer.space):
        raise IRError(f"expected a pointer to {space or 'any'} memory")
    return Tile(pointer.dtype)
