"""Reductions. One op does them all, and keeps the reduced axes; the rest is defined on it."""

import math

from pentad.errors import DTypeError, ShapeError
from pentad.graph.complex import by_parts, parts
from pentad.graph.elementwise import astype, equal, not_equal, sqrt, where
from pentad.graph.node import OPERATORS, Composite, Gradients, Node, Op, Result, op
from pentad.graph.promotion import Axes, resolve_axes, resolve_axis
from pentad.graph.sources import Iota
from pentad.graph.views import broadcast_to, reshape, stop_gradient
from pentad.ir.types import DType, Shape, accumulator, bool_, float64, int32, int64, uint64


@op
class Reduce(Op):
    combine: str  # add, min or max; for integers, also mul.
    axes: tuple[int, ...]

    def infer(self, x: Node) -> Result:
        return reduced_shape(x.shape, self.axes), x.dtype

    def of_complex(self, z: Node) -> Node:
        return by_parts(self, z) if self.combine == "add" else super().of_complex(z)

    def label(self) -> str:
        return {"add": "sum", "mul": "prod"}.get(self.combine, self.combine)

    def flops(self, node: Node) -> int:
        return node.inputs[0].size * node.dtype.is_float

    def backward(self, node: Node, gradient: Node) -> Gradients:
        (x,) = node.inputs
        if self.combine == "add":
            return [broadcast_to(gradient, x.shape)]
        winners = equal(x, node) | not_equal(x, x)  # Ties share the gradient.
        ties = Reduce("add", self.axes)(astype(winners, accumulator(x.dtype)))
        return [where(winners, astype(gradient / ties, x.dtype), 0)]


def _reduce(name: str, combine: str, x: Node, axis: Axes, keepdims: bool) -> Node:
    axes = resolve_axes(name, axis, x.shape)
    if combine in ("min", "max") and any(x.shape[i] == 0 for i in axes):
        raise ShapeError(f"{name} of no elements is undefined, and the shape is {x.shape}.")
    real = tuple(sorted(i for i in axes if x.shape[i] != 1))
    result = Reduce(combine, real)(x) if real else x
    return result if keepdims else without_axes(result, axes)


def reduced_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def without_axes(x: Node, axes: tuple[int, ...]) -> Node:
    return reshape(x, tuple(size for i, size in enumerate(x.shape) if i not in axes))


def summed_dtype(dtype: DType) -> DType:
    return dtype if dtype.part.is_float else uint64 if dtype.kind == "uint" else int64


def sum_(x: Node, axis: Axes = None, keepdims: bool = False, dtype: DType | None = None) -> Node:
    dtype = dtype or summed_dtype(x.dtype)
    if dtype is bool_:
        raise DTypeError("sum cannot add in bool. Use any.")
    return _reduce("sum", "add", astype(x, dtype), axis, keepdims)


def max_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    return _reduce("max", "max", x, axis, keepdims)


def min_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    return _reduce("min", "min", x, axis, keepdims)


def any_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    return sum_(astype(x, bool_), resolve_axes("any", axis, x.shape), keepdims) > 0


def all_(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    return ~any_(~astype(x, bool_), resolve_axes("all", axis, x.shape), keepdims)


def widened(x: Node) -> Node:
    """`x` in a float of at least 32 bits, in which statistics are computed."""
    return astype(x, accumulator(x.dtype) if x.dtype.part.is_float else float64)


def _like(result: Node, x: Node) -> Node:
    return astype(result, x.dtype) if x.dtype.is_float else result


def mean(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    axes = resolve_axes("mean", axis, x.shape)
    result = _like(sum_(widened(x), axes, True) / math.prod(x.shape[i] for i in axes), x)
    return result if keepdims else without_axes(result, axes)


def centred_and_variance(x: Node, axes: Shape) -> tuple[Node, Node]:
    """In two passes, because the mean of squares less the square of the mean cancels.

    The second pass also finds the rounding error of the first mean, which may be as large as the spread.
    """
    rough = x - mean(x, axes, True)
    error = stop_gradient(mean(rough, axes, True))
    squares = mean(rough**2, axes, True)
    variance = where(squares < math.inf, squares - error**2, squares)
    return rough - error, where(variance < 0, 0, variance)


def var(x: Node, axis: Axes = None, keepdims: bool = False, correction: float = 0) -> Node:
    axes = resolve_axes("var", axis, x.shape)
    if x.dtype.is_complex:
        real, imaginary = (var(part, axis, keepdims, correction) for part in parts(x))
        return real + imaginary
    count, (_, variance) = math.prod(x.shape[i] for i in axes), centred_and_variance(widened(x), axes)
    result = _like(variance * (count / (count - correction) if count > correction else math.nan), x)
    return result if keepdims else without_axes(result, axes)


def root(squares: Node) -> Node:
    """The square root, with a slope of 0 at 0, as PyTorch gives to norms and deviations."""
    return where(equal(squares, 0), 0, sqrt(where(equal(squares, 0), 1, squares)))


def std(x: Node, axis: Axes = None, keepdims: bool = False, correction: float = 0) -> Node:
    return _like(root(var(widened(x), resolve_axes("std", axis, x.shape), keepdims, correction)), x)


def count_nonzero(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    return sum_(astype(x, bool_), resolve_axes("count_nonzero", axis, x.shape), keepdims)


@op
class ArgExtreme(Composite):
    """The first place along `axis` of the minimum or maximum, or of a NaN."""

    combine: str
    axis: int

    def define(self, x: Node) -> Node:
        size = x.shape[self.axis]
        places = Iota(tuple(size if i == self.axis else 1 for i in range(x.ndim)), int32 if size < 1 << 30 else int64)()
        found = equal(x, _reduce(f"arg{self.combine}", self.combine, x, self.axis, True)) | not_equal(x, x)
        return astype(min_(where(found, places, size), self.axis, True), int64)


def arg_extreme(x: Node, combine: str, axis: int | None, keepdims: bool) -> Node:
    if axis is None:
        return reshape(ArgExtreme(combine, 0)(reshape(x, (x.size,))), (1,) * x.ndim * keepdims)
    axis = resolve_axis(f"arg{combine}", axis, x.shape)
    result = ArgExtreme(combine, axis)(x)
    return result if keepdims else without_axes(result, (axis,))


OPERATORS["sum"] = sum_
