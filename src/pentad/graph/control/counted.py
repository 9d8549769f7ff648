"""A loop over the first axis of some sequences, whose number of steps is known."""

from collections.abc import Collection

from pentad.graph.autodiff import by_operand, call_and_pull, or_zeros
from pentad.graph.control.loop import Loop, Nodes, Step, accumulated, empty_total
from pentad.graph.elementwise import astype
from pentad.graph.function import Parameter, staged
from pentad.graph.node import Gradients, Node, Result, op
from pentad.graph.parts import Part, results_of
from pentad.graph.views import full


@op
class Scan(Loop):
    """The last sequences that it makes are the carry at the start of each step. Unless `grad` uses them, they go."""

    length: int
    reverse: bool
    unroll: int

    def result(self, position: int) -> Result:
        shape, dtype = super().result(position)
        return (self.length,) * (position >= self.carried) + shape, dtype

    def again(self, step: Step, carry: Nodes, sequences: Nodes) -> tuple[Nodes, Nodes]:
        return scan(step, carry, sequences, self.length, self.reverse, self.unroll)

    def pull(self, node: Node, seeds: dict[int, Node], wanted: Collection[int]) -> Gradients:
        """A scan the other way, each of whose steps computes the forward one again from its carry."""
        parameters, results = self.differentiated(seeds, wanted)
        _, sequences, fixed = self.split(node.inputs)
        carried, made = [i for i in results if i < self.carried], [i for i in results if i >= self.carried]
        summed = [i for i in parameters if i >= self.carried + self.sequences]
        stacked = [i for i in parameters if self.carried <= i < self.carried + self.sequences]
        history = [Part(i)(node) for i in range(self.result_count - self.carried, self.result_count)]
        count, end = len(carried), self.carried + self.sequences

        def step(state: Nodes, items: Nodes) -> tuple[Nodes, Nodes]:
            given = dict(zip(results, [*state[:count], *items[end:]], strict=True))
            shares = call_and_pull(self.body, [*items[:end], *fixed], given, [*carried, *summed, *stacked])
            totals = map(accumulated, state[count:], shares[count:])
            return [*shares[:count], *totals], shares[len(state) :]

        start = or_zeros(map(seeds.get, carried), (node.inputs[i] for i in carried))
        start += [empty_total(node.inputs[i]) for i in summed]
        items = [*history, *sequences, *(seeds[i] for i in made)]
        last, stacks = scan(step, start, items, self.length, not self.reverse, self.unroll)
        order = [*carried, *summed, *stacked]
        shares = (astype(x, node.inputs[i].dtype) for i, x in zip(order, [*last, *stacks], strict=True))
        return by_operand(node, order, shares)


def scan(
    step: Step, carry: Nodes, sequences: Nodes, length: int, reverse: bool = False, unroll: int = 1
) -> tuple[Nodes, Nodes]:
    """The last carry, and the sequences that the steps make."""
    count = len(carry)

    def body(*parameters: Node) -> Nodes:
        new, items = step(parameters[:count], parameters[count:])
        return [*new, *items, *parameters[:count]]

    function, fixed = staged(body, [*carry, *(Parameter(x.shape[1:], x.dtype)() for x in sequences)])
    end = len(function.results) - count
    if not length:
        return carry, [full((0, *x.shape), 0, x.dtype) for x in function.results[count:end]]
    results = results_of(Scan(function, count, len(sequences), length, reverse, unroll), *carry, *sequences, *fixed)
    return results[:count], results[count:end]
