"""A graph with parameters, and the kind of op that holds such graphs.

A body is built by ordinary code, which may use any node from outside. `close` then turns those nodes into further
parameters, and the op gets them as operands. So no transformation has to look for what a body captures.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from pentad.errors import TraceError
from pentad.graph.markers import After, Move
from pentad.graph.node import Gradients, Node, Op, Result, ViewOp, ancestors, op
from pentad.graph.sources import Constant, Input
from pentad.graph.views import Alias, stops_gradient
from pentad.ir.lazy import lazy
from pentad.ir.types import DType, Shape, bool_


@op
class Parameter(Op):
    shape: Shape
    dtype: DType

    def infer(self) -> Result:
        return self.shape, self.dtype


def parameter_like(x: Node) -> Node:
    return Parameter(x.shape, x.dtype)()


def escaped(node: Node) -> TraceError:
    return TraceError(
        "A tensor from inside a function given to cond, while_loop, scan, vmap or checkpoint is used outside it. "
        "Return it from that function." + (f"\n  {node.location}" if node.location else "")
    )


def substitute(results: Sequence[Node], new: dict[Node, Node]) -> list[Node]:
    """Copies of `results` and their ancestors, back to the nodes that `new` replaces. It adds the copies to `new`."""
    for node in ancestors(results, stop=new.__contains__):
        if node not in new:
            new[node] = node.with_inputs(new[x] for x in node.inputs)
    return [new[node] for node in results]


class Function:
    """Its results depend on its parameters alone. Two are equal if they have the same ops, joined in the same way."""

    def __init__(self, parameters: Iterable[Node], results: Iterable[Node]) -> None:
        self.parameters, self.results = tuple(parameters), tuple(results)

    def __call__(self, *arguments: Node) -> list[Node]:
        return substitute(self.results, dict(zip(self.parameters, arguments, strict=True)))

    @lazy
    def nodes(self) -> list[Node]:
        return list(dict.fromkeys([*self.parameters, *ancestors(self.results)]))

    @lazy
    def _key(self) -> tuple[Any, ...]:
        places = {node: i for i, node in enumerate(self.nodes)}
        lines = tuple((node.op, node.device, *map(places.get, node.inputs)) for node in self.nodes)
        return hash(lines), lines, *map(places.get, self.results)

    def __hash__(self) -> int:
        return self._key[0]

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Function) and self._key == other._key)

    def only(self, parameters: Iterable[int], results: Iterable[int]) -> Function:
        return Function((self.parameters[i] for i in parameters), (self.results[i] for i in results))

    def uses(self, results: Iterable[int], derivatives: bool) -> set[int]:
        """The parameters that those results need or, with `derivatives`, can be differentiated by."""
        found = find_uses([self.results[i] for i in results], derivatives)
        return {i for i, x in enumerate(self.parameters) if x in found}

    def reaches(self, parameters: Iterable[int]) -> set[int]:
        """The results whose derivative by those parameters may not be zero."""
        found = varying(self.nodes, [self.parameters[i] for i in parameters])
        return {i for i, x in enumerate(self.results) if x in found}


def is_constant(node: Node) -> bool:
    """Whether it is one number that is known now, perhaps repeated, and that nothing is differentiated by."""
    for _ in range(8):  # Asked of every link of a long chain of views, a search to its end would be quadratic.
        if not isinstance(node.op, ViewOp) or len(node.inputs) != 1 or isinstance(node.op, After | Alias | Move):
            break
        node = node.inputs[0]
    return isinstance(node.op, Constant)


def close(first: int, parameters: Sequence[Node], results: Sequence[Node]) -> tuple[Function, list[Node]]:
    """The function of the nodes made since the serial `first`, and the older nodes that it takes after `parameters`."""
    own = set(parameters)

    def is_outside(node: Node) -> bool:
        # An op with several results is no value, so one of those results is passed, however late it was picked.
        born = node.inputs[0] if node.inputs and node.inputs[0].op.has_parts else node
        return isinstance(node.op, Input) or (born.serial < first and not is_constant(node))

    nodes = [node for node in ancestors(results, stop=is_outside) if node not in own]
    captured = list(filter(is_outside, nodes))
    if strays := [node for node in nodes if isinstance(node.op, Parameter) and node.serial >= first]:
        raise escaped(strays[0])
    new = {x: parameter_like(x) for x in (*parameters, *captured)}
    return Function(list(new.values()), substitute(results, new)), captured


def staged(build: Callable[..., Sequence[Node]], like: Iterable[Node]) -> tuple[Function, list[Node]]:
    """`close` for what `build` makes of new parameters, which have the shapes and dtypes of `like`."""
    first = Node.next_serial()
    parameters = [parameter_like(x) for x in like]
    return close(first, parameters, build(*parameters))


class Nested(Op):
    """An op with several results, some of whose fields are functions."""

    has_parts = takes_complex = True

    def infer(self, *inputs: Node) -> Result:
        return (), bool_

    @property
    def result_count(self) -> int:
        return len(self.main.results)

    @property
    def main(self) -> Function:
        """The function whose results are like the op's."""
        return next(iter(self.functions.values()))

    def result(self, position: int) -> Result:
        return (x := self.main.results[position]).shape, x.dtype

    @property
    def functions(self) -> dict[str, Function]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]
        return {name: value for name, value in values.items() if isinstance(value, Function)}

    def map(self, change: Callable[[Function], Function]) -> Self:
        return replace(self, **{name: change(f) for name, f in self.functions.items()})  # type: ignore[type-var]

    def uses(self, results: Collection[int], derivatives: bool) -> set[int]:
        """As `Function.uses`, of its operands."""
        raise NotImplementedError

    def trimmed(self, results: Collection[int]) -> tuple[Nested, list[int]]:
        """An op of only the operands that `uses` names, and which of this one's results it gives."""
        raise NotImplementedError

    def pull(self, node: Node, seeds: dict[int, Node], wanted: Collection[int]) -> Gradients:
        """Its `backward`. Only the operands in `wanted` need a share."""
        raise NotImplementedError

    def push(self, node: Node, tangents: dict[int, Node], wanted: Collection[int]) -> dict[int, Node] | None:
        """The tangents of the results in `wanted`, from those of some operands. None derives them from `pull`."""
        return None


