"""Elementwise work that a kernel does on the way in or out, and the three kinds of operand that it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad.ir.builder import Number, Value, as_value, broadcast_to, emit
from pentad.ir.types import Shape
from pentad.lang.array import Array
from pentad.lang.tiles import Ragged, load_window, store_window
from pentad.runtime.launch import Launch
from pentad.runtime.view import Memory, Preparation, Scalar, View

# Takes tiles or scalars, and returns one for each output. Equal functions share compiled kernels.
Function = Callable[..., Sequence[Value]]


def unchanged(*values: Value) -> Sequence[Value]:
    return values


@dataclass(frozen=True)
class Fused:
    """outputs = function(*inputs), where all the views have one shape.

    As the epilogue of another op, `function` takes that op's result, in its accumulator's type, before the inputs.
    """

    function: Function
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]

    @staticmethod
    def store(output: View) -> Fused:
        """The epilogue that only stores."""
        return Fused(unchanged, (), (output,))

    @property
    def views(self) -> list[View]:
        return [*self.inputs, *self.outputs]

    def with_views(self, views: Sequence[View]) -> Fused:
        return Fused(self.function, tuple(views[: len(self.inputs)]), tuple(views[len(self.inputs) :]))

    def map(self, change: Callable[[View], View]) -> Fused:
        return self.with_views([change(view) for view in self.views])

    def argument(self) -> Work:
        return Work(self.function, tuple(map(as_argument, self.inputs)), self.outputs)


def kept(weights: View, result: View, launches: list[Launch]) -> list[Launch]:
    """`launches`, which compute the new memory of `result` from `weights` alone; or none, if those are constant.

    Then the executor runs them before the first plan that reads the result, and keeps it beside the weights.
    """
    if not (isinstance(source := weights.source, Memory) and source.constant and isinstance(result.source, Memory)):
        return launches
    constant, key, earlier = source.made_by or (source, "", ())
    layouts = [(view.dtype, view.shape, view.strides, view.offset) for view in (weights, result)]
    key += repr((layouts, [launch.kernel.name for launch in launches]))
    result.source.constant = True
    result.source.made_by = Preparation(constant, key, (*earlier, *launches))
    return []


class Ramp(NamedTuple):
    """An operand whose element at index i is start + Σ i × step."""

    start: Any
    steps: tuple[Any, ...]

    def at(self, index: Sequence[Number]) -> Value:
        moved = (
            as_value(i, self.start.dtype) * step for i, step in zip(index, self.steps, strict=True) if step is not None
        )
        return sum(moved, self.start)


def as_argument(view: View) -> View | Scalar | Ramp:
    if isinstance(view.source, Memory):
        return view
    if isinstance(view.source, Scalar):
        return view.source
    return Ramp(Scalar(view.dtype, view.offset), tuple(Scalar(view.dtype, s) if s else None for s in view.strides))


class Work(NamedTuple):
    """A `Fused` as a kernel's argument. In the kernel, an input is an `Array`, a `Ramp` or a scalar."""

    function: Function
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]

    def read(self, at: Sequence[Number], shape: Shape, ragged: Ragged = True) -> list[Value]:
        """The inputs' tiles. One that repeats along an axis has size 1 there."""
        return [read_tile(operand, at, shape, ragged) for operand in self.inputs]

    def finish(self, result: Value, at: Sequence[Number], ragged: Ragged = True) -> None:
        """Runs the epilogue on one tile of a result, and stores its outputs."""
        tiles = self.function(result, *self.read(at, result.shape, ragged))
        for output, tile in zip(self.outputs, tiles, strict=True):
            store_window(output, at, broadcast_to(tile, result.shape), ragged)


def positions(shape: Shape, axis: int, start: Number) -> Value:
    """A tile, of size 1 along the other axes, that counts from `start` along `axis`."""
    line = tuple(size if i == axis else 1 for i, size in enumerate(shape))
    return start + emit("iota", shape=line, axis=axis, dtype=as_value(start).dtype)


def has_stride(x: Array, axis: int, stride: int) -> bool:
    """Whether that is known at compile time, as it is for strides of 0 and 1."""
    return isinstance(x.strides[axis], int) and x.strides[axis] == stride


def repeats(x: Array, axis: int) -> bool:
    return has_stride(x, axis, 0)


def read_tile(operand: Array | Ramp | Value, at: Sequence[Number], shape: Shape, ragged: Ragged) -> Value:
    leading = len(at) - len(shape)
    if isinstance(operand, Array):
        sizes = [1 if repeats(operand, axis) else size for axis, size in enumerate(shape, leading)]
        return load_window(operand, at, sizes, 0, ragged)
    if isinstance(operand, Ramp):
        starts = [as_value(start, operand.start.dtype) for start in at]
        return operand.at([*starts[:leading], *(positions(shape, i, s) for i, s in enumerate(starts[leading:]))])
    return operand
