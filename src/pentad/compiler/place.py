"""The second pass: gives a device to each node that the user has left without one.

It plays the graph through on a rough model of the devices and the link between them. One candidate gives each node in
turn to the device that would finish it first. That can overlap independent work, but never pays for a transfer that
only later ops would earn back. So it competes with the candidates that give every free node to one device.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pentad.graph.control import Scan, While
from pentad.graph.function import Function, Nested, is_constant
from pentad.graph.node import Composite, Node, ViewOp, ancestors
from pentad.graph.parts import Part
from pentad.runtime.device import Device

_LINK_SECONDS, _LINK_BYTES_A_SECOND = 1e-4, 1e10
_GUESSED_TRIPS = 16


class Work(NamedTuple):
    launches: float = 0
    flops: float = 0
    nbytes: float = 0

    def seconds(self, device: Device) -> float:
        """From the device's description and never from a clock, so that a program always gives the same bits."""
        launch, flops, nbytes = device.rough_speed
        return self.launches * launch + max(self.flops / flops, self.nbytes / nbytes)


def _bytes(node: Node) -> int:
    """Without what a broadcast only repeats."""
    while node.op.repeats:
        node = node.inputs[0]
    return 0 if node.op.has_parts else node.size * node.dtype.itemsize


def _total(nodes: Sequence[Node], times: float = 1) -> Work:
    return Work(*(times * sum(each) for each in zip(Work(), *map(work, nodes), strict=True)))


def work(node: Node) -> Work:
    op = node.op
    if isinstance(op, Nested):
        times = op.length if isinstance(op, Scan) else _GUESSED_TRIPS if isinstance(op, While) else 0.5
        return _total([x for function in op.functions.values() for x in function.nodes], times)
    if not node.inputs or isinstance(op, ViewOp | Part):
        return Work()
    flops = op.flops(node) or 0
    if isinstance(op, Composite):
        inside = ancestors([op.define(*node.inputs)], stop=node.inputs.__contains__)
        flops = int(_total([x for x in inside if x not in node.inputs]).flops)
    return Work(1, flops, op.nbytes(node) or sum(map(_bytes, (node, *node.inputs))))


def _play(works: dict[Node, Work], choices: Sequence[Device], home: Device) -> tuple[float, dict[Node, Device]]:
    """When the last node is done, and where each went."""
    free_at, where = defaultdict[Device, float](float), dict[Node, Device]()
    arrives: dict[Node, dict[Device, float]] = {}

    def arrival(x: Node, device: Device) -> float:
        if is_constant(x):
            return 0
        return arrives[x].get(device, arrives[x][where[x]] + _LINK_SECONDS + _bytes(x) / _LINK_BYTES_A_SECOND)

    for node, amount in works.items():

        def finish(device: Device) -> float:
            ready = max((arrival(x, device) for x in node.inputs), default=0)
            return max(ready, free_at[device]) + amount.seconds(device) if amount.launches else ready

        if isinstance(node.op, Part) or not (node.device or amount.launches):
            device = where[node.inputs[0]] if node.inputs else home
        else:
            device = node.device or min(choices, key=finish)
        where[node], arrives[node] = device, {device: finish(device)}
        for x in node.inputs:
            arrives[x][device] = arrival(x, device)
        free_at[device] = max(free_at[device], arrives[node][device] * bool(amount.launches))
    return max((arrives[node][device] for node, device in where.items()), default=0), where


def place(outputs: Sequence[Node], choices: Sequence[Device], home: Device) -> list[Node]:
    """Without `choices`, a node without a device runs at `home`, and nothing changes."""
    if not choices:
        return list(outputs)
    works = {node: work(node) for node in ancestors(outputs)}
    plays = [_play(works, some, home) for some in [*([device] for device in choices), choices]]
    new: dict[Node, Node] = {}
    for node, device in min(plays, key=lambda play: play[0])[1].items():
        op = node.op
        if isinstance(op, Nested):
            op = op.map(lambda function: Function(function.parameters, place(function.results, choices, device)))
        is_source = not node.inputs and not isinstance(op, ViewOp)  # Its caller knows it by identity.
        new[node] = node if is_source else node.with_inputs((new[x] for x in node.inputs), op)
        if not is_source:
            new[node].device = device
    return [new[node] for node in outputs]