@dataclass
class Use:
    parts: dict[int, Node] = field(default_factory=dict)  # Of an op with several results: a node that picks each.
    inputs: Sequence[int] = ()


def _has_derivative(node: Node) -> bool:
    return node.op.has_parts or node.dtype.part.is_float


def flows(node: Node) -> list[int]:
    """The positions of the inputs by which `node` has a derivative."""
    return [] if stops_gradient(node) else [i for i in node.op.flows(node) if _has_derivative(node.inputs[i])]


def varying(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """Those of `nodes`, which come oldest first, whose derivative by `sources` may not be zero."""
    found = set(sources)
    for node in nodes:
        is_near = _has_derivative(node) and not found.isdisjoint(node.inputs)  # Which is quicker to tell.
        if is_near and any(node.inputs[i] in found for i in flows(node)):
            found.add(node)
    return found


def find_uses(
    results: Sequence[Node], derivatives: bool, stop: Callable[[Node], bool] = lambda _: False
) -> dict[Node, Use]:
    """What of each node `results` need, the oldest first. With `derivatives`, what their derivatives need."""
    found = {node: Use() for node in results if _has_derivative(node) or not derivatives}
    nodes = ancestors(results, stop)
    for node in reversed(nodes):
        if (use := found.get(node)) is None or stop(node):
            continue
        use.inputs = flows(node) if derivatives else range(1 if isinstance(node.op, Alias) else len(node.inputs))
        if isinstance(node.op, Nested):
            use.inputs = sorted(node.op.uses(use.parts, derivatives).intersection(use.inputs))
        for x in (node.inputs[i] for i in use.inputs):
            parts = found.setdefault(x, Use()).parts
            if x.op.has_parts:
                parts[node.op.position] = node  # type: ignore[attr-defined]
    return {node: found[node] for node in nodes if node in found}
