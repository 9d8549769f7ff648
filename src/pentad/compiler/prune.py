"""The first pass: keeps only what the outputs need. A loop loses the variables that nothing reads."""

from collections.abc import Collection, Sequence
from typing import Any

from pentad.graph.control import Call
from pentad.graph.function import Function, Nested, Parameter, escaped, find_uses
from pentad.graph.node import Node
from pentad.graph.parts import Part
from pentad.graph.views import Alias


def prune(outputs: Sequence[Node], parameters: Collection[Node] = ()) -> list[Node]:
    """What serves only derivatives goes too, since none will be taken any more."""
    new: dict[Node, Any] = {}
    for node, use in find_uses(outputs, False).items():
        inputs = [new[node.inputs[i]] for i in use.inputs]
        if isinstance(node.op, Parameter) and node not in parameters:
            raise escaped(node)
        if isinstance(node.op, Alias):
            new[node] = inputs[0]
        elif isinstance(node.op, Nested):
            new[node] = _trimmed(node, node.op, inputs, use.parts)
        elif isinstance(node.op, Part) and isinstance(inputs[0], dict):
            new[node] = inputs[0][node.op.position]
        else:
            new[node] = node if inputs == list(node.inputs) else node.with_inputs(inputs)
    return [new[node] for node in outputs]


def _trimmed(node: Node, op: Nested, inputs: list[Node], used: Collection[int]) -> dict[int, Node]:
    op, kept = op.trimmed(used)
    op = op.map(lambda function: Function(function.parameters, prune(function.results, set(function.parameters))))
    if isinstance(op, Call):
        return dict(zip(kept, op.function(*inputs), strict=True))
    with node.context():
        whole = op(*inputs)
        return {position: Part(i)(whole) for i, position in enumerate(kept)}
