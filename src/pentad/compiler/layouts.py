"""Chooses where a stored node's elements lie, from what its users will want. So most reshapes and joins copy nothing.

Wishes travel from the outputs back through views, to the node that writes the memory.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence

from pentad.graph.complex import Complex
from pentad.graph.elementwise import RowMajorCopy
from pentad.graph.function import is_constant
from pentad.graph.node import Node, Update, ViewOp
from pentad.graph.views import Permute, Reshape, SetSlice, Slice
from pentad.library.conv import channels_last
from pentad.runtime.view import ALIGNMENT, View

_LINE = 128  # Bytes. Padded rows start at multiples of this,
_SHORTEST_PADDED = 32 * _LINE  # and only long ones are padded, so that little is wasted.


class Layouts:
    def __init__(self, nodes: Sequence[Node], outputs: Collection[Node], assigned: Collection[Node]) -> None:
        self._uses = Counter([*outputs, *(x for node in nodes for x in node.inputs)])
        plain = [*assigned, *(node for node in outputs if isinstance(node.op, RowMajorCopy | Complex))]
        self._orders: dict[Node, Sequence[int]] = {node: range(node.ndim) for node in plain}
        self._returned, self._dense = set(outputs), set(outputs)
        self._homes: dict[Node, View] = {}
        # For each `SetSlice`, the memory of its chain if that overwrites every element, and otherwise None.
        self.joins: dict[Node, View | None] = {}
        for node in reversed(nodes):
            self._pass_back(node)

    def new(self, node: Node, order: Sequence[int], takes_strides: bool) -> View:
        """Memory for a node whose kernel would like to write in `order`, and may or may not take gaps."""
        if takes_strides and (home := self._homes.get(node)) and home.order[-1:] == tuple(order[-1:]):
            return home
        # What is returned is row-major, unless it is images that the next convolution wants as they are.
        order = self._orders.get(node, order)
        if node in self._returned and not (node.ndim > 2 and tuple(order) == channels_last(node.ndim)):
            order = range(node.ndim)
        if takes_strides and node.ndim > 1 and order[-1] == node.ndim - 1 and node not in self._dense:
            return _with_aligned_rows(node, order)
        return View.empty(node.shape, node.dtype, order)

    def is_piece(self, node: Node) -> bool:
        return node in self._homes

    def _pass_back(self, node: Node) -> None:
        op, order = node.op, self._orders.get(node)
        if isinstance(op, SetSlice) and node not in self.joins:
            self._find_join(node)
        if not (isinstance(op, ViewOp) and node.inputs):
            if isinstance(op, Update):  # It works in place only where there are no gaps.
                self._dense.update(node.inputs[i] for i in op.updated())
            return
        x = node.inputs[0]
        if node in self._dense or (isinstance(op, Reshape) and _long_axes(node)[-1:] != _long_axes(x)[-1:]):
            self._dense.add(x)
        wish = _undone(node, View.empty(node.shape, node.dtype, order)) if order and x not in self._returned else None
        if wish and wish.order[-1:] == (x.ndim - 1,):  # The last axis stays, so that no kernel is made to transpose.
            self._orders.setdefault(x, wish.order)
        elif isinstance(op, Reshape) and len(_long_axes(node)) < len(_long_axes(x)):
            self._orders[x] = range(x.ndim)
        if (home := self._homes.get(node)) and self._uses[x] == 1 and (earlier := _undone(node, home)):
            self._homes[x] = earlier

    def _find_join(self, last: Node) -> None:
        """A concatenation is such a chain. A piece that has no other user is computed where it belongs."""
        chain = [last]
        while isinstance((start := chain[-1].inputs[0]).op, SetSlice) and self._uses[start] == 1:
            chain.append(start)
        places = [link.op.where for link in chain if isinstance(link.op, SetSlice)]
        is_join = is_constant(start) and _fill(places, last)
        whole = View.empty(last.shape, last.dtype, None if last in self._returned else self._orders.get(last))
        for link, place in zip(chain, places, strict=True):
            self.joins[link] = whole if is_join else None
            if is_join and self._uses[link.inputs[1]] == 1:
                self._homes[link.inputs[1]] = place.view(whole)


def _long_axes(node: Node) -> list[int]:
    return [size for size in node.shape if size > 1]


def _undone(node: Node, view: View) -> View | None:
    """Where the operand of a view must lie, for the node to lie at `view`."""
    if isinstance(node.op, Permute):
        return view.permute([node.op.order.index(axis) for axis in range(node.ndim)])
    return view.try_reshape(node.inputs[0].shape) if isinstance(node.op, Reshape) else None


def _fill(places: Sequence[Slice], whole: Node) -> bool:
    """Whether they lie side by side along one axis, and leave nothing out."""
    if not all(isinstance(place, Slice) for place in places):  # PyTorch's `as_strided` writes through other views.
        return False
    cut = {axis for place in places for axis, size in enumerate(place.shape) if size != whole.shape[axis]}
    if len(cut) != 1 or any(set(place.steps) != {1} for place in places):
        return False
    (axis,) = cut
    starts, sizes = zip(*sorted((place.starts[axis], place.shape[axis]) for place in places), strict=True)
    return (*starts, whole.shape[axis]) == tuple(itertools.accumulate(sizes, initial=0))


def _with_aligned_rows(node: Node, order: Sequence[int]) -> View:
    """Wide loads and a GPU's copy engine need rows that start aligned, which those of an odd vocabulary would not."""
    size, step = node.shape[-1], _LINE // node.dtype.itemsize
    is_ragged = (row := size * node.dtype.itemsize) >= _SHORTEST_PADDED and row % ALIGNMENT
    padded = View.empty((*node.shape[:-1], -(-size // step) * step if is_ragged else size), node.dtype, order)
    return padded.crop(node.shape) if is_ragged else padded
