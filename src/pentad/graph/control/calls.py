"""Functions that are held together only for their derivatives' sake. The compiler spells them out."""

from collections.abc import Collection

from pentad.graph.autodiff import by_operand, call_and_pull, call_and_push, or_zeros
from pentad.graph.function import Function, Nested, parameter_like
from pentad.graph.markers import After
from pentad.graph.node import Gradients, Node, Result, op


@op
class Call(Nested):
    """Its gradient computes the function again, so nothing from inside it is kept until then."""

    function: Function

    def uses(self, results: Collection[int], derivatives: bool) -> set[int]:
        return self.function.uses(results, derivatives)

    def trimmed(self, results: Collection[int]) -> tuple[Nested, list[int]]:
        return Call(self.function.only(sorted(self.uses(results, False)), sorted(results))), sorted(results)

    def pull(self, node: Node, seeds: dict[int, Node], wanted: Collection[int]) -> Gradients:
        operands, late = sorted(self.uses(seeds, True).intersection(wanted)), next(iter(seeds.values()))
        arguments = [After()(x, late) for x in node.inputs]
        return by_operand(node, operands, call_and_pull(self.function, arguments, seeds, operands))

    def push(self, node: Node, tangents: dict[int, Node], wanted: Collection[int]) -> dict[int, Node]:
        moving = sorted(self.function.reaches(tangents).intersection(wanted))
        return dict(zip(moving, call_and_push(self.function, node.inputs, tangents, moving)[1], strict=True))


@op
class Custom(Nested):
    """`graph.custom` inside a function, where a rule must be a graph too, so that it can be copied with the rest.

    Its operands are its `count` results, the arguments, and what the rule reads. The rule takes the results'
    gradients and what it reads, and gives the arguments' gradients.
    """

    rule: Function
    count: int

    @property
    def result_count(self) -> int:
        return self.count

    def result(self, position: int) -> Result:
        return (x := self.rule.parameters[position]).shape, x.dtype

    @property
    def arguments(self) -> range:
        return range(self.count, self.count + len(self.rule.results))

    def flows(self, node: Node) -> range:
        return self.arguments

    def uses(self, results: Collection[int], derivatives: bool) -> set[int]:
        return set(self.arguments if derivatives else results)

    def trimmed(self, results: Collection[int]) -> tuple[Nested, list[int]]:
        parameters = [parameter_like(self.rule.parameters[i]) for i in sorted(results)]
        return Call(Function(parameters, parameters)), sorted(results)

    def pull(self, node: Node, seeds: dict[int, Node], wanted: Collection[int]) -> Gradients:
        given = or_zeros(map(seeds.get, range(self.count)), node.inputs[: self.count])
        return by_operand(node, self.arguments, self.rule(*given, *node.inputs[self.arguments.stop :]))
