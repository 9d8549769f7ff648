"""Builds an ONNX graph from a general one, by a rule for each op.

A rule may look back at its node's operands and take several ops at once. What nothing reads in the end is dropped.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper

from pentad.errors import ModelError
from pentad.graph.function import Function, Nested
from pentad.graph.node import Node, Op
from pentad.ir.types import DType, float64, int64
from pentad.onnx.exporting.formulas import Formula, is_whole
from pentad.onnx.exporting.tracing import line_of
from pentad.onnx.graph import HostArray
from pentad.tensor.handle import Tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[type[Op], list[Callable[[Builder, Node, Any], Any]]] = {}
_NODE_TYPES = {"+": "Add", "*": "Mul", "//": "Div", "min": "Min", "**": "Pow"}


def rule(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    """It gives the name of the node's value, or None to leave the node to a rule that was defined earlier."""

    def register(function: Rule) -> Rule:
        for kind in kinds:
            _RULES.setdefault(kind, []).insert(0, function)
        return function

    return register


def type_code(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype.numpy)))


def value_info(name: str, node: Node, names: Mapping[int, str] | None = None) -> onnx.ValueInfoProto:
    shape = [(names or {}).get(i, str(n)) if isinstance(n, Formula) else n for i, n in enumerate(node.shape)]
    return helper.make_tensor_value_info(name, type_code(node.dtype), shape)


def reads(node: onnx.NodeProto) -> list[str]:
    inner = (x for attribute in node.attribute for each in attribute.g.node for x in reads(each))
    return [*node.input, *inner]


class Shared:
    """What the graph and its bodies have in common."""

    def __init__(self, weights: Mapping[str, Tensor], axes: Sequence[tuple[str, int]], taken: Iterable[str]) -> None:
        self.weights, self.axes = weights, axes  # Each dynamic axis is some axis of some input.
        self.initializers: dict[str, Callable[[], HostArray]] = {}  # Only those that are read get downloaded.
        self.unsupported: dict[str, Node] = {}
        self._taken, self._names, self._count = set(taken), dict[Any, str](), itertools.count()

    def name(self, stem: str, numbered: bool = True) -> str:
        name = f"{stem}_{next(self._count)}" if numbered else stem
        if name in self._taken:
            return self.name(stem)
        self._taken.add(name)
        return name

    def initializer(self, key: Any, stem: str, elements: Callable[[], HostArray]) -> str:
        if key not in self._names:
            self._names[key] = self.name(stem, numbered=False)
            self.initializers[self._names[key]] = elements
        return self._names[key]

    def require_support(self) -> None:
        if self.unsupported:
            listed = "".join(f"\n{name}{line_of(node)}" for name, node in self.unsupported.items())
            raise ModelError(f"These ops of the model cannot be exported to ONNX:{listed}")


class Builder:
    """Of one graph or body."""

    def __init__(self, shared: Shared, outer: Builder | None = None) -> None:
        self.shared, self.nodes = shared, list[onnx.NodeProto]()
        self._made: dict[Any, list[str]] = dict(outer._made) if outer else {}
        self.values: dict[Node, Any] = {}
        # For a value that ONNX is left to broadcast, the shape that it really has.
        self.narrow: dict[Node, tuple[Any, ...]] = {}
        self.readers = Counter[Node]()

    def call(self, function: Function, arguments: Sequence[str]) -> list[str]:
        self.values |= dict(zip(function.parameters, arguments, strict=True))
        self.readers.update([*function.results, *(x for node in function.nodes for x in node.inputs)])
        for node in function.nodes[len(function.parameters) :]:
            rules = () if node.dtype.is_complex else _RULES.get(type(node.op), ())
            tried = (each(self, node, node.op) for each in rules)
            self.values[node] = next((value for value in tried if value is not None), None) or self._lacks(node)
        return list(map(self.value, function.results))

    def _lacks(self, node: Node) -> str:
        """Notes the op and goes on, so that one error can name them all."""
        if node.dtype.is_complex or any(x.dtype.is_complex for x in node.inputs):
            self.shared.unsupported.setdefault("complex numbers", node)
        elif not (node.inputs and node.inputs[0].op.has_parts and not isinstance(node.inputs[0].op, Nested)):
            of = f" of {node.inputs[0].dtype}" if type(node.op) in _RULES and node.inputs else ""
            self.shared.unsupported.setdefault(node.op.label() + of, node)
        return "unsupported"

    def value(self, node: Node) -> str:
        """With its full shape."""
        name: str = self.values[node]
        return self.op("Expand", name, self.integers(node.shape)) if node in self.narrow else name

    def leave_narrow(self, node: Node, shape: Sequence[Any]) -> None:
        if [size == 1 for size in shape] != [size == 1 for size in node.shape]:
            self.narrow[node] = tuple(shape)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, kind, *inputs, **attributes)[0]

    def several(self, count: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        """The outputs of a node. One that is already there is not added again."""
        if (key := (kind, inputs, repr(attributes))) not in self._made:
            outputs = self._made[key] = [self.shared.name(kind) for _ in range(count)]
            self.nodes.append(helper.make_node(kind, inputs, outputs, outputs[0], **attributes))
        return self._made[key]

    def cast(self, name: str, old: DType, new: DType) -> str:
        return name if old is new else self.op("Cast", name, to=type_code(new))

    def constant(self, values: Any, dtype: DType) -> str:
        with np.errstate(over="ignore"):
            array = np.array(values).astype(dtype.numpy)
        return self.shared.initializer((dtype, array.shape, array.tobytes()), "constant", lambda: array)

    def number(self, x: Any, dtype: DType) -> str:
        """A number or a formula, as a tensor without axes."""
        if not isinstance(x, Formula):
            return self.constant(x, dtype)
        own = int64 if is_whole(x) else float64
        if x.operation == "axis":
            source, axis = self.shared.axes[x.left]
            name = self.op("Gather", self.op("Shape", source), self.constant(axis, int64))
        else:
            name = self.op(_NODE_TYPES[x.operation], self.number(x.left, own), self.number(x.right, own))
        return self.cast(name, own, dtype)

    def integers(self, values: Sequence[Any]) -> str:
        """Numbers and formulas, as a vector."""
        if not any(isinstance(x, Formula) for x in values):
            return self.constant(list(values), int64)
        pieces = [
            self.op("Unsqueeze", self.number(x, int64), self.integers([0]))
            if isinstance(x, Formula)
            else self.integers([x])
            for x in values
        ]
        return self.op("Concat", *pieces, axis=0) if pieces[1:] else pieces[0]

    def count(self, size: Any) -> str:
        """0, 1 and so on, up to `size`."""
        return self.op("Range", *(self.number(x, int64) for x in (0, size, 1)))

    def graph(
        self, name: str, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[tuple[str, onnx.ValueInfoProto]]
    ) -> onnx.GraphProto:
        """Each output is a value and what to declare it as."""
        live, kept = Counter(value for value, _ in outputs), []
        for node in reversed(self.nodes):
            if any(x in live for x in node.output):
                kept.append(node)
                live.update(reads(node))
        makers, last = {x: node for node in kept for x in node.output}, []
        for value, info in outputs:
            if live[value] == 1 and value in makers:
                makers[value].output[list(makers[value].output).index(value)] = info.name
            else:
                last.append(helper.make_node("Identity", [value], [info.name], self.shared.name("Identity")))
        return helper.make_graph([*reversed(kept), *last], name, inputs, [info for _, info in outputs])
