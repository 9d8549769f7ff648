"""Functions on tensors. Names and arguments are those of the Python array API standard."""

from collections.abc import Callable, Sequence, Sized
from typing import Any

from pentad.errors import ArgumentError, ShapeError
from pentad.graph import elementwise, indexing, reductions, views
from pentad.graph.node import OPERATORS, Node
from pentad.graph.promotion import resolve_axis, result_dtype
from pentad.ir.types import DType, tensor_dtype
from pentad.library.precision import method_named
from pentad.tensor.arguments import integer, integers, number, tensors
from pentad.tensor.creation import ShapeLike
from pentad.tensor.handle import Tensor, apply

Axes = int | tuple[int, ...] | None
Operand = Tensor | float


def _axes(name: str, axis: Axes) -> Axes:
    return None if axis is None else integers(name, "axis", axis)


def _axis(name: str, axis: int | None) -> int | None:
    return None if axis is None else integer(name, "axis", axis)


def _unary(name: str, meaning: str) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor, /) -> Tensor:
        return apply(OPERATORS[name], tensors(name, x))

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


def real(x: Tensor, /) -> Tensor:
    """Each element's real part."""
    return apply(elementwise.real, tensors("real", x))


def imag(x: Tensor, /) -> Tensor:
    """Each complex element's imaginary part."""
    return apply(elementwise.imag, tensors("imag", x))


def conj(x: Tensor, /) -> Tensor:
    """Each element's complex conjugate."""
    return apply(elementwise.conj, tensors("conj", x))


def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger of each pair of elements, or NaN if either is."""
    return apply(OPERATORS["maximum"], (x1, x2))


def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller of each pair of elements, or NaN if either is."""
    return apply(OPERATORS["minimum"], (x1, x2))


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """`x1` where `condition` holds, and `x2` elsewhere."""
    return apply(elementwise.where, (condition, x1, x2))


def matmul(x1: Tensor, x2: Tensor, /, *, precision: str = "float32", out_dtype: DType | None = None) -> Tensor:
    """The matrix product, with leading axes as batches. `precision` says how exactly float32 is multiplied.

    Narrow types are added up in 32 bits, which `out_dtype` can keep.
    """
    dtype = None if out_dtype is None else tensor_dtype(out_dtype)
    return apply(OPERATORS["matmul"], (x1, x2), method_named("matmul", precision), dtype)


def stop_gradient(x: Tensor, /) -> Tensor:
    """`x`, as a constant for `grad`."""
    return apply(views.stop_gradient, tensors("stop_gradient", x))


def sum(x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or of everything. Integers give 64 bits; 16-bit floats are added up in float32."""
    return apply(reductions.sum_, tensors("sum", x), _axes("sum", axis), bool(keepdims), dtype and tensor_dtype(dtype))


def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or of everything."""
    return apply(reductions.mean, tensors("mean", x), _axes("mean", axis), bool(keepdims))


def var(x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance: the sum of squared deviations, divided by their number less `correction`."""
    correction = number("var", "correction", correction)
    return apply(reductions.var, tensors("var", x), _axes("var", axis), bool(keepdims), correction)


def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element over `axis`, or NaN if there is one."""
    return apply(reductions.max_, tensors("max", x), _axes("max", axis), bool(keepdims))


def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element over `axis`, or NaN if there is one."""
    return apply(reductions.min_, tensors("min", x), _axes("min", axis), bool(keepdims))


def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any element over `axis` is not zero."""
    return apply(reductions.any_, tensors("any", x), _axes("any", axis), bool(keepdims))


def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element over `axis` is zero."""
    return apply(reductions.all_, tensors("all", x), _axes("all", axis), bool(keepdims))


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the maximum, or of a NaN; without `axis`, into the flattened tensor."""
    return apply(reductions.arg_extreme, tensors("argmax", x), "max", _axis("argmax", axis), bool(keepdims))


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the minimum, or of a NaN; without `axis`, into the flattened tensor."""
    return apply(reductions.arg_extreme, tensors("argmin", x), "min", _axis("argmin", axis), bool(keepdims))


def reshape(x: Tensor, /, shape: ShapeLike) -> Tensor:
    """The same elements in row-major order. One size may be -1."""
    return apply(views.reshape, tensors("reshape", x), integers("reshape", "shape", shape))


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Axis i of the result is axis axes[i] of `x`."""
    return apply(views.permute_dims, tensors("permute_dims", x), integers("permute_dims", "axes", axes))


def broadcast_to(x: Tensor, /, shape: ShapeLike) -> Tensor:
    """`x` repeated along new leading axes, and along its axes of size 1."""
    return apply(views.broadcast_to, tensors("broadcast_to", x), integers("broadcast_to", "shape", shape))


def expand_dims(x: Tensor, /, axis: int | tuple[int, ...] = 0) -> Tensor:
    """`x` with a new axis of size 1."""
    return apply(views.expand_dims, tensors("expand_dims", x), integers("expand_dims", "axis", axis))


def squeeze(x: Tensor, /, axis: int | tuple[int, ...]) -> Tensor:
    """`x` without an axis of size 1."""
    return apply(views.squeeze, tensors("squeeze", x), integers("squeeze", "axis", axis))


def _concat(*pieces_and_axis: Any) -> Node:
    *pieces, axis = pieces_and_axis
    dtype = result_dtype(*pieces)
    pieces = [elementwise.astype(x if axis is not None else views.reshape(x, (x.size,)), dtype) for x in pieces]
    return views.concatenate(pieces, axis or 0)


def _stack(*pieces_and_axis: Any) -> Node:
    *pieces, axis = pieces_and_axis
    if len(shapes := dict.fromkeys(x.shape for x in pieces)) > 1:
        raise ShapeError(f"stack takes tensors of one shape, not {' and '.join(map(str, shapes))}.")
    axis = resolve_axis("stack", axis, pieces[0].shape, extra=1)
    return _concat(*(views.expand_dims(x, axis) for x in pieces), axis)


def _pieces(name: str, arrays: Sequence[Tensor]) -> list[Tensor]:
    if not (isinstance(arrays, Sized) and len(arrays)):
        raise ArgumentError(f"{name} takes a list or tuple of at least one tensor.")
    return tensors(name, *arrays)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """The tensors joined along an axis that they have."""
    return apply(_concat, _pieces("concat", arrays), _axis("concat", axis))


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    return apply(_stack, _pieces("stack", arrays), integer("stack", "axis", axis))


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The slices at `indices` along `axis`."""
    return apply(indexing.take, tensors("take", x, indices), _axis("take", axis))


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each line along `axis`, the elements at that line's own indices."""
    return apply(
        indexing.take_along_axis, tensors("take_along_axis", x, indices), integer("take_along_axis", "axis", axis)
    )
