"""Ops that rearrange elements without computing. Their consumers absorb them as strides."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from pentad import limits
from pentad.errors import ShapeError
from pentad.graph.node import OPERATORS, Composite, Gradients, Node, Result, Update, ViewOp, op
from pentad.graph.promotion import Axes, resolve_axes, resolve_axis
from pentad.graph.sources import Iota, Number, scalar
from pentad.ir.types import DType, Shape, int32, int64
from pentad.library.fused import copy
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


class _Reshaping(ViewOp):
    shape: Shape

    def infer(self, x: Node) -> Result:
        return self.shape, x.dtype


@op
class Reshape(_Reshaping):
    shape: Shape

    def view(self, x: View) -> View | None:
        return x.try_reshape(self.shape)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [reshape(gradient, node.inputs[0].shape)]


@op
class Broadcast(_Reshaping):
    shape: Shape
    repeats = True

    def view(self, x: View) -> View:
        return x.broadcast_to(self.shape)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        old = node.inputs[0].shape
        padded = (1,) * (node.ndim - len(old)) + old
        repeated = tuple(axis for axis, size in enumerate(padded) if size != node.shape[axis])
        return [reshape(OPERATORS["sum"](gradient, repeated, keepdims=True), old)]


@op
class Permute(ViewOp):
    order: tuple[int, ...]

    def infer(self, x: Node) -> Result:
        return tuple(x.shape[axis] for axis in self.order), x.dtype

    def view(self, x: View) -> View:
        return x.permute(self.order)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [permute_dims(gradient, tuple(map(self.order.index, range(node.ndim))))]


@op
class Slice(_Reshaping):
    starts: Shape
    shape: Shape
    steps: Shape

    @staticmethod
    def of(ranges: Sequence[range]) -> "Slice":
        starts, steps = tuple(r.start if r else 0 for r in ranges), tuple(r.step if len(r) > 1 else 1 for r in ranges)
        return Slice(starts, tuple(map(len, ranges)), steps)

    def misses(self, other: "Slice") -> bool:
        """Whether, along some axis, one ends before the other starts."""
        return any(max(a) < min(b) or max(b) < min(a) for a, b in zip(self._ends(), other._ends(), strict=True))

    def _ends(self) -> list[tuple[int, int]]:
        return [(i, i + (n - 1) * step) for i, n, step in zip(self.starts, self.shape, self.steps, strict=True)]

    def view(self, x: View) -> View:
        return x.slice(self.starts, self.shape, self.steps)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        is_flip = self.shape == node.inputs[0].shape  # Which is its own inverse.
        return [self(gradient) if is_flip else SetSlice(self)(zeros_like(node.inputs[0]), gradient)]


@op
class SetSlice(Update):
    where: Slice
    takes_complex = True

    def launches(self, target: Target, inputs: Sequence[View]) -> list[Launch]:
        return copy(target, inputs[1], self.where.view(inputs[0]))

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [self(gradient, zeros_like(node.inputs[1])), self.where(gradient)]


@op
class Alias(ViewOp):
    """The same elements under a new identity, which is how `grad` marks what it differentiates by."""

    passes_gradient: bool = True

    def view(self, x: View) -> View:
        return x

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [gradient if self.passes_gradient else None]


def stop_gradient(x: Node) -> Node:
    return Alias(passes_gradient=False)(x)


def stops_gradient(node: Node) -> bool:
    return isinstance(node.op, Alias) and not node.op.passes_gradient


def checked_shape(name: str, shape: Any, lowest: int = 0) -> Shape:
    sizes = shape if isinstance(shape, tuple) else (shape,)
    if not all(hasattr(size, "__index__") and size >= lowest for size in sizes):
        raise ShapeError(f"{name}: a shape is whole numbers that are not negative, not {shape}.")
    if math.prod(max(1, int(size)) for size in sizes) >> 60:  # Its bytes could not be counted in 64 bits.
        raise ShapeError(f"{name}: the shape {shape} has too many elements.")
    return tuple(map(int, sizes))


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def require_few_axes(shape: Shape) -> None:
    """Only for what users get. Within an op, a shape may have more."""
    limits.require(ShapeError, len(shape), limits.AXES, "A tensor cannot have {} axes.")


def reshape(x: Node, shape: Any) -> Node:
    sizes = checked_shape("reshape", shape, -1)
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known:
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    if -1 in sizes or math.prod(sizes) != x.size:
        raise ShapeError(f"reshape cannot give the {x.size} elements of {x.shape} the shape {shape}.")
    return x if sizes == x.shape else Reshape(sizes)(x)


def flatten(x: Node) -> Node:
    return reshape(x, (x.size,))


def broadcast_to(x: Node, shape: Any) -> Node:
    shape = checked_shape("broadcast_to", shape)
    if x.ndim > len(shape) or any(old not in (1, new) for old, new in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise ShapeError(f"broadcast_to cannot repeat a tensor of shape {x.shape} into the shape {shape}.")
    repeats_nothing = shape == x.shape or math.prod(shape) == x.size != 0
    return reshape(x, shape) if repeats_nothing else Broadcast(shape)(x)


def full(shape: Any, value: Number, dtype: DType) -> Node:
    return broadcast_to(scalar(value, dtype), checked_shape("full", shape))


def zeros_like(x: Node) -> Node:
    return full(x.shape, 0, x.dtype)


def permute_dims(x: Node, axes: tuple[int, ...]) -> Node:
    order = resolve_axes("permute_dims", axes, x.shape)
    if len(order) != x.ndim:
        raise ShapeError(f"permute_dims needs each axis of {x.shape} once, not {axes}.")
    return x if order == tuple(range(x.ndim)) else Permute(order)(x)


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.ndim) if axis != source]
    return permute_dims(x, (*order[:destination], source, *order[destination:]))


def matrix_transpose(x: Node) -> Node:
    if x.ndim < 2:
        raise ShapeError(f"matrix_transpose needs at least two axes, but the shape is {x.shape}.")
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def expand_dims(x: Node, axis: Axes) -> Node:
    new = resolve_axes("expand_dims", axis, x.shape, len(axis) if isinstance(axis, tuple) else 1)
    sizes = iter(x.shape)
    return reshape(x, tuple(1 if i in new else next(sizes) for i in range(x.ndim + len(new))))


def squeeze(x: Node, axis: Axes) -> Node:
    axes = resolve_axes("squeeze", axis, x.shape)
    if any(x.shape[i] != 1 for i in axes):
        raise ShapeError(f"squeeze removes axes of size 1, but axis {axis} of {x.shape} is not.")
    return reshape(x, tuple(size for i, size in enumerate(x.shape) if i not in axes))


def along(x: Node, axis: int, key: slice) -> Node:
    """A slice of one axis."""
    picked = range(x.shape[axis])[key]
    if picked == range(x.shape[axis]):
        return x
    ranges = [picked if i == axis else range(size) for i, size in enumerate(x.shape)]
    return Slice.of(ranges)(x)


def counting(shape: Shape, axis: int) -> Node:
    """Each element's place along `axis`, with size 1 along the other axes."""
    sizes = tuple(size if i == axis else 1 for i, size in enumerate(shape))
    return Iota(sizes, int32 if max(shape) < 1 << 29 else int64)()


