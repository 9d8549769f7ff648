"""From a traced graph to something that runs, by way of the four passes."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from pentad.compiler.dataflow import Dataflow
from pentad.compiler.executable import Executable, Program
from pentad.compiler.executor import Executor
from pentad.compiler.optimize import optimize
from pentad.compiler.partition import partition
from pentad.compiler.place import place
from pentad.compiler.prune import prune
from pentad.graph.function import Nested
from pentad.graph.node import Effect, Node, ancestors
from pentad.runtime.device import Device
from pentad.runtime.target import Target
from pentad.runtime.view import Form

Runnable: TypeAlias = Executable | Executor


class Graph(NamedTuple):
    """An output lies on its node's device. `assigns` pairs an output with the input whose new value it is."""

    home: Device  # Of the nodes that name none, unless there are `choices`.
    inputs: Sequence[Node]
    forms: Sequence[Form]
    outputs: Sequence[Node]
    assigns: Sequence[tuple[int, int]] = ()
    choices: Sequence[Device] = ()


class Passes:
    """The outputs after each pass. With a `target`, the code for the graph's home is made for that."""

    def __init__(self, graph: Graph, target: Target | None = None) -> None:
        self.graph, self._target = graph, target or graph.home.target
        self.pruned = prune(graph.outputs)
        self.placed = place(self.pruned, graph.choices, graph.home)
        self.optimized = optimize(self.placed, graph.home)

    def target_of(self, device: Device) -> Target:
        return self._target if device is self.graph.home else device.target

    def partitioned(self) -> Dataflow | Program:
        """One straight stretch on one device needs no executor."""
        home, inputs, forms, _, assigns, _ = self.graph
        nodes = [*inputs, *ancestors(self.optimized)]
        if any(isinstance(node.op, Nested | Effect) or node.device not in (None, home) for node in nodes):
            return partition(inputs, forms, self.optimized, assigns, home, self.target_of)
        return Program(self._target, inputs, forms, self.optimized, assigns)


def compile_graph(graph: Graph) -> Runnable:
    lowered = Passes(graph).partitioned()
    return Executable(graph.home, lowered) if isinstance(lowered, Program) else Executor(lowered)
