"""Functions on tensors. Names and arguments are those of the Python array API standard."""

from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import ArgumentError, DTypeError
from pentad.graph import elementwise, indexing, reductions, views
from pentad.graph.node import OPERATORS, Node
from pentad.graph.promotion import result_dtype
from pentad.ir.types import DType, as_dtype
from pentad.tensor.creation import ShapeLike, asarray, hashable
from pentad.tensor.handle import Tensor, apply

Axes = int | tuple[int, ...] | None
Operand = Tensor | float


def tensor(x: Any) -> Tensor:
    """An argument that must be an array."""
    if x is None or isinstance(x, str | dict):
        raise DTypeError(f"Expected a tensor, but got {x!r}.")
    return x if isinstance(x, Tensor) else asarray(x)


def _unary(name: str, meaning: str) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor, /) -> Tensor:
        return apply(OPERATORS[name], (tensor(x),))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = meaning
    return function


abs = _unary("abs", "Each element's absolute value.")
exp = _unary("exp", "e to the power of each element.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
log = _unary("log", "Each element's natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
sqrt = _unary("sqrt", "Each element's square root.")
tanh = _unary("tanh", "Each element's hyperbolic tangent.")
sin = _unary("sin", "The sine of each element, in radians.")
cos = _unary("cos", "The cosine of each element, in radians.")


def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger of each pair of elements, or NaN if either is."""
    return apply(OPERATORS["maximum"], (x1, x2))


def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller of each pair of elements, or NaN if either is."""
    return apply(OPERATORS["minimum"], (x1, x2))


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """`x1` where `condition` holds, and `x2` elsewhere."""
    return apply(elementwise.where, (condition, x1, x2))


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix product, with leading axes as batches. 16-bit floats are added up in float32."""
    return apply(OPERATORS["matmul"], (x1, x2))


def stop_gradient(x: Tensor, /) -> Tensor:
    """`x`, as a constant for `grad`."""
    return apply(views.stop_gradient, (tensor(x),))


def sum(x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or of everything. Integers give 64 bits; 16-bit floats are added up in float32."""
    return apply(reductions.sum_, (tensor(x),), hashable(axis), keepdims, dtype and as_dtype(dtype))


def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or of everything."""
    return apply(reductions.mean, (tensor(x),), hashable(axis), keepdims)


def var(x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance: the sum of squared deviations, divided by their number less `correction`."""
    return apply(reductions.var, (tensor(x),), hashable(axis), keepdims, correction)


def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element over `axis`, or NaN if there is one."""
    return apply(reductions.max_, (tensor(x),), hashable(axis), keepdims)


def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element over `axis`, or NaN if there is one."""
    return apply(reductions.min_, (tensor(x),), hashable(axis), keepdims)


def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any element over `axis` is not zero."""
    return apply(reductions.any_, (tensor(x),), hashable(axis), keepdims)


def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element over `axis` is zero."""
    return apply(reductions.all_, (tensor(x),), hashable(axis), keepdims)


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the maximum, or of a NaN; without `axis`, into the flattened tensor."""
    return apply(reductions.arg_extreme, (tensor(x),), "max", hashable(axis), keepdims)


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the minimum, or of a NaN; without `axis`, into the flattened tensor."""
    return apply(reductions.arg_extreme, (tensor(x),), "min", hashable(axis), keepdims)


def reshape(x: Tensor, /, shape: ShapeLike) -> Tensor:
    """The same elements in row-major order. One size may be -1."""
    return apply(views.reshape, (tensor(x),), hashable(shape))


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Axis i of the result is axis axes[i] of `x`."""
    return apply(views.permute_dims, (tensor(x),), hashable(axes))


def broadcast_to(x: Tensor, /, shape: ShapeLike) -> Tensor:
    """`x` repeated along new leading axes, and along its axes of size 1."""
    return apply(views.broadcast_to, (tensor(x),), hashable(shape))


def expand_dims(x: Tensor, /, axis: int | tuple[int, ...] = 0) -> Tensor:
    """`x` with a new axis of size 1."""
    return apply(views.expand_dims, (tensor(x),), hashable(axis))


def squeeze(x: Tensor, /, axis: int | tuple[int, ...]) -> Tensor:
    """`x` without an axis of size 1."""
    return apply(views.squeeze, (tensor(x),), hashable(axis))


def _concat(*pieces_and_axis: Any) -> Node:
    *pieces, axis = pieces_and_axis
    dtype = result_dtype(*pieces)
    pieces = [elementwise.astype(x if axis is not None else views.reshape(x, (x.size,)), dtype) for x in pieces]
    return views.concatenate(pieces, axis or 0)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """The tensors joined along an axis that they have."""
    if not len(arrays):
        raise ArgumentError("There must be at least one tensor to join.")
    return apply(_concat, [tensor(x) for x in arrays], axis)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    return concat([expand_dims(x, axis) for x in arrays], axis=axis)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The slices at `indices` along `axis`."""
    return apply(indexing.take, (tensor(x), indices), axis)


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each line along `axis`, the elements at that line's own indices."""
    return apply(indexing.take_along_axis, (tensor(x), indices), axis)
