"""Decides where and when each node runs.

A graph of Pentad has concrete shapes, and an ONNX model computes its shapes. Most of that arithmetic starts from other
shapes, which are known while tracing, and the host does it then. Where a shape needs a tensor's elements, the model is
cut: the piece before runs, the value is read, and the piece after is traced for it.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from pentad.onnx.graph import Graph, Node
from pentad.onnx.registry import OPS


@dataclass
class Piece:
    nodes: list[Node] = field(default_factory=list)
    is_eager: bool = False
    downloads: list[str] = field(default_factory=list)  # Those of its inputs that it needs on the host too.
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def at(node: Node, positions: Collection[int]) -> list[str]:
    return [name for i, name in enumerate(node.inputs) if i in positions and name]


def _elements_read(node: Node) -> list[str]:
    like = OPS[node.op].like
    return [name for i, name in enumerate(node.inputs) if name and i not in like] if like else node.reads()


class Steps:
    def __init__(self, graph: Graph, constants: Collection[str]) -> None:
        """`constants` are known at loading. Whatever else the graph does not compute comes with each call."""
        self.at_loading: list[Node] = []
        self.on_host: set[Node] = set()
        self.pieces: list[Piece] = []
        fixed, varying, rest = set(constants), {*graph.inputs, *graph.captured()} - set(constants), []
        for node in graph.nodes:
            op = OPS[node.op]
            if fixed.issuperset(node.reads()) and not (op.random or node.bodies):
                self.at_loading.append(node)
                fixed.update(node.outputs)
                continue
            rest.append(node)
            if op.random or op.eager or not varying.isdisjoint(_elements_read(node)):
                varying.update(node.outputs)

        wanted: set[str] = set()
        for node in reversed(graph.nodes):
            if not wanted.isdisjoint(node.outputs) and varying.isdisjoint(node.outputs):
                self.on_host.add(node)
                wanted.update(_elements_read(node))
            wanted.update(at(node, OPS[node.op].host))

        self._cut(rest, varying)
        needed = set(graph.outputs)
        for piece in reversed(self.pieces):
            made = {name for node in piece.nodes for name in node.outputs}
            piece.outputs = sorted(made & needed)
            used = dict.fromkeys(name for node in piece.nodes for name in node.reads())
            piece.inputs = [name for name in used if name not in made and name not in fixed]
            needed.update(used)
        self.kept = needed & fixed  # The constants that a call uses.

    def _cut(self, nodes: list[Node], varying: set[str]) -> None:
        made: set[str] = set()
        for node in nodes:
            downloads = [name for name in at(node, OPS[node.op].host) if name in varying]
            is_eager = OPS[node.op].eager
            if not self.pieces or is_eager or self.pieces[-1].is_eager or not made.isdisjoint(downloads):
                self.pieces.append(Piece(is_eager=is_eager))
                made = set()
            self.pieces[-1].nodes.append(node)
            self.pieces[-1].downloads += [name for name in downloads if name not in self.pieces[-1].downloads]
            made.update(node.outputs)
