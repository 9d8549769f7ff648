"""A choice between two functions, of which only one runs."""

from collections.abc import Callable, Collection, Sequence

from pentad.graph.autodiff import by_operand, call_and_pull, call_and_push
from pentad.graph.function import Function, Nested, close
from pentad.graph.node import Gradients, Node, op
from pentad.graph.parts import results_of


@op
class Cond(Nested):
    """Its first operand is the predicate. Both functions take all the operands."""

    then: Function
    otherwise: Function

    def uses(self, results: Collection[int], derivatives: bool) -> set[int]:
        return {0} | self.then.uses(results, derivatives) | self.otherwise.uses(results, derivatives)

    def trimmed(self, results: Collection[int]) -> tuple[Nested, list[int]]:
        operands, kept = sorted(self.uses(results, False)), sorted(results)
        return self.map(lambda function: function.only(operands, kept)), kept

    def each(self, predicate: Node, build: Callable[[Function], Sequence[Node]]) -> list[Node]:
        return cond(predicate, lambda: build(self.then), lambda: build(self.otherwise))

    def pull(self, node: Node, seeds: dict[int, Node], wanted: Collection[int]) -> Gradients:
        operands = sorted(self.uses(seeds, True).intersection(wanted))
        shares = self.each(node.inputs[0], lambda function: call_and_pull(function, node.inputs, seeds, operands))
        return by_operand(node, operands, shares)

    def push(self, node: Node, tangents: dict[int, Node], wanted: Collection[int]) -> dict[int, Node]:
        moving = sorted((self.then.reaches(tangents) | self.otherwise.reaches(tangents)).intersection(wanted))
        found = self.each(node.inputs[0], lambda function: call_and_push(function, node.inputs, tangents, moving)[1])
        return dict(zip(moving, found, strict=True))


def cond(predicate: Node, then: Callable[[], Sequence[Node]], otherwise: Callable[[], Sequence[Node]]) -> list[Node]:
    """The two give nodes of the same shapes and dtypes."""
    first = Node.next_serial()
    return join(predicate, first, then(), otherwise())


def join(predicate: Node, first: int, then: Sequence[Node], otherwise: Sequence[Node]) -> list[Node]:
    """The same, for branches that have been built since the serial `first`."""
    both, captured = close(first, [predicate], [*then, *otherwise])
    halves = both.results[: len(then)], both.results[len(then) :]
    return results_of(Cond(*(Function(both.parameters, half) for half in halves)), predicate, *captured)
