"""Picks from the results of an op that has several. Such an op's `backward` gets all their gradients at once."""

from __future__ import annotations

from typing import Any

from pentad.graph.function import Nested
from pentad.graph.node import Effect, Node, Op, Result, Update, op


class Gathered(dict[int, Node]):
    """Gradients by the position of their result."""

    def __add__(self, other: Gathered) -> Gathered:
        return Gathered(self | {i: self[i] + x if i in self else x for i, x in other.items()})


@op
class Part(Op):
    """The new value of input `position` of an `Update` or, past its inputs, one of the results that it creates.

    Of a `Nested` op or an `Effect`, it is simply result `position`.
    """

    position: int

    def infer(self, update: Node) -> Result:
        if isinstance(update.op, Nested):
            return update.op.result(self.position)
        if isinstance(update.op, Effect):
            return (update.shape, update.dtype) if self.position else update.op.result(update.inputs[0])
        assert isinstance(update.op, Update)
        return [*((x.shape, x.dtype) for x in update.inputs), *update.op.created(*update.inputs)][self.position]

    def backward(self, node: Node, gradient: Node) -> Any:
        return [Gathered({self.position: gradient})]


def results_of(nested: Nested, *inputs: Node) -> list[Node]:
    node = nested(*inputs)
    return [Part(i)(node) for i in range(nested.result_count)]


def created_by(update: Update, *inputs: Node) -> list[Node]:
    node = update(*inputs)
    return [Part(len(inputs) + i)(node) for i in range(len(update.created(*inputs)))]
