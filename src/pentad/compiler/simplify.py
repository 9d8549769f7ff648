"""Rebuilds the part of a graph that its outputs need, in primitive ops, with no node computed twice."""

from collections.abc import Sequence
from typing import Any

from pentad.graph.node import Composite, Node, ancestors
from pentad.graph.sources import Input
from pentad.graph.views import Alias, Permute, Reshape
from pentad.runtime import origin


def simplify(outputs: Sequence[Node]) -> list[Node]:
    """New nodes for `outputs`. `Input` nodes stay the same objects."""
    known: dict[tuple[Any, ...], Node] = {}

    def make(op: Any, *inputs: Node) -> Node:
        if isinstance(op, Composite):
            return rebuild([op.define(*inputs)], {x: x for x in inputs})[0]
        if isinstance(op, Alias):
            return inputs[0]
        if isinstance(op, Reshape) and isinstance(inputs[0].op, Reshape):
            return make(op, *inputs[0].inputs)
        if isinstance(op, Permute) and isinstance(inner := inputs[0].op, Permute):
            return make(Permute(tuple(inner.order[i] for i in op.order)), *inputs[0].inputs)
        if isinstance(op, Reshape) and op.shape == inputs[0].shape:
            return inputs[0]
        if isinstance(op, Permute) and op.order == tuple(range(len(op.order))):
            return inputs[0]
        if (op, inputs) not in known:
            known[op, inputs] = op(*inputs)
        return known[op, inputs]

    def rebuild(results: Sequence[Node], new: dict[Node, Node]) -> list[Node]:
        for node in ancestors(results, stop=new.__contains__):
            if node not in new:
                with origin.at(node.location):
                    new[node] = node if isinstance(node.op, Input) else make(node.op, *(new[x] for x in node.inputs))
        return [new[node] for node in results]

    return rebuild(outputs, {})
