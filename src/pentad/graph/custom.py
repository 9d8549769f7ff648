"""The nodes of a function whose derivative a user gives. They cost nothing, and only `gradients` looks at them.

    operands ──> Rule ──> Attach(0), Attach(1) ...
        └──> the function's own ops ──┘

A gradient that reaches a result turns to the `Rule`, which gets those of all the results at once.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import field
from typing import Any, Protocol

from pentad.errors import TraceError
from pentad.graph.node import Gradients, Node, Op, Result, op
from pentad.graph.parts import Gathered
from pentad.graph.views import Alias
from pentad.ir.types import bool_
from pentad.runtime.view import View


class Derivative(Protocol):
    is_spent: bool  # Whether a `grad` has used it. One further out then looks inside the function, as in JAX.

    def __call__(self, gathered: Gathered) -> Gradients: ...


@op
class Rule(Op):
    # Cached plans are keyed by their ops, which must neither differ by the rule nor keep its tensors alive.
    rule: weakref.ref[Derivative] = field(compare=False, repr=False)
    has_parts = True

    def infer(self, *operands: Node) -> Result:
        return (), bool_

    @property
    def derivative(self) -> Derivative:
        derivative = self.rule()
        assert derivative
        return derivative

    def backward(self, node: Node, gradient: Gathered) -> Gradients:
        return self.derivative(gradient)


@op
class Attach(Alias):
    """Takes a result and the rule."""

    position: int = 0

    def view(self, x: View, *_: Any) -> View:
        return x

    def flows(self, node: Node) -> Iterable[int]:
        rule = node.inputs[1].op
        assert isinstance(rule, Rule)
        return [0 if rule.derivative.is_spent else 1]

    def backward(self, node: Node, gradient: Node) -> Any:
        return [gradient, Gathered({self.position: gradient})]


@op
class Unlisted(Alias):
    """A value that the function reads, but that is not among the operands of its rule."""

    name: str = ""

    def backward(self, node: Node, gradient: Node) -> Gradients:
        raise TraceError(
            f"{self.name} uses a tensor that is being differentiated, and for which its rule gives no gradient. "
            "Make that tensor itself an argument, outside any module and nondiff_argnums, or use pentad.stop_gradient."
        )
