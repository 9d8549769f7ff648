"""Groups nodes into steps, so that values pass between the nodes of a step without going through memory.

The graph is walked from its outputs. A node joins the earliest step that uses it, if that step can compute
it, and is also stored if anything else uses it. A step runs where its last node stood, which is after all of
its inputs and before all of its other users, so no cycle can form.

A node that is no smaller than the one array that it comes from is not stored: each step that uses it computes it again.
So a gradient keeps an activation's input, in place of all the values between that and its result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pentad.graph.elementwise import Add, Cast
from pentad.graph.function import is_constant
from pentad.graph.node import Elementwise, LibraryOp, Node, Update
from pentad.graph.products import MatMul
from pentad.graph.reductions import Reduce
from pentad.graph.views import Broadcast, Reshape
from pentad.ir.types import Shape
from pentad.library import fused
from pentad.runtime.target import Target

_MOST_NODES = 96  # In a step. Beyond this, compiling takes longer than the traffic that it saves.
_MOST_ARRAYS = 20  # That a step reads. The time to compile it grows with their square.
_MOST_REPEATS, _LONGEST_REPEATED = 4, 24  # How many steps compute a node, and how far it is from its array.


@dataclass(eq=False)
class Step:
    """Elementwise nodes of one `shape`, and at most one of the following.

    head       an op of the library, whose epilogue they are, or an update
    reduction  a reduction of any axes, which they feed
    by_rows    any number of reductions of the last axis, and elementwise nodes on their results
    """

    position: int
    shape: Shape
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)
    reads: set[Node] = field(default_factory=set)
    head: Node | None = None
    reduction: Node | None = None
    by_rows: bool = False
    assigns: bool = False  # Whether it computes the new value of some state.

    @property
    def is_plain(self) -> bool:
        return self.head is None and self.reduction is None and not self.by_rows

    @property
    def is_one_reduction(self) -> bool:
        """Whether it ends in a reduction, has no other, and stores nothing else."""
        return self.outputs == [node for node in self.nodes if isinstance(node.op, Reduce)] == self.nodes[-1:]

    def inputs(self) -> list[Node]:
        """What the step reads from outside, apart from its head's operands."""
        inside = set(self.nodes)
        used = (self.operand(x, inside) for node in self.nodes if node is not self.head for x in node.inputs)
        return list(dict.fromkeys(x for x in used if x not in inside))

    @staticmethod
    def operand(x: Node, inside: Collection[Node]) -> Node:
        """A row's result needs no broadcast inside its step: tiles broadcast by themselves."""
        return x.inputs[0] if isinstance(x.op, Broadcast) and x.inputs[0] in inside else x


def _per_row(shape: Shape) -> Shape:
    return (*shape[:-1], 1)


def _converts_input(node: Node) -> bool:
    """As mixed precision converts a bias. Where that is then broadcast, each step converts what it reads."""
    if not isinstance(node.op, Cast):
        return False
    x = node.inputs[0]
    return not (x.inputs[0] if isinstance(x.op, Reshape) else x).inputs


def _spread_over_rows(nodes: Sequence[Node]) -> set[Node]:
    """The values, one for each row, from which something is computed that is then broadcast along the rows."""
    found: set[Node] = set()
    for node in reversed(nodes):
        if isinstance(node.op, Broadcast | Elementwise) and (node in found or isinstance(node.op, Broadcast)):
            found.update(x for x in node.inputs if x.shape == _per_row(node.shape))
    return found


def _repeatable(nodes: Sequence[Node], outputs: Collection[Node]) -> set[Node]:
    """The elementwise nodes that follow from one array, which is no larger, and from what is broadcast over it."""
    readers: defaultdict[Node, set[Node]] = defaultdict(set)
    for node in nodes:
        for x in node.inputs:
            readers[x].add(node)
    stored = {x for x, found in readers.items() if not all(isinstance(y.op, Elementwise | Reduce) for y in found)}
    stored.update(outputs)
    sources: dict[Node, tuple[Node, int]] = {}  # The array, and the distance from it.
    for node in nodes:
        if not isinstance(node.op, Elementwise) or node in stored:
            continue
        found = [sources.get(x, (x, 0)) for x in node.inputs if not x.op.repeats]
        if len({array for array, _ in found}) != 1:
            continue
        array, distance = max(found, key=lambda source: source[1])
        # If nothing else wants the array, this node may as well be stored in its place.
        replaces = readers[array] == {node} and array not in stored and isinstance(array.op, Elementwise | LibraryOp)
        if node.dtype.itemsize >= array.dtype.itemsize + replaces and distance < _LONGEST_REPEATED:
            sources[node] = array, distance + 1
    return set(sources)


