"""Reverse-mode differentiation: one walk back through a graph, which builds more graph."""

from collections.abc import Sequence

from pentad.graph.node import Composite, Gradients, Node, ancestors
from pentad.graph.views import Alias, stops_gradient, zeros_like
from pentad.runtime import origin


def gradients(output: Node, seed: Node, inputs: Sequence[Node]) -> list[Node]:
    """The gradient of sum(output × seed) by each of `inputs`, which are taken as independent."""
    found = _backward(output, seed, inputs)
    return [zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, found, strict=True)]


def _backward(output: Node, seed: Node, inputs: Sequence[Node]) -> Gradients:
    wanted = set(inputs)
    oldest = min((x.serial for x in inputs), default=output.serial)
    nodes = ancestors([output], stop=lambda node: node in wanted or node.serial < oldest)
    active = set(wanted)
    for node in nodes:
        if (node.dtype.part.is_float or node.op.has_parts) and not (
            active.isdisjoint(node.inputs) or stops_gradient(node)
        ):
            active.add(node)
    totals = {output: seed}
    for node in reversed(nodes):
        if node in totals and node in active and node not in wanted:
            with origin.at(node.location):  # A derivative belongs to the line of its op.
                for x, share in zip(node.inputs, _shares(node, totals.pop(node)), strict=True):
                    if share is not None and x in active:
                        totals[x] = totals[x] + share if x in totals else share
    return [totals.get(x) for x in inputs]


def _shares(node: Node, gradient: Node) -> Gradients:
    if isinstance(node.op, Composite) and type(node.op).backward is Composite.backward:
        # The definition is built again here. Under `jit`, the compiler merges it with the first.
        marked = [Alias()(x) for x in node.inputs]
        return _backward(node.op.define(*marked), gradient, marked)
    return node.op.backward(node, gradient)
