"""Lanes that run a branch or a step only because others need it. `busy` has a bool for each lane.

An idle lane's results are dropped, so their gradient is 0. But 0 times an infinite slope is NaN, which must reach
neither the lane that it copies, nor a sum over all lanes: the gradient of an operand that they share.
"""

from collections.abc import Iterable

from pentad.graph.elementwise import where
from pentad.graph.function import is_constant
from pentad.graph.node import Gradients, Node, op
from pentad.graph.sources import Operand
from pentad.graph.views import Alias, reshape
from pentad.runtime.view import View


@op
class DifferentiatedAs(Alias):
    """The elements of its first operand, with the derivative of its second. Only a derivative computes the second."""

    def view(self, x: View, *_: View) -> View:
        return x

    def flows(self, node: Node) -> Iterable[int]:
        return [1]

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [None, gradient]


def choose(busy: Node, x: Node, otherwise: Operand) -> Node:
    return where(reshape(busy, (*busy.shape, *[1] * (x.ndim - 1))), x, otherwise)


def may_vary(x: Node) -> bool:
    return x.dtype.part.is_float and not is_constant(x)


def shielded(busy: Node, x: Node) -> Node:
    """`x`, through which no gradient comes back from an idle lane."""
    return DifferentiatedAs()(x, choose(busy, x, 0)) if may_vary(x) else x
