"""An ONNX graph in plain Python. Values are known by name, and "" is an optional one that was left out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

HostArray: TypeAlias = np.ndarray[Any, Any]


@dataclass(eq=False)
class Node:
    """`node["axis"]` is an attribute, or its default. Text is `str`, a tensor a NumPy array, and a graph a `Graph`."""

    op: str  # With its domain before a dot, unless that is the default one.
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 0
    name: str = ""

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def __str__(self) -> str:
        return f"{self.op} node {self.label!r}"

    @property
    def label(self) -> str:
        return self.name or next(filter(None, self.outputs), "")

    @property
    def bodies(self) -> dict[str, Graph]:
        return {name: value for name, value in self.attributes.items() if isinstance(value, Graph)}

    def reads(self) -> list[str]:
        """Its inputs, and what its bodies use from outside."""
        return [*filter(None, self.inputs), *(name for body in self.bodies.values() for name in body.captured())]


@dataclass(eq=False)
class Graph:
    nodes: list[Node]  # Each after those that it needs.
    inputs: list[str]
    outputs: list[str]
    constants: dict[str, HostArray]

    def captured(self) -> list[str]:
        own = {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}
        used = [*(name for node in self.nodes for name in node.reads()), *self.outputs]
        return [name for name in dict.fromkeys(used) if name not in own]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.walk()

    def pruned(self) -> Graph:
        """Without the nodes and the constants that no output needs."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.reads())
                nodes.append(node)
        constants = {name: array for name, array in self.constants.items() if name in needed}
        return Graph(nodes[::-1], self.inputs, self.outputs, constants)
