"""Ops that give their first operand unchanged, and tell the compiler when or where."""

from collections.abc import Iterable

from pentad.graph.node import Gradients, Node, ViewOp, op
from pentad.runtime.view import View


class _Marker(ViewOp):
    def view(self, x: View) -> View:
        return x

    def flows(self, node: Node) -> Iterable[int]:
        return [0]

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [gradient, *[None] * (len(node.inputs) - 1)]


@op
class After(_Marker):
    """Exists only once its other operands have been computed. So it keeps them from being pruned, and what is computed
    from it is never merged with what is computed from its first operand.
    """


@op
class Move(_Marker):
    """Brings its operand to the node's device."""