@op
class Concat(Composite):
    """Its own rule slices the gradient, where that of its definition would copy it once for each piece."""

    axis: int

    def _places(self, pieces: Sequence[Node]) -> list[Slice]:
        starts = itertools.accumulate((x.shape[self.axis] for x in pieces), initial=0)
        return [
            Slice(tuple(start * (i == self.axis) for i in range(x.ndim)), x.shape, (1,) * x.ndim)
            for x, start in zip(pieces, starts, strict=False)
        ]

    def define(self, *pieces: Node) -> Node:
        shape, length = pieces[0].shape, sum(x.shape[self.axis] for x in pieces)
        result = full(resized(shape, self.axis, length), 0, pieces[0].dtype)
        for x, place in zip(pieces, self._places(pieces), strict=True):
            result = SetSlice(place)(result, x)
        return result

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [place(gradient) for place in self._places(node.inputs)]


def concatenate(pieces: Sequence[Node], axis: int) -> Node:
    """The pieces have one dtype."""
    first = pieces[0].shape
    axis = resolve_axis("concat", axis, first)
    if any(x.ndim != len(first) or resized(x.shape, axis, first[axis]) != first for x in pieces):
        shapes = ", ".join(str(x.shape) for x in pieces)
        raise ShapeError(f"concat: the shapes {shapes} may differ only along axis {axis}.")
    pieces = [x for x in pieces if x.shape[axis]] or pieces[:1]
    return Concat(axis)(*pieces) if len(pieces) > 1 else pieces[0]
