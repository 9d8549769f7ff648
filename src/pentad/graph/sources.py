"""Ops without inputs, and the ways in which a Python number becomes a node."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pentad.errors import ArgumentError, DTypeError
from pentad.graph.complex import Complex
from pentad.graph.node import Node, Op, Result, ViewOp, op
from pentad.ir.types import DType, Shape
from pentad.runtime.view import Positions, Scalar, View, dense_strides


@dataclass(frozen=True, eq=False)
class Input(Op):
    """An array that each run of the graph is given."""

    shape: Shape
    dtype: DType

    def infer(self) -> Result:
        return self.shape, self.dtype


@dataclass(frozen=True)
class LateNumber:
    """Stands for a Python bool, int, float or complex that each run is given, so that a new value compiles nothing."""

    kind: type
    position: int


Number: TypeAlias = bool | int | float | complex | LateNumber
Operand: TypeAlias = Node | Number


@op
class NumberInput(Op):
    position: int
    dtype: DType
    imaginary: bool = False  # Which part of the number it is.

    def infer(self) -> Result:
        return (), self.dtype


@op
class Constant(ViewOp):
    """A scalar. It reaches kernels as an argument."""

    bits: int  # Unlike the value, these tell 0.0 from -0.0, and equate NaNs.
    dtype: DType
    value: float = field(compare=False)

    def infer(self) -> Result:
        return (), self.dtype

    def view(self) -> View:
        return View.repeat(Scalar(self.dtype, self.value), ())


@dataclass(frozen=True, eq=False)
class Unwritten(ViewOp):
    """New memory, for a kernel to fill."""

    shape: Shape
    dtype: DType

    def infer(self) -> Result:
        return self.shape, self.dtype

    def view(self) -> View:
        return View.empty(self.shape, self.dtype)


@op
class Iota(ViewOp):
    """start, start + step and so on, in row-major order. Kernels compute it from their indices."""

    shape: Shape
    dtype: DType
    start: int = 0
    step: int = 1

    def infer(self) -> Result:
        return self.shape, self.dtype

    def view(self) -> View:
        strides = tuple(stride * self.step for stride in dense_strides(self.shape))
        return View(Positions(), self.dtype, self.shape, strides, self.start)


def encode(number: Any, dtype: DType) -> int:
    """The bits of a Python number in `dtype`. Unlike a cast, it refuses to wrap."""
    if dtype.is_integer and not dtype.limits[0] - 1 < number < dtype.limits[1] + 1:
        raise ArgumentError(f"The number {number} does not fit in {dtype}. Convert the tensor with astype first.")
    return dtype.encode(number)


def scalar(number: Number, dtype: DType) -> Node:
    if number is None:
        raise DTypeError("Expected a tensor or a number, but got None.")
    if dtype.is_complex:
        return Complex()(_part(number, dtype.part, False), _part(number, dtype.part, True))
    if (number.kind if isinstance(number, LateNumber) else type(number)) is complex:
        raise DTypeError(f"A complex number does not fit in {dtype}.")
    return _part(number, dtype, False)


def _part(number: Number, dtype: DType, imaginary: bool) -> Node:
    if isinstance(number, LateNumber):
        return NumberInput(number.position, dtype, imaginary)()
    value = number.imag if imaginary else number.real
    return Constant(encode(value, dtype), dtype, value)()
