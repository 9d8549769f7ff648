"""A loop whose number of steps depends on the data.

Its gradient needs each step's carry, from the last to the first. Shapes are fixed, so it cannot save them all. It keeps
a stack of a fixed number of checkpoints, and replays the steps that lie between the top one and the carry that it
needs next (Griewank, 1992). While the steps fit on the stack, each is replayed once.
"""

from collections.abc import Callable, Collection, Sequence

from pentad.graph.autodiff import by_operand, call_and_pull, or_zeros
from pentad.graph.control.loop import Loop, Nodes, Step, accumulated, empty_total
from pentad.graph.elementwise import astype, maximum, where
from pentad.graph.function import Function, staged
from pentad.graph.indexing import Gather, Scatter
from pentad.graph.node import Gradients, Node, op
from pentad.graph.parts import Part, results_of
from pentad.graph.sources import scalar
from pentad.graph.views import broadcast_to, reshape
from pentad.ir.types import float32, int64

_STACK_BYTES, _FEWEST_SLOTS, _MOST_SLOTS = 1 << 24, 8, 256


@op
class While(Loop):
    """It goes on while the first of its carry, a bool, is true. So the test is part of the body.

    The last of the carry counts the steps. Unless `grad` uses it, it goes.
    """

    trips: int | None = None  # In a lowered scan, the number of steps. Such a loop carries no bool.

    def needed(self, results: Collection[int], derivatives: bool) -> tuple[set[int], set[int]]:
        return super().needed(results if derivatives or self.trips is not None else {0, *results}, derivatives)

    def again(self, step: Step, carry: Nodes, sequences: Nodes) -> tuple[Nodes, Nodes]:
        return repeat(lambda *state: step(state, ())[0], carry), ()

    def pull(self, node: Node, seeds: dict[int, Node], wanted: Collection[int]) -> Gradients:
        parameters, carried = self.differentiated(seeds, wanted)
        (carry, _, fixed), count, size = self.split(node.inputs), len(carried), self.carried
        nbytes = sum(x.size * x.dtype.itemsize for x in carry)
        slots = min(max(_STACK_BYTES // nbytes, _FEWEST_SLOTS), _MOST_SLOTS)

        def step(_: Node, left: Node, top: Node, *state: Node) -> Nodes:
            top, stacks = _replay(self.body, fixed, left - 1, top, state[:size])
            gradient, totals = state[size : size + count], state[size + count :]
            arguments = [*(row(stack, top) for stack in stacks), *fixed]
            shares = call_and_pull(self.body, arguments, dict(zip(carried, gradient, strict=True)), parameters)
            totals = tuple(map(accumulated, totals, shares[count:]))
            return [left > 1, left - 1, top - 1, *stacks, *shares[:count], *totals]

        steps = Part(size - 1)(node)
        start = or_zeros(map(seeds.get, carried), (carry[i] for i in carried))
        start += [empty_total(node.inputs[i]) for i in parameters[count:]]
        stacks = [broadcast_to(x, (slots, *x.shape)) for x in carry]
        last = repeat(step, [steps > 0, steps, scalar(0, int64), *stacks, *start])[3 + size :]
        return by_operand(node, parameters, map(astype, last, (node.inputs[i].dtype for i in parameters)))


def repeat(step: Callable[..., Nodes], carry: Nodes) -> list[Node]:
    """Replaces `carry` by `step(*carry)` for as long as its first node is true."""
    start = [*carry, scalar(0, int64)]
    function, fixed = staged(lambda *state: [*step(*state[:-1]), state[-1] + 1], start)
    return results_of(While(function, len(start), 0), *start, *fixed)[:-1]


def _replay(body: Function, fixed: Nodes, goal: Node, top: Node, stacks: Nodes) -> tuple[Node, Nodes]:
    """Pushes checkpoints until the top one is the carry after `goal` steps. Each holds its own count of steps."""

    def push(_: Node, top: Node, *stacks: Node) -> Nodes:
        carry = [row(stack, top) for stack in stacks]
        stop = carry[-1] + _stride(goal - carry[-1], stacks[0].shape[0] - 1 - top)

        def advance(_: Node, *carry: Node) -> Nodes:
            new = body(*carry, *fixed)
            return [new[-1] < stop, *new]

        carry = repeat(advance, [carry[-1] < stop, *carry])[1:]
        return [stop < goal, top + 1, *(with_row(stack, top + 1, x) for stack, x in zip(stacks, carry, strict=True))]

    _, top, *stacks = repeat(push, [row(stacks[-1], top) < goal, top, *stacks])
    return top, stacks


def _stride(distance: Node, free: Node) -> Node:
    """How many steps lie before the next checkpoint. The distance shrinks by a constant factor from slot to slot."""
    far, slots = astype(distance, float32), astype(free, float32)
    stride = maximum(astype(far - far ** (1 - 1 / slots), int64), 1)
    return where(free <= 1, distance, where(distance <= free, 1, stride))


def _as_table(x: Node) -> Node:
    return reshape(x, (1, x.shape[0], x.size // x.shape[0]))


def row(x: Node, index: Node) -> Node:
    return reshape(Gather()(_as_table(x), reshape(index, (1, 1))), x.shape[1:])


def with_row(x: Node, index: Node, new: Node) -> Node:
    rows: Sequence[Node] = _as_table(x), reshape(index, (1, 1)), reshape(new, (1, 1, new.size))
    return reshape(Scatter(add=False)(*rows), x.shape)
