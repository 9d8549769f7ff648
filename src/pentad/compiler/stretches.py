"""Groups the nodes of one function into straight stretches, each of which becomes one plan on one device."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pentad.compiler.overlap import is_wait, phases
from pentad.graph.function import Nested, Parameter
from pentad.graph.markers import After, Move
from pentad.graph.node import Effect, Node, ViewOp, ancestors
from pentad.graph.parts import Part
from pentad.graph.sources import Input, Unwritten


class Stretch(NamedTuple):
    inputs: list[Node]  # Of other stretches, of control flow, or given.
    outputs: list[Node]


def _is_given(node: Node) -> bool:
    """Whether its value comes from elsewhere than a stretch."""
    return isinstance(node.op, Input | Parameter | Nested | Effect) or (
        isinstance(node.op, Part) and isinstance(node.inputs[0].op, Nested | Effect)
    )


def _sources(nodes: Sequence[Node]) -> dict[Node, Node | None]:
    """What a stretch must be given to have each node. It repeats broadcasts and constants for itself."""
    sources: dict[Node, Node | None] = {}
    for node in nodes:
        if not node.inputs:
            sources[node] = node if isinstance(node.op, Input | Parameter | Unwritten) else None
        else:
            is_view = isinstance(node.op, ViewOp) and not isinstance(node.op, After | Move)
            inner = sources[node.inputs[0]]
            sources[node] = inner if node.op.repeats or (is_view and inner is None) else node
    return sources


def cut(results: Sequence[Node]) -> list[Stretch | Node]:
    """The stretches, the control flow, and the effects with their waits, each after those that it needs.

    A node's stage counts the transfers and the control flow on its longest path from the inputs. A device's nodes of
    one stage cannot wait for each other through anything outside them, so they can be one stretch. But what another
    device waits for goes first, in a stretch of its own. With effects, all that holds within each of their phases.
    """
    nodes = ancestors(results)
    effects = [node for node in nodes if isinstance(node.op, Effect)]
    waited_for = {node.inputs[0] for node in nodes if is_wait(node)}
    nodes += [Part(0)(node) for node in effects if node not in waited_for]
    earliest = {node: phase * len(nodes) for node, phase in phases(nodes).items()} if effects else {}
    sources, stages = _sources(nodes), dict[Node, int]()
    operands = {node: list(filter(None, map(sources.get, node.inputs))) for node in nodes}
    for node in nodes:
        stages[node] = max((stages[x] + _crosses(x, node) for x in operands[node]), default=0)
        if isinstance(node.op, Nested):  # It comes before the stretches of its own stage.
            stages[node] = 1 + max(map(stages.__getitem__, node.inputs), default=0)
        stages[node] = max(stages[node], earliest.get(node, 0))
    urgent: set[Node] = set()
    for node in reversed(nodes):
        urgent.update(x for x in operands[node] if _crosses(x, node) or (node in urgent and stages[x] == stages[node]))

    keys: dict[Node, tuple[int, bool, str]] = {}
    for node in (node for node in nodes if not _is_given(node)):
        is_part = isinstance(node.op, Part)
        keys[node] = keys[node.inputs[0]] if is_part else (stages[node], node not in urgent, str(node.device))
    wanted = dict.fromkeys(results)
    for node in nodes:
        if isinstance(node.op, Nested | Effect):
            wanted |= dict.fromkeys(node.inputs)
        elif node in keys:
            wanted |= dict.fromkeys(x for x in operands[node] if keys.get(x) != keys[node])
    outputs = defaultdict(list)
    for node in (node for node in wanted if node in keys):
        outputs[keys[node]].append(node)

    pieces: list[tuple[tuple[Any, ...], Stretch | Node]] = [
        ((stages[x],), x) for x in nodes if isinstance(x.op, Nested | Effect) or is_wait(x)
    ]
    for key, own_outputs in outputs.items():

        def is_outside(node: Node) -> bool:
            return sources[node] is node and keys.get(node) != key

        pieces.append((key, Stretch(list(filter(is_outside, ancestors(own_outputs, is_outside))), own_outputs)))
    return [piece for _, piece in sorted(pieces, key=lambda pair: pair[0])]


def _crosses(x: Node, user: Node) -> bool:
    return x.device is not user.device and not isinstance(x.op, Parameter) and not isinstance(user.op, Part)
