"""Spells a scan out as a loop that reads and writes the rows of its sequences at a counter."""

import math
from collections.abc import Sequence

from pentad.graph.control import Scan, While
from pentad.graph.control.repeated import row, with_row
from pentad.graph.function import is_constant, staged, substitute
from pentad.graph.markers import After
from pentad.graph.node import Node, Update
from pentad.graph.parts import results_of
from pentad.graph.sources import Unwritten, scalar
from pentad.graph.views import SetSlice, Slice, reshape
from pentad.ir.types import int64


def _hoisted(op: Scan, fixed: Sequence[Node]) -> dict[Node, Node]:
    """For the body's nodes that are the same in every step, nodes outside the loop."""
    outside = dict(zip(op.split(op.body.parameters)[2], fixed, strict=True))
    for node in op.body.nodes:
        stays = node.op.has_parts or isinstance(node.op, Update)  # A kernel may print.
        if is_constant(node) or (node.inputs and not stays and all(x in outside for x in node.inputs)):
            outside[node] = node.with_inputs(outside[x] for x in node.inputs)
    return {old: new for old, new in outside.items() if not old.op.repeats}  # Inside, those fuse.


def _line(table: Node, index: int) -> Slice:
    return Slice((index, 0), (1, table.shape[1]), (1, 1))


def as_while(op: Scan, operands: Sequence[Node]) -> list[Node]:
    """With `unroll`, a trip takes several steps. Those that are left over follow the loop."""
    (carry, sequences, fixed), count, direction = op.split(operands), op.carried, -1 if op.reverse else 1
    outside, items = _hoisted(op, fixed), op.body.results[count:]
    # A table is put in memory once, before the loop, even if it is a constant.
    tables = [After()(reshape(x, (op.length, math.prod(x.shape[1:])))) for x in sequences]
    stacks = []
    for x in items:
        with x.context():
            stacks.append(Unwritten((op.length, x.size), x.dtype)())

    def step(at: Node | int, state: Sequence[Node]) -> list[Node]:
        rows = (row(table, at) if isinstance(at, Node) else _line(table, at)(table) for table in tables)
        arguments = [*state[:count], *(reshape(y, x.shape[1:]) for y, x in zip(rows, sequences, strict=True))]
        new = substitute(op.body.results, outside | dict(zip(op.body.parameters, arguments, strict=False)))
        for i, (stack, like) in enumerate(zip(state[count:], items, strict=True), count):
            with like.context():
                y = reshape(new[i], (1, like.size))
                new[i] = with_row(stack, at, y) if isinstance(at, Node) else SetSlice(_line(stack, at))(stack, y)
        return new

    def trip(at: Node, *state: Node) -> list[Node]:
        for _ in range(op.unroll):
            at, state = at + direction, tuple(step(at, state))
        return [at, *state]

    order, trips = range(op.length)[::direction], op.length // op.unroll
    state = [*carry, *stacks]
    if trips > 1:
        start = [scalar(order[0], int64), *state]
        body, captured = staged(trip, start)
        state = results_of(While(body, len(start), 0, trips), *start, *captured)[1:]
    for at in order[trips * op.unroll * (trips > 1) :]:
        state = step(at, state)
    return [reshape(x, op.result(i)[0]) for i, x in enumerate(state)]
