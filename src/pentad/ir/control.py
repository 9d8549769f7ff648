"""Structured control flow for code that writes IR directly, such as a lowering pass."""

from collections.abc import Callable, Sequence

from pentad.ir.builder import Number, Value, as_value, common_dtype, emit_all, open_block

Values = Sequence[Value]


def loop(start: Number, stop: Number, step: Number, initial: Values, body: Callable[[Value, Values], Values]) -> Values:
    """Carries `initial` through `body(index, carried)` for each index of range(start, stop, step)."""
    dtype = common_dtype(start, stop, step)
    bounds = [as_value(bound, dtype) for bound in (start, stop, step)]
    with open_block([bounds[0].type, *(value.type for value in initial)]) as block:
        emit_all("yield", *body(block.arguments[0], block.arguments[1:]))
    return emit_all("for", *bounds, *initial, blocks=[block])


def repeat(initial: Values, test: Callable[[Values], Value], body: Callable[[Values], Values]) -> Values:
    """Carries `initial` through `body` while `test` holds."""
    types = [value.type for value in initial]
    with open_block(types) as head:
        emit_all("yield", test(head.arguments))
    with open_block(types) as block:
        emit_all("yield", *body(block.arguments))
    return emit_all("while", *initial, blocks=[head, block])


def branch(condition: Value, then: Callable[[], Values], otherwise: Callable[[], Values] = tuple) -> Values:
    blocks = []
    for arm in (then, otherwise):
        with open_block() as block:
            emit_all("yield", *arm())
        blocks.append(block)
    return emit_all("if", condition, blocks=blocks)
