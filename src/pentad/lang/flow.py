"""Turns branches and loops on run-time values into IR, and carries variables across their edges.

A variable may hold a number, a run-time value, or tuples and lists of them. Anything else has to be the same
on every path.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from pentad.errors import KernelError
from pentad.ir.builder import Value, as_value, broadcast_to, common_dtype, emit_all, open_block
from pentad.ir.program import Block
from pentad.ir.types import Tile, Type, bool_
from pentad.lang.signature import like

Variables: TypeAlias = dict[str, Any]
ANYTHING: Any = type("Anything", (), {})()  # Stands for a variable on a path that will never read it.


def truth(condition: Value) -> Value:
    if condition.shape:
        raise KernelError(f"A tile of shape {condition.shape} is neither true nor false. Use pl.where, and &, | and ~.")
    return condition if condition.dtype is bool_ else condition != 0


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | np.number | np.bool_ | Value)


def _is_typed(x: Any) -> bool:
    return isinstance(x, Value) and not x.weak


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and repr(a) == repr(b))


def _join(name: str, a: Any, b: Any, visit: Callable[[Any, Any], Any]) -> Any:
    """Walks two values of a variable together, with `visit` on each pair of numbers that differ."""
    if a is ANYTHING and isinstance(b, tuple | list):
        return like(type(b), [_join(name, a, y, visit) for y in b])
    if b is ANYTHING and isinstance(a, tuple | list):
        return like(type(a), [_join(name, x, b, visit) for x in a])
    if a is ANYTHING or b is ANYTHING:
        other = b if a is ANYTHING else a
        return visit(a, b) if isinstance(other, Value) else other
    if _same(a, b):
        return a
    if _is_number(a) and _is_number(b):
        return visit(a, b)
    if isinstance(a, tuple | list) and type(a) is type(b) and len(a) == len(b):
        return like(type(a), [_join(name, x, y, visit) for x, y in zip(a, b, strict=True)])
    raise KernelError(
        f"{_label(name)} is {_describe(a)} on one path and {_describe(b)} on another, and the path is chosen at "
        "run time. Only numbers and tiles, or tuples and lists of them, may differ."
    )


def _label(name: str) -> str:
    return f"`{name}`" if name.isidentifier() else "The result"


def _describe(x: Any) -> str:
    return f"a {type(x).__name__} of {len(x)}" if isinstance(x, tuple | list) else repr(x)


def _joint_type(name: str, a: Any, b: Any) -> Tile:
    present = [x for x in (a, b) if x is not ANYTHING]
    shapes = {x.shape for x in present if isinstance(x, Value) and x.shape}
    if len(shapes) > 1:
        raise KernelError(f"{_label(name)} has the shape {a.shape} on one path and {b.shape} on another.")
    return Tile(common_dtype(*present), shapes.pop() if shapes else ())


def _convert(x: Any, type_: Type) -> Value:
    assert isinstance(type_, Tile)
    return broadcast_to(as_value(0 if x is ANYTHING else x, type_.dtype), type_.shape)


class _Slot:
    """Marks the place of a carried number within a variable."""

    def __init__(self, position: int) -> None:
        self.position = position


def _fill(template: Any, values: Sequence[Value]) -> Any:
    if isinstance(template, _Slot):
        return values[template.position]
    if isinstance(template, dict):
        return {name: _fill(item, values) for name, item in template.items()}
    if isinstance(template, tuple | list):
        items = [_fill(item, values) for item in template]
        return template if all(a is b for a, b in zip(items, template, strict=True)) else like(type(template), items)
    return template


def branch(condition: Value, then: Callable[[], Variables], otherwise: Callable[[], Variables]) -> Variables:
    """Emits an `if`, and returns the variables that both arms return."""
    blocks, outcomes = [], []
    for arm in (then, otherwise):
        with open_block() as block:
            outcomes.append(arm())
        blocks.append(block)
    pairs: list[tuple[Any, Any, Tile]] = []
    template = {}
    for name in sorted(outcomes[0].keys() & outcomes[1].keys()):

        def visit(a: Any, b: Any) -> _Slot:
            pairs.append((a, b, _joint_type(name, a, b)))
            return _Slot(len(pairs) - 1)

        template[name] = _join(name, outcomes[0][name], outcomes[1][name], visit)
    for side, block in enumerate(blocks):
        with open_block(resume=block):
            emit_all("yield", *(_convert(pair[side], pair[2]) for pair in pairs))
    return _fill(template, emit_all("if", condition, blocks=blocks))


def _numbers(x: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(x, tuple | list):
        for i, item in enumerate(x):
            yield from _numbers(item, (*path, i))
    elif _is_number(x):
        yield path, x


def _template(x: Any, path: tuple[Any, ...], paths: list[tuple[Any, ...]]) -> Any:
    if isinstance(x, tuple | list):
        return like(type(x), [_template(item, (*path, i), paths) for i, item in enumerate(x)])
    return _Slot(paths.index(path)) if _is_number(x) else x


def loop(
    initial: Variables,
    body: Callable[[Variables, Value | None], Variables],
    bounds: Sequence[Value] = (),
    test: Callable[[Variables], Value] | None = None,
) -> Variables:
    """Emits a `for` over `bounds` or a `while` on `test`, and returns the variables after it.

    A variable's type is the narrowest that holds both its first and its next value, so `total = 0` may become
    a float32 tile. That is known only after the body has run, which then runs again with the wider type.
    """
    first = dict(pair for name, value in sorted(initial.items()) for pair in _numbers(value, (name,)))
    template = {name: _template(value, (name,), list(first)) for name, value in initial.items()}
    types = [_joint_type("", x, x) for x in first.values()]
    settled = [_is_typed(x) for x in first.values()]
    while True:
        with open_block([*(bound.type for bound in bounds[:1]), *types]) as block:
            carried = block.arguments[bool(bounds) :]
            before = _fill(template, carried)
            after = body(dict(before), block.arguments[0] if bounds else None)
            following = _next_values(before, after, list(first))
            wider = _widen(list(first), list(first.values()), carried, following, settled)
            if wider == types:
                emit_all("yield", *map(_convert, following, types))
                break
        types = wider
    starts = [_convert(x, type_) for x, type_ in zip(first.values(), types, strict=True)]
    if test is None:
        return _fill(template, emit_all("for", *bounds, *starts, blocks=[block]))
    head: Block
    with open_block(types) as head:
        emit_all("yield", test(_fill(template, head.arguments)))
    return _fill(template, emit_all("while", *starts, blocks=[head, block]))


def _next_values(before: Variables, after: Variables, paths: list[tuple[Any, ...]]) -> list[Any]:
    found: dict[tuple[Any, ...], Any] = {}
    for name in before:
        if name not in after:
            raise KernelError(f"`{name}` has no value at the end of the loop's body, but had one before it.")
        _join(name, before[name], after[name], lambda a, b: a)  # Checks that only numbers changed.
        found.update(_numbers(after[name], (name,)))
    return [found[path] for path in paths]


def _widen(
    paths: list[tuple[Any, ...]],
    first: list[Any],
    carried: Sequence[Value],
    following: list[Any],
    settled: list[bool],
) -> list[Tile]:
    types = []
    for i, (path, start, now, then) in enumerate(zip(paths, first, carried, following, strict=True)):
        # A Python number's type is a guess, which the first typed value that it meets replaces.
        guessed = not settled[i] and _is_typed(then) and then.type != now.type
        types.append(_joint_type(path[0], start if guessed else now, then))
        settled[i] |= guessed
    return types
