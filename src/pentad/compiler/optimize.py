"""The third pass: rebuilds a graph in primitive ops, simplified, with no node computed twice.

Fusion and layouts are decided later, in `fuse` and `lower`, for each stretch that runs on one device.
"""

from collections.abc import Sequence
from typing import Any

from pentad.compiler.algebra import number, rewritten
from pentad.compiler.scans import as_while
from pentad.graph.control import Cond, Scan
from pentad.graph.elementwise import RowMajorCopy
from pentad.graph.function import Function, Nested, Parameter
from pentad.graph.node import Composite, Effect, Node, ViewOp, ancestors
from pentad.graph.parts import Part
from pentad.graph.sources import Input
from pentad.runtime import origin
from pentad.runtime.device import Device


def optimize(outputs: Sequence[Node], home: Device | None) -> list[Node]:
    """New nodes for `outputs`, each with a device, by default `home`. Inputs stay the same objects."""
    results = _Optimizer(home).rebuild(outputs)
    # An input may be borrowed, and change later. What was computed from it, such as x × 1, must not.
    views = _views_of_inputs([*outputs, *results])
    return [
        _copied(new) if new in views and old not in views else new for old, new in zip(outputs, results, strict=True)
    ]


def _views_of_inputs(outputs: Sequence[Node]) -> set[Node]:
    found: set[Node] = set()
    for node in ancestors(outputs, stop=lambda node: not isinstance(node.op, ViewOp)):
        if isinstance(node.op, Input) or (isinstance(node.op, ViewOp) and not found.isdisjoint(node.inputs[:1])):
            found.add(node)
    return found


def _copied(node: Node) -> Node:
    with node.context():
        return RowMajorCopy()(node)


class _Optimizer:
    def __init__(self, home: Device | None) -> None:
        self._home, self._known, self._done = home, dict[tuple[Any, ...], Node](), set[Node]()

    def rebuild(self, results: Sequence[Node]) -> list[Node]:
        new: dict[Node, Any] = {}
        for node in ancestors(results, stop=self._done.__contains__):
            if node in self._done or isinstance(node.op, Input | Parameter):
                new[node] = node
            else:
                with origin.at(node.location, node.device or self._home):
                    new[node] = self._make(node, [new[x] for x in node.inputs])
        return [new[node] for node in results]

    def _make(self, node: Node, inputs: list[Any]) -> Node | list[Node]:
        """An op with several results may become a list of them."""
        op = node.op
        if isinstance(op, Part) and isinstance(inputs[0], list):
            return inputs[0][op.position]
        if isinstance(op, Scan):
            return self.rebuild(as_while(op, inputs))
        if isinstance(op, Cond) and (holds := number(inputs[0])) is not None:
            return self.rebuild((op.then if holds else op.otherwise)(*inputs))
        if isinstance(op, Effect) and (private := op.in_private(inputs[0])):
            return self.rebuild([private, inputs[1]])
        if isinstance(op, Nested):
            op = op.map(lambda body: Function(body.parameters, _Optimizer(self._home).rebuild(body.results)))
        if simpler := op.define(*inputs) if isinstance(op, Composite) else rewritten(op, *inputs):
            return self.rebuild([simpler])[0]
        device = inputs[0].device if isinstance(op, Part) else origin.current.device
        key = (op, device, *inputs)
        if key not in self._known:
            self._done.add(made := self._known.setdefault(key, node.with_inputs(inputs, op)))
            made.device = device
        return self._known[key]
