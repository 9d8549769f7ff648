"""The walk, and the rules that hold for whole kinds of op."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

from pentad.graph.batching.idle import DifferentiatedAs, choose, may_vary, shielded
from pentad.graph.complex import ComplexPart
from pentad.graph.control import scan
from pentad.graph.function import Function, Parameter, staged
from pentad.graph.markers import After, Move
from pentad.graph.node import Composite, Elementwise, Gradients, LibraryOp, Node, Op, op
from pentad.graph.parts import Part
from pentad.graph.views import Alias, broadcast_to, zeros_like


def lead(x: Node, like: Node, size: int, busy: Node | None = None) -> Node:
    """`x`, which replaces `like`, with the batch axis even if its lanes are all the same."""
    if x.ndim > like.ndim:
        return x
    spread = broadcast_to(x, (size, *x.shape))
    return spread if busy is None else shielded(busy, spread)


def one_lane(x: Node) -> Node:
    return Parameter(x.shape[1:], x.dtype)()


@dataclass
class Lanes:
    """A node to replace, at least one of whose new inputs is batched."""

    node: Node
    inputs: list[Node]
    size: int
    parts: list[int]  # Of an op with several results, those that are used. Its rule gives a dictionary of them.
    busy: Node | None = None  # Within a body that only some lanes need, which those are.

    @property
    def flags(self) -> list[bool]:
        return [new.ndim > old.ndim for new, old in zip(self.inputs, self.node.inputs, strict=True)]

    @property
    def all_batched(self) -> list[Node]:
        return [lead(new, old, self.size, self.busy) for new, old in zip(self.inputs, self.node.inputs, strict=True)]


def batched(function: Function, arguments: Sequence[Node], size: int, busy: Node | None = None) -> list[Node]:
    """`function` on arguments of which some have a further first axis. A result has it too, if it depends on them."""
    new: dict[Node, Any] = dict(zip(function.parameters, arguments, strict=True))
    parts = defaultdict(set)
    for node in function.nodes:
        if isinstance(node.op, Part):
            parts[node.inputs[0]].add(node.op.position)
    for node in (node for node in function.nodes if node not in new):
        inputs = [new[x] for x in node.inputs]
        if isinstance(node.op, Part) and isinstance(inputs[0], dict):
            new[node] = inputs[0][node.op.position]
        elif any((lanes := Lanes(node, inputs, size, sorted(parts.get(node, ())), busy)).flags):
            with node.context():
                new[node] = _replacement(lanes)
        else:
            new[node] = node.with_inputs(inputs)
    return [new[node] for node in function.results]


def _replacement(lanes: Lanes) -> Any:
    """A product or a gather gives no lanes to an operand that they share: its gradient sums over them in one op."""
    op, busy, pairs = lanes.node.op, lanes.busy, list(zip(lanes.inputs, lanes.flags, strict=True))
    result = rule(op, lanes)
    if busy is None or not isinstance(op, LibraryOp) or not any(may_vary(x) and not flag for x, flag in pairs):
        return result
    # So an idle lane must be 0 in both factors of that sum.
    zeroed = [choose(busy, x, 0) if flag and may_vary(x) else x for x, flag in pairs]
    return DifferentiatedAs()(result, choose(busy, rule(op, replace(lanes, inputs=zeroed)), 0))


def mapped(
    build: Callable[..., Sequence[Node]], arguments: Sequence[Node], flags: Sequence[bool], busy: Node | None = None
) -> list[Node]:
    """What `build` makes of one lane of the flagged arguments, for every lane."""
    function, captured = staged(build, [one_lane(x) if flag else x for x, flag in zip(arguments, flags, strict=True)])
    size = arguments[list(flags).index(True)].shape[0]
    results = batched(function, [*arguments, *captured], size, busy)
    return [lead(x, like, size, busy) for x, like in zip(results, function.results, strict=True)]


@singledispatch
def rule(self: Op, lanes: Lanes) -> Any:
    """One lane after another, which is right for any op. Users' kernels go this way."""
    flags = lanes.flags

    def step(_: Sequence[Node], items: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
        own = iter(items)
        node = lanes.node.with_inputs(next(own) if flag else x for x, flag in zip(lanes.inputs, flags, strict=True))
        return [], [Part(i)(node) for i in lanes.parts] if self.has_parts else [node]

    _, results = scan(step, [], [x for x, flag in zip(lanes.inputs, flags, strict=True) if flag], lanes.size)
    return dict(zip(lanes.parts, results, strict=True)) if self.has_parts else results[0]


in_turn = rule.dispatch(object)


@rule.register
def _(self: Elementwise | DifferentiatedAs, lanes: Lanes) -> Node:
    return self(*lanes.all_batched)


@rule.register
def _(self: Alias | After | Move | ComplexPart, lanes: Lanes) -> Node:
    return self(*lanes.inputs)


@op
class Mapped(Composite):
    """A named op in every lane. It keeps the op's own derivative, which its definition may lack."""

    inner: Composite

    def label(self) -> str:
        return self.inner.label()

    def define(self, *inputs: Node) -> Node:
        return mapped(lambda *lane: [self.inner.define(*lane)], inputs, [True] * len(inputs))[0]

    def backward(self, node: Node, gradient: Node) -> Gradients:
        def shares(g: Node, *lane: Node) -> list[Node]:
            found = self.inner.backward(self.inner(*lane), g)
            return [share or zeros_like(x) for share, x in zip(found, lane, strict=True)]

        return mapped(shares, [gradient, *node.inputs], [True] * (1 + len(node.inputs)))


@rule.register
def _(self: Composite, lanes: Lanes) -> Node:
    if not self.has_own_derivative:
        return mapped(lambda *lane: [self.define(*lane)], lanes.inputs, lanes.flags, lanes.busy)[0]
    return Mapped(self)(*lanes.all_batched)
