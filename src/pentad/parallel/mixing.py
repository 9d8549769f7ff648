"""Finds an op that takes one rank's features for all of them, such as a softmax after a column-parallel layer.

It follows the axis that is split from the weights forward through the graph. Where it cannot tell what becomes of the
axis it stops, so it may miss such an op.
"""

import math
from collections.abc import Iterable, Mapping

from pentad.graph.activations import Gelu
from pentad.graph.convolution import Conv
from pentad.graph.neural import LogSoftmax, Softmax
from pentad.graph.node import Elementwise, Node
from pentad.graph.normalization import Standardize
from pentad.graph.products import MatMul
from pentad.graph.reductions import Reduce
from pentad.graph.views import Broadcast, Permute, Reshape


def _mixed_axes(node: Node) -> tuple[int, ...]:
    if isinstance(node.op, Softmax | LogSoftmax):
        return (node.ndim - 1,)
    return node.op.axes if isinstance(node.op, Reduce | Standardize) else ()


def _after(node: Node, position: int, axis: int) -> int | None:
    """The axis of `node` that is split, if its input at `position` is split along `axis`."""
    x = node.inputs[position]
    match node.op:
        case Permute(order):
            return order.index(axis)
        case Reshape() if x.shape[axis] > 1:
            # Cut into heads and their features, the axis lives on in the heads. A single head leaves that unclear.
            starts = [i for i in range(node.ndim) if math.prod(node.shape[:i]) == math.prod(x.shape[:axis])]
            return starts[0] if len(starts) == 1 else None
        case MatMul() if axis != x.ndim - 1 - position:  # Any but the summed axis.
            return axis + node.ndim - x.ndim
        case Conv() if (position, axis) == (1, 0):
            return 1
        case Broadcast() | Elementwise() | Gelu():
            # A rank's only feature may be spread along an axis that is not split.
            return axis + node.ndim - x.ndim if node.shape[axis - x.ndim] == x.shape[axis] else None
    return axis if _mixed_axes(node) else None


def first_mixer(nodes: Iterable[Node], weights: Mapping[Node, int]) -> Node | None:
    """`nodes` come oldest first, and `weights` has the axis along which each is split."""
    split = dict(weights)
    for node in nodes:
        for position, x in enumerate(node.inputs):
            if x in split and split[x] in _mixed_axes(node):
                return node
            if x in split and (axis := _after(node, position, split[x])) is not None:
                split[node] = axis
    return None
