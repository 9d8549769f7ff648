"""The rules of views, reductions and the library's ops. Most fold the lanes into an axis that the op already has."""

from dataclasses import replace
from typing import Any

from pentad.graph.attention import AttentionByKeys, AttentionByQueries, FusedAttention
from pentad.graph.batching.walk import Lanes, in_turn, rule
from pentad.graph.convolution import Conv, ConvInputGradient, ConvWeightGradient
from pentad.graph.fourier import Fourier
from pentad.graph.indexing import Gather, Scatter
from pentad.graph.node import Node
from pentad.graph.ordering import ArgSort, Scan
from pentad.graph.parts import Part
from pentad.graph.pooling import MaxPool, SpreadPool, SumPool
from pentad.graph.products import MatMul
from pentad.graph.reductions import Reduce
from pentad.graph.searching import Search
from pentad.graph.template import ChosenProduct
from pentad.graph.views import (
    Broadcast,
    Permute,
    Reshape,
    SetSlice,
    Slice,
    broadcast_to,
    matrix_transpose,
    move_axis,
    reshape,
)


def _aligned(x: Node, rank: int) -> Node:
    """With axes of size 1 after the lanes', where broadcasting would have put them for one lane."""
    return reshape(x, (x.shape[0], *[1] * (rank + 1 - x.ndim), *x.shape[1:]))


def _folded(x: Node, axis: int = 0) -> Node:
    """The lanes joined with `axis` of one lane, as its slower part."""
    x = move_axis(x, 0, axis)
    return reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def _unfolded(x: Node, lanes: Lanes, axis: int = 0) -> Node:
    shape = lanes.node.shape
    return move_axis(reshape(x, (*shape[:axis], lanes.size, *shape[axis:])), axis, 0)


def _slice(self: Slice, size: int) -> Slice:
    return Slice((0, *self.starts), (size, *self.shape), (1, *self.steps))


@rule.register
def _(self: Reshape, lanes: Lanes) -> Node:
    return reshape(lanes.inputs[0], (lanes.size, *self.shape))


@rule.register
def _(self: Broadcast, lanes: Lanes) -> Node:
    return broadcast_to(_aligned(lanes.inputs[0], len(self.shape)), (lanes.size, *self.shape))


@rule.register
def _(self: Permute, lanes: Lanes) -> Node:
    return Permute((0, *(axis + 1 for axis in self.order)))(*lanes.inputs)


@rule.register
def _(self: Slice, lanes: Lanes) -> Node:
    return _slice(self, lanes.size)(*lanes.inputs)


@rule.register
def _(self: SetSlice, lanes: Lanes) -> Node:
    return SetSlice(_slice(self.where, lanes.size))(*lanes.all_batched)


@rule.register
def _(self: Reduce, lanes: Lanes) -> Node:
    return replace(self, axes=tuple(axis + 1 for axis in self.axes))(*lanes.inputs)


@rule.register
def _(self: Fourier, lanes: Lanes) -> Node:
    return replace(self, axis=self.axis + 1)(*lanes.inputs)


@rule.register
def _(self: Scatter | Scan | ArgSort | MaxPool | SumPool, lanes: Lanes) -> Node:
    return _unfolded(self(*map(_folded, lanes.all_batched)), lanes)


@rule.register
def _(self: SpreadPool, lanes: Lanes) -> Node:
    whole = replace(self, shape=(lanes.size * self.shape[0], *self.shape[1:]))
    return _unfolded(whole(*map(_folded, lanes.all_batched)), lanes)


@rule.register
def _(self: Gather | Search, lanes: Lanes) -> Node:
    if lanes.flags[0]:
        return _unfolded(self(*map(_folded, lanes.all_batched)), lanes)
    shared = Gather() if isinstance(self, Gather) else self  # Indices that are distinct in each lane are not in all.
    return _unfolded(shared(lanes.inputs[0], _folded(lanes.inputs[1], 1)), lanes, 1)


@rule.register
def _(self: MatMul, lanes: Lanes) -> Node:
    a, b = (_aligned(x, lanes.node.ndim) if flag else x for x, flag in zip(lanes.inputs, lanes.flags, strict=True))
    if a.ndim == 2 and b.shape[-1] == 1:  # One matrix by many vectors is one product, if they are its rows.
        return matrix_transpose(self(matrix_transpose(b), matrix_transpose(a)))
    return self(a, b)


rule.register(ChosenProduct, in_turn)


def _grouped(conv: Conv, size: int) -> Conv:
    """Where each lane has its own weights, the lanes are further groups."""
    return replace(conv, groups=conv.groups * size)


@rule.register
def _(self: Conv | ConvInputGradient, lanes: Lanes) -> Node:
    axis = int(lanes.flags[1])
    conv = self if isinstance(self, Conv) else self.conv
    whole: Any = _grouped(conv, lanes.size) if axis else conv
    if isinstance(self, ConvInputGradient):
        whole = ConvInputGradient(whole, tuple(n * lanes.size if i == axis else n for i, n in enumerate(self.shape)))
    weight = _folded(lanes.inputs[1]) if axis else lanes.inputs[1]
    return _unfolded(whole(_folded(lanes.all_batched[0], axis), weight), lanes, axis)


@rule.register
def _(self: ConvWeightGradient, lanes: Lanes) -> Node:
    whole = ConvWeightGradient(_grouped(self.conv, lanes.size))
    return _unfolded(whole(*(_folded(x, 1) for x in lanes.all_batched)), lanes)


@rule.register
def _(self: FusedAttention | AttentionByQueries | AttentionByKeys, lanes: Lanes) -> dict[int, Node]:
    if self.heads_inside:  # Its results' layout has one batch axis.
        return in_turn(self, lanes)
    inputs = lanes.all_batched
    for i in range(3, len(self.sort(inputs)[0])):  # The masks broadcast.
        needs_lanes = lanes.flags[i] or lanes.busy is not None
        inputs[i] = _aligned(inputs[i], inputs[0].ndim - 1) if needs_lanes else lanes.inputs[i]
    node = self(*inputs)
    return {i: Part(i)(node) for i in lanes.parts}
