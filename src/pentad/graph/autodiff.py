"""Differentiation: one walk through a graph, backward or forward, which builds more graph.

An op has one rule, `backward`, and it is linear in the gradient. So differentiating the rule by that gradient
transposes it, which gives the forward rule.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from pentad.graph.function import Function, Nested, Use, find_uses, flows, varying
from pentad.graph.node import Composite, Gradients, Node, ancestors
from pentad.graph.parts import Gathered
from pentad.graph.sources import Constant
from pentad.graph.views import Alias, Broadcast, Permute, SetSlice, Slice, zeros_like

_MOST_PARTS = 16  # Searching a longer chain for each new part would be quadratic.


def or_zeros(found: Iterable[Node | None], like: Iterable[Node]) -> list[Node]:
    return [zeros_like(x) if each is None else each for each, x in zip(found, like, strict=True)]


def gradients(output: Node, seed: Node, inputs: Sequence[Node]) -> list[Node]:
    """The gradient of sum(output × seed) by each of `inputs`, which are taken as independent."""
    return or_zeros(pull_back([(output, seed)], inputs), inputs)


def pull_back(seeds: Sequence[tuple[Node, Node]], inputs: Sequence[Node]) -> Gradients:
    """The same for a sum over several pairs of an output and its seed, with None for zero."""
    wanted = set(inputs)
    oldest = min((x.serial for x in inputs), default=Node.next_serial())
    nodes = ancestors([output for output, _ in seeds], stop=lambda node: node in wanted or node.serial < oldest)
    active = varying(nodes, wanted)
    # Asked before any rule runs, because a user's rule changes the answer for the next `grad` further out.
    paths = {node: [i for i in flows(node) if node.inputs[i] in active] for node in active - wanted}
    totals: dict[Node, Node] = {}
    for output, seed in seeds:
        totals[output] = totals[output] + seed if output in totals else seed
    for node in reversed(nodes):
        if node in totals and node in paths:
            with node.context():  # A derivative belongs to the line and the device of its op.
                shares = _shares(node, totals.pop(node), paths[node])
                for x, share in ((node.inputs[i], shares[i]) for i in paths[node]):
                    if share is not None:
                        totals[x] = _added(totals[x], share) if x in totals else share
    return [totals.get(x) for x in inputs]


def _added(total: Any, share: Any) -> Any:
    """total + share, in the form that is cheapest when an unrolled loop has many shares."""
    if isinstance(share, Node):
        # A slice's share is a part among zeros. Adding all of it, n slices would cost n times the whole.
        if isinstance(share.op, SetSlice) and is_zeros(share.inputs[0]):
            where, part = share.op.where, share.inputs[1]
            return share.op(total, part if _is_untouched(total, where) else where(total) + part)
        # Before the transpose, the sum of a weight's gradients can be the epilogue of each product.
        if isinstance(share.op, Permute) and share.op == total.op:
            return share.op(total.inputs[0] + share.inputs[0])
    return total + share


def _is_untouched(total: Node, where: Slice) -> bool:
    """Whether `total` is a few parts among zeros, none of them at `where`. So are the gradients of a split."""
    for _ in range(_MOST_PARTS):
        if not (isinstance(total.op, SetSlice) and total.op.where.misses(where)):
            break
        total = total.inputs[0]
    return is_zeros(total)


def is_zeros(x: Node) -> bool:
    return isinstance(x.op, Broadcast) and isinstance(source := x.inputs[0].op, Constant) and source.value == 0


def _shares(node: Node, gradient: Any, wanted: Collection[int]) -> Gradients:
    if isinstance(node.op, Nested):
        return node.op.pull(node, gradient, wanted)
    if isinstance(node.op, Composite) and not node.op.has_own_derivative:
        # The definition is built again here. Under `jit`, the compiler merges it with the first.
        marked = [Alias()(x) for x in node.inputs]
        return pull_back([(node.op.define(*marked), gradient)], marked)
    return node.op.backward(node, gradient)


def push_forward(outputs: Sequence[Node], given: Mapping[Node, Node]) -> Gradients:
    """How fast each output changes while the keys of `given` change at the rates of its values. None is zero."""
    oldest = min((x.serial for x in given), default=Node.next_serial())
    found: dict[Node, Any] = dict(given)
    for node, use in find_uses(outputs, True, lambda node: node in given or node.serial < oldest).items():
        if tangents := {i: found[x] for i in use.inputs if found.get(x := node.inputs[i]) is not None}:
            with node.context():
                found[node] = _tangent(node, use, tangents)
    return [found.get(node) for node in outputs]


def _tangent(node: Node, use: Use, tangents: dict[int, Any]) -> Any:
    if isinstance(several := next(iter(tangents.values())), dict):
        return several.get(node.op.position)  # type: ignore[attr-defined]
    if isinstance(node.op, Nested) and (pushed := node.op.push(node, tangents, use.parts)) is not None:
        return pushed
    # The transpose of a linear rule does not depend on where it is taken, so these zeros are never computed.
    seeds = {i: Alias()(zeros_like(x)) for i, x in (use.parts or {0: node}).items()}
    shares = _shares(node, Gathered(seeds) if node.op.has_parts else seeds[0], tangents)
    found = pull_back([(share, t) for i, t in tangents.items() if (share := shares[i])], list(seeds.values()))
    return dict(zip(seeds, found, strict=True)) if node.op.has_parts else found[0]


def call_and_pull(
    function: Function, arguments: Sequence[Node], seeds: Mapping[int, Node], wanted: Sequence[int]
) -> list[Node]:
    """Computes `function` again, for the gradients of the arguments `wanted`. `seeds` are by result."""
    marked = [Alias()(x) for x in arguments]
    results, inputs = function(*marked), [marked[i] for i in wanted]
    return or_zeros(pull_back([(results[i], seed) for i, seed in seeds.items()], inputs), inputs)


def call_and_push(
    function: Function, arguments: Sequence[Node], tangents: Mapping[int, Node], wanted: Sequence[int]
) -> tuple[list[Node], list[Node]]:
    """The results of `function`, and the tangents of those in `wanted`. `tangents` are by argument."""
    marked = [Alias()(x) for x in arguments]
    results = function(*marked)
    outputs = [results[i] for i in wanted]
    return results, or_zeros(push_forward(outputs, {marked[i]: t for i, t in tangents.items()}), outputs)


def by_operand(node: Node, positions: Iterable[int], shares: Iterable[Node]) -> Gradients:
    found = dict(zip(positions, shares, strict=True))
    return [found.get(i) for i in range(len(node.inputs))]
