"""Merges traces at several sizes into one general graph, with a `Formula` for each number that differs among them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from pentad.graph.convolution import Conv
from pentad.graph.function import Function, Nested
from pentad.graph.node import Node, Op, ancestors
from pentad.graph.ordering import Product
from pentad.graph.pooling import MaxPool, SumPool
from pentad.graph.reductions import Reduce
from pentad.graph.sources import Constant, Iota
from pentad.graph.views import Broadcast, Concat, Reshape, SetSlice, Slice
from pentad.onnx.exporting.formulas import Fitter, Formula, Sizes, at
from pentad.onnx.exporting.tracing import Weight

# The fields of ops that become inputs of ONNX's nodes. The others become attributes, which cannot be computed.
_MAY_VARY = frozenset(("shape", "starts", "start", "step", "value", "scale", "length", "kept"))


class Misfit(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        self.node, self.reason = node, reason


def outline(function: Function) -> tuple[Any, ...]:
    """Equal for traces that can be merged: the same ops, joined alike, whose axes of size 0 or 1 are the same."""
    places = {node: i for i, node in enumerate(function.nodes)}

    def line(node: Node) -> tuple[Any, ...]:
        bodies = node.op.functions.values() if isinstance(node.op, Nested) else ()
        sizes = tuple(min(size, 2) for size in node.shape)
        return type(node.op), node.dtype, sizes, *map(places.get, node.inputs), *map(outline, bodies)

    return *map(line, function.nodes), *map(places.get, function.results)


def _fitting_order(function: Function) -> list[Node]:
    """A constant or an iota waits until it is read. By then, the sizes that it was made from have their formulas."""
    order = dict.fromkeys(function.parameters)
    reached = set(order)
    for node in function.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
            order |= dict.fromkeys(ancestors([node], stop=order.__contains__))
    return list(order | dict.fromkeys(function.nodes))


def merged(traces: Sequence[Function], fitter: Fitter) -> Function:
    new: dict[Node, Node] = {}
    alike = {nodes[0]: nodes for nodes in zip(*(trace.nodes for trace in traces), strict=True)}
    near: list[Any] = []
    for first in _fitting_order(traces[0]):
        nodes = alike[first]
        inputs = tuple(new[x] for x in first.inputs)
        if isinstance(first.op, Weight) and any(node.op != first.op for node in nodes):
            reader = next((node for node in traces[0].nodes if first in node.inputs), first)
            raise Misfit(reader, "reads an array that was made on the host, and whose elements depend on the size")
        near = [size for x in inputs for size in x.shape] if inputs else near
        if isinstance(first.op, Conv | MaxPool | SumPool):  # Their rule is known, which is better than any fit.
            near = [*first.op.windows.output_shape(inputs[0].shape[2:]), *near]
            fitter.known |= dict.fromkeys(x for x in near if isinstance(x, Formula))
        shape = _merged("shape", [node.shape for node in nodes], first, fitter, near)
        op = _merged("", [node.op for node in nodes], first, fitter, [*shape, *near])
        new[first] = Node(op, inputs, shape, first.dtype)
        new[first].location = first.location
    return Function((new[x] for x in traces[0].parameters), (new[x] for x in traces[0].results))


def _merged(name: str, values: Sequence[Any], node: Node, fitter: Fitter, near: list[Any]) -> Any:
    first = values[0]
    if all(value == first for value in values):
        return first
    if isinstance(first, Function):
        return merged(values, fitter)
    if isinstance(first, Constant):
        return Constant(0, first.dtype, _merged("value", [x.value for x in values], node, fitter, near))
    if dataclasses.is_dataclass(first):
        names = [field.name for field in dataclasses.fields(first)]
        return type(first)(**{n: _merged(n, [getattr(x, n) for x in values], node, fitter, near) for n in names})  # type: ignore[misc]
    if name not in _MAY_VARY:
        raise Misfit(node, f"has a setting, {name}, that changes with the size, and in ONNX it is fixed")
    if isinstance(first, tuple):
        return tuple(_merged(name, column, node, fitter, near) for column in zip(*values, strict=True))
    if (formula := fitter.fit(values, near)) is None:
        raise Misfit(node, f"has a {name.removesuffix('s')} that is no simple formula of the sizes")
    return formula


def check(general: Function, trace: Function, sizes: Sizes) -> None:
    """Raises `Misfit` unless the general graph, at these sizes, is the traced one."""
    numbering = _Numbering(sizes)
    expected, found = numbering.of(general), numbering.of(trace)
    if [expected[x] for x in general.results] != [found[x] for x in trace.results]:
        for function, own, others in ((trace, found, expected), (general, expected, found)):
            known = set(others.values())
            for node in function.nodes:
                if own[node] not in known and node.location:
                    raise Misfit(node, "is not the same at all sizes")
        raise Misfit(trace.results[0], "is not the result at all sizes")


class _Numbering:
    """Gives nodes that have the same elements the same number.

    Graphs are built with shortcuts, such as no sum over an axis of size 1, so it looks through ops that do nothing.
    """

    def __init__(self, sizes: Sizes) -> None:
        self._sizes, self._numbers = sizes, dict[Any, int]()

    def of(self, function: Function) -> dict[Node, tuple[int, Any]]:
        """Each node's number and shape."""
        found = {x: (-1 - i, self._plain(x.shape)) for i, x in enumerate(function.parameters)}
        for node in function.nodes[len(found) :]:
            shape = self._plain(node.shape)
            found[node] = self._number(node, shape, [found[x] for x in node.inputs]), shape
        return found

    def _number(self, node: Node, shape: Any, operands: list[tuple[int, Any]]) -> int:
        op, count = node.op, math.prod(shape)
        key = self._plain(op)
        if isinstance(op, Concat):
            operands = [x for x in operands if 0 not in x[1]]
        if isinstance(op, SetSlice) and math.prod(operands[1][1]) == count and self._is_forward(op.where):
            return operands[1][0]
        may_do_nothing = isinstance(op, Reshape | Broadcast | Reduce | Product | Concat) or self._is_forward(op)
        if count and may_do_nothing and math.prod(operands[0][1]) == count:
            return operands[0][0]
        key = (node.dtype, key, *operands) if count else node.dtype
        return self._numbers.setdefault((key, shape if count else 0), len(self._numbers))

    def _is_forward(self, op: Op) -> bool:
        return isinstance(op, Slice) and self._plain(op)[1:3] == ((0,) * len(op.shape), (1,) * len(op.shape))

    def _plain(self, x: Any) -> Any:
        """As a value that can be hashed, with numbers for formulas, and without what makes no difference."""
        match x:
            case Formula():
                return self._plain(at(x, self._sizes))
            case float():
                return int(x) if x.is_integer() and x else f"{x:.11g}"  # A formula may round in another order.
            case tuple():
                return tuple(map(self._plain, x))
            case Function():
                found = self.of(x)
                return tuple(found[node] for node in x.results)
            case Constant():
                value = at(x.value, self._sizes)
                return Constant, self._plain(float(value) if x.dtype.is_float else int(value))
            case Reduce():
                return Reduce, x.combine  # The shapes tell the axes.
            case Iota():
                return Iota, self._plain(x.start), self._plain(x.step) if math.prod(self._plain(x.shape)) > 1 else 1
            case Slice():
                shape = self._plain(x.shape)
                steps = tuple(step if size > 1 else 1 for step, size in zip(x.steps, shape, strict=True))
                return Slice, self._plain(x.starts), steps, shape
            case Op():
                return type(x), *map(self._plain, vars(x).values())
        return x
