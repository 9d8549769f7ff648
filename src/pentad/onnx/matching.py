"""Rewrites a graph by patterns. A pattern looks back from a node, and gives the nodes to put in its place.

It replaces only that last node. The others go if nothing else reads them, so no match can change another value.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import TensorProto

from pentad.onnx.graph import Graph, HostArray, Node

_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT)


class Miss(Exception):
    """The nodes are not the pattern."""


def require(condition: object) -> None:
    if not condition:
        raise Miss


class Finder:
    def __init__(self, graph: Graph, outer: dict[str, HostArray]) -> None:
        self.constants = outer | graph.constants
        self.makers = {name: node for node in graph.nodes for name in node.outputs}
        self.readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.reads())])

    def is_from(self, name: str, *ops: str) -> bool:
        return name in self.makers and self.makers[name].op in ops

    def made(self, name: str, *ops: str) -> Node:
        require(self.is_from(name, *ops))
        return self.makers[name]

    def constant(self, name: str) -> HostArray | None:
        while self.is_from(name, "Identity"):  # How PyTorch writes weights that are equal.
            name = self.makers[name].inputs[0]
        return self.constants.get(name)

    def number(self, name: str) -> float | None:
        x = self.constant(name)
        return None if x is None or x.ndim else float(x.item())

    def is_only(self, name: str, number: float) -> bool:
        x = self.constant(self.makers[name].inputs[0] if self.is_from(name, "CastLike") else name)
        return x is not None and x.size == 1 and x.ndim <= 1 and x.item() == number

    def uncast(self, name: str) -> str:
        """What it was before any casts to floats."""
        while self.is_from(name, "Cast") and self.makers[name].get("to") in _FLOATS:
            name = self.makers[name].inputs[0]
        return name

    def product(self, name: str, depth: int = 4) -> tuple[float, list[str]]:
        """A value as a number times some other values."""
        if (number := self.number(name)) is not None:
            return number, []
        if depth and self.is_from(name, "Mul", "Div", "Pow") and len(inputs := self.makers[name].inputs) == 2:
            op, second = self.makers[name].op, self.number(inputs[1])
            if op == "Pow":
                return (1, [inputs[0]] * int(second)) if second in (2, 3) else (1, [name])
            if op == "Mul" or second:
                (a, first), (b, others) = (self.product(x, depth - 1) for x in inputs)
                return (a * b if op == "Mul" else a / b), first + others
        return 1, [name]

    def plus_number(self, name: str) -> tuple[str, float]:
        for x, y in (inputs := self.made(name, "Add").inputs), inputs[::-1]:
            if (number := self.number(y)) is not None:
                return x, number
        raise Miss

    def reduced(self, name: str, op: str) -> tuple[str, tuple[int, ...]]:
        node = self.made(name, op)
        axes = self.constant(node.inputs[1]) if node.inputs[1:] else node.get("axes")
        require(node["keepdims"] and axes is not None and len(axes))
        return node.inputs[0], tuple(map(int, axes))  # type: ignore[arg-type]


Patterns = Mapping[str, Sequence[Callable[[Finder, Node], list[Node]]]]  # By the op of their last node.


def _replacement(finder: Finder, node: Node, patterns: Patterns) -> list[Node]:
    for pattern in patterns.get(node.op, ()):
        try:
            return pattern(finder, node)
        except (Miss, ValueError, IndexError):  # A node with the wrong number of inputs is named when it runs.
            continue
    bodies: dict[str, Any] = {name: rewritten(body, patterns, finder.constants) for name, body in node.bodies.items()}
    return [replace(node, attributes=node.attributes | bodies) if bodies else node]


def rewritten(graph: Graph, patterns: Patterns, outer: dict[str, HostArray] | None = None) -> Graph:
    """Where several matches give a node of the same outputs, as for a shared weight, one serves them all."""
    finder = Finder(graph, outer or {})
    nodes = {tuple(new.outputs): new for node in graph.nodes for new in _replacement(finder, node, patterns)}
    return replace(graph, nodes=list(nodes.values())).pruned()
