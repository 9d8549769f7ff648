"""What `Scan` and `While` share. Their operands are the carry, the sequences, and then what never changes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from pentad.graph.autodiff import call_and_push, is_zeros, or_zeros
from pentad.graph.elementwise import Cast, astype
from pentad.graph.function import Function, Nested
from pentad.graph.indexing import Scatter
from pentad.graph.node import Node, op
from pentad.graph.views import Reshape, full, reshape
from pentad.ir.types import accumulator

Nodes: TypeAlias = Sequence[Node]
# Takes the carry and an item of each sequence. Gives the next carry, and an item of each sequence that it makes.
Step: TypeAlias = Callable[[Nodes, Nodes], tuple[Nodes, Nodes]]


@op
class Loop(Nested):
    body: Function  # Its parameters are in the order of the operands, and its results in that of the op's.
    carried: int
    sequences: int

    def split(self, operands: Nodes) -> tuple[Nodes, Nodes, Nodes]:
        end = self.carried + self.sequences
        return operands[: self.carried], operands[self.carried : end], operands[end:]

    def again(self, step: Step, carry: Nodes, sequences: Nodes) -> tuple[Nodes, Nodes]:
        """A loop of the same kind, with another step."""
        raise NotImplementedError

    def needed(self, results: Collection[int], derivatives: bool) -> tuple[set[int], set[int]]:
        """The results of the body that must be computed for `results`, and the parameters that those need."""
        kept = set(results)
        while True:
            parameters = self.body.uses(kept, derivatives)
            if not (more := {i for i in parameters if i < self.carried} - kept):
                return kept, parameters | {i for i in kept if i < self.carried}
            kept |= more

    def varying(self, operands: Collection[int]) -> tuple[set[int], set[int]]:
        """The parameters and the results that, in some step, may have a derivative by `operands`."""
        parameters = set(operands)
        while True:
            results = self.body.reaches(parameters)
            if not (more := {i for i in results if i < self.carried} - parameters):
                return parameters, results | {i for i in parameters if i < self.carried}
            parameters |= more

    def differentiated(self, results: Collection[int], operands: Collection[int]) -> tuple[list[int], list[int]]:
        """The parameters and the results between `operands` and `results`.

        Any other would get a derivative of zeros, and zero times an infinite slope is NaN.
        """
        (needed_results, needed), (parameters, varying_results) = self.needed(results, True), self.varying(operands)
        return sorted(needed & parameters), sorted(needed_results & varying_results)

    def uses(self, results: Collection[int], derivatives: bool) -> set[int]:
        return self.needed(results, derivatives)[1]

    def trimmed(self, results: Collection[int]) -> tuple[Nested, list[int]]:
        kept, operands = map(sorted, self.needed(results, False))
        carried = sum(i < self.carried for i in operands)
        sequences = sum(i < self.carried + self.sequences for i in operands) - carried
        return replace(self, body=self.body.only(operands, kept), carried=carried, sequences=sequences), kept

    def push(self, node: Node, tangents: dict[int, Node], wanted: Collection[int]) -> dict[int, Node]:
        """One loop carries the values and their tangents."""
        parameters, results = self.differentiated(wanted, tangents)
        carry, sequences, fixed = self.split(node.inputs)
        moving = [i for i in parameters if i < self.carried + self.sequences]
        starts = or_zeros(map(tangents.get, moving), (node.inputs[i] for i in moving))
        count = sum(i < self.carried for i in moving)

        def step(state: Nodes, items: Nodes) -> tuple[Nodes, Nodes]:
            given = tangents | dict(zip(moving, [*state[self.carried :], *items[self.sequences :]], strict=True))
            arguments = [*state[: self.carried], *items[: self.sequences], *fixed]
            values, found = call_and_push(self.body, arguments, {i: given[i] for i in parameters}, results)
            return [*values[: self.carried], *found[:count]], found[count:]

        last, made = self.again(step, [*carry, *starts[:count]], [*sequences, *starts[count:]])
        return dict(zip(results, [*last[self.carried :], *made], strict=True))


def empty_total(x: Node) -> Node:
    """Where the gradients that the steps give to `x` are added up."""
    return full(x.shape, 0, x.dtype if x.dtype.is_complex else accumulator(x.dtype))


def accumulated(total: Node, share: Node) -> Node:
    """total + share. The gradient of `table[i]` is added in place, or each step would cost as much as the table."""
    terms = share.inputs if share.op.label() == "add" else [share]
    if not (scatters := [found for x in terms if (found := _scatter(x))]):
        return total + share
    for x in terms:
        total = total if _scatter(x) else total + x
    for node in scatters:
        zeros, indices, rows = node.inputs
        with node.context():
            total = reshape(node.op(reshape(total, zeros.shape), indices, astype(rows, total.dtype)), total.shape)
    return total


def _scatter(x: Node) -> Node | None:
    """The sum of some rows among zeros, if that is what `x` is."""
    while isinstance(x.op, Reshape) or (isinstance(x.op, Cast) and x.inputs[0].dtype is accumulator(x.dtype)):
        x = x.inputs[0]
    return x if isinstance(x.op, Scatter) and x.op.add and is_zeros(x.inputs[0]) else None