def fuse(target: Target, nodes: Sequence[Node], outputs: Collection[Node], assigned: Collection[Node]) -> list[Step]:
    """`nodes` is the whole graph, oldest first. Views and inputs belong to no step."""
    spread, repeatable = _spread_over_rows(nodes), _repeatable(nodes, outputs)

    def reduces_rows(node: Node) -> bool:
        if not (isinstance(node.op, Reduce) and node.op.axes == (node.ndim - 1,)):
            return False
        # A long row that is read only once is better shared out among several programs.
        shape = node.inputs[0].shape
        return fused.takes_rows(target, shape) and (shape[-1] <= target.row_elements or node in spread)

    from_rows: set[Node] = set()  # The reductions of rows, and what is computed from them element by element.
    for node in nodes:
        if reduces_rows(node) or (isinstance(node.op, Elementwise) and not from_rows.isdisjoint(node.inputs)):
            from_rows.add(node)

    def can_join(node: Node, step: Step, stored: bool) -> bool:
        """`stored` says whether something outside the step needs the node too."""
        if len(step.nodes) >= _MOST_NODES:
            return False
        if isinstance(node.op, LibraryOp):
            # A weight's gradient would wait for the optimizer's step, and keep its operands alive until then.
            return node.op.takes_epilogue and step.is_plain and node.shape == step.shape and not step.assigns
        adds_product = isinstance(node.op, Add) and any(isinstance(x.op, MatMul) for x in node.inputs)
        if step.head and adds_product and node not in repeatable:
            return False  # In a long sum of products, each addition is the epilogue of its own.
        if len(step.reads) > _MOST_ARRAYS and sum(not is_constant(x) for x in node.inputs) > 1:
            return False
        if isinstance(node.op, Elementwise) and node.shape == step.shape:
            return not (step.reduction and stored)
        if node not in from_rows or step.head or step.reduction or node.shape != _per_row(step.shape):
            return False
        if isinstance(node.op, Elementwise):
            return fused.takes_rows(target, step.shape)
        return step.shape in (node.inputs[0].shape, node.shape)

    # For each node: the steps that could take it from registers, and the first that needs it in memory.
    users: defaultdict[Node, set[Step]] = defaultdict(set)
    needed: dict[Node, int] = dict.fromkeys(outputs, len(nodes))

    def need(node: Node, position: int) -> None:
        needed[node] = min(position, needed.get(node, position))

    def is_repeated(node: Node) -> bool:
        if _converts_input(node) and node not in needed:
            return True
        few = node in repeatable and len(users[node]) <= _MOST_REPEATS
        return few and all(node.shape == step.shape and can_join(node, step, False) for step in users[node])

    def join(node: Node, step: Step, stored: bool) -> None:
        step.nodes.insert(0, node)
        step.reads = step.reads - {node} | {x for x in node.inputs if not is_constant(x)}
        step.outputs += [node] * stored
        step.assigns |= node in assigned
        if isinstance(node.op, LibraryOp | Update):
            step.head = node
        elif isinstance(node.op, Reduce):
            step.shape = node.inputs[0].shape
            step.reduction = None if reduces_rows(node) else node
        step.by_rows |= reduces_rows(node) or (
            isinstance(node.op, Elementwise) and node in from_rows and node.shape != step.shape
        )
        for x in node.inputs:
            if step.head is node:
                need(x, step.position)
            else:
                users[x].add(step)

    steps = []
    for position, node in reversed(list(enumerate(nodes))):
        if not isinstance(node.op, Elementwise | Reduce | LibraryOp | Update):  # A view passes its users' needs on.
            for x in node.inputs:
                may_join = isinstance(node.op, Broadcast) and (x.shape == _per_row(node.shape) or _converts_input(x))
                users[x] |= users[node] if may_join else set()
                for user in () if may_join else users[node]:
                    need(x, user.position)
                if node in needed:
                    need(x, needed[node])
            continue
        if is_repeated(node):
            for user in users[node]:
                join(node, user, False)
            continue
        step = min(users[node], key=lambda user: user.position, default=None)
        stored = node in needed or len(users[node]) > 1
        if step is None or step.position >= needed.get(node, len(nodes)) or not can_join(node, step, stored):
            steps.append(step := Step(position, node.shape))
            stored = True
        join(node, step, stored)
    return sorted(steps, key=lambda step: step.position)
