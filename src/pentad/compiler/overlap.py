"""Orders a function that has effects, so that each is under way while as much as possible is computed.

Nodes keep the order of the program, with two exceptions. An effect starts before the first dear op after its operands
exist, and takes along the cheap ops that prepare them. Its result is waited for only when it is needed.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence

from pentad.graph.function import Nested
from pentad.graph.node import Effect, Elementwise, Node, ViewOp
from pentad.graph.parts import Part
from pentad.graph.views import SetSlice


def is_wait(node: Node) -> bool:
    return isinstance(node.op, Part) and node.op.position == 0 and isinstance(node.inputs[0].op, Effect)


def phases(nodes: Sequence[Node]) -> dict[Node, int]:
    """A number for each of `nodes`, which come oldest first. A start, a wait or control flow has one to itself."""
    ready: dict[Node, int] = {}  # The place in the program after which it could run.
    # What follows cheaply from the inputs and from one effect, such as a dropout's mask or a sum's mean, runs with its
    # first user. Each has that effect's wait, if any. A sum of many effects would keep them all in memory.
    loose: dict[Node, set[Node]] = {}
    dear = []  # The places of the other ops. A cut before one of them seldom keeps two ops from fusing.
    for place, node in enumerate(nodes):
        is_cheap = isinstance(node.op, ViewOp | Elementwise | SetSlice)
        follows = is_cheap or isinstance(node.op, Effect) or (isinstance(node.op, Part) and not is_wait(node))
        ready[node] = max(map(ready.__getitem__, node.inputs), default=-1) if follows or not node.inputs else place
        if is_wait(node):
            loose[node] = {node}
        elif (is_cheap or not node.inputs) and all(x in loose for x in node.inputs):
            waits = {wait for x in node.inputs for wait in loose[x]}
            if len(waits) < 2:
                loose[node] = waits
        if node.inputs and not follows:
            dear.append(place)

    times = defaultdict[Node, tuple[float, int]](lambda: (math.inf, 0))
    for place, node in reversed(list(enumerate(nodes))):
        if isinstance(node.op, Effect):  # Its own wait is dear, so one always follows.
            times[node] = min(dear[bisect.bisect(dear, ready[node])], place) - 1, 1 + place
        elif not (node in loose or isinstance(node.op, ViewOp)):
            times[node] = min(times[node], (place, 0))
        for x in node.inputs:
            times[x] = min(times[x], times[node])

    found, phase = {}, 0
    for node in sorted(nodes, key=lambda node: (times[node], not is_wait(node))):
        stands_alone = isinstance(node.op, Effect | Nested) or is_wait(node)
        found[node] = phase + stands_alone
        phase += 2 * stands_alone
    return found
