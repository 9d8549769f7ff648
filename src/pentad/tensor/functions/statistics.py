"""Reductions over one axis, several or all."""

from pentad.graph import ordering, reductions
from pentad.ir.types import DType
from pentad.tensor.arguments import Axes, number, optional_axes, optional_axis, optional_dtype, tensors
from pentad.tensor.handle import Tensor, apply

__all__ = ["all", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min", "prod", "std", "sum", "var"]


def sum(x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or of everything. Integers give 64 bits; 16-bit floats are added up in float32."""
    return apply(reductions.sum_, tensors("sum", x), optional_axes("sum", axis), bool(keepdims), optional_dtype(dtype))


def prod(x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    """The product over `axis`, or of everything. Integers give 64 bits."""
    return apply(ordering.prod, tensors("prod", x), optional_axes("prod", axis), bool(keepdims), optional_dtype(dtype))


def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or of everything."""
    return apply(reductions.mean, tensors("mean", x), optional_axes("mean", axis), bool(keepdims))


def var(x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance: the sum of squared deviations, divided by their number less `correction`."""
    correction = number("var", "correction", correction)
    return apply(reductions.var, tensors("var", x), optional_axes("var", axis), bool(keepdims), correction)


def std(x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The standard deviation, which is the square root of `var`."""
    correction = number("std", "correction", correction)
    return apply(reductions.std, tensors("std", x), optional_axes("std", axis), bool(keepdims), correction)


def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element over `axis`, or NaN if there is one."""
    return apply(reductions.max_, tensors("max", x), optional_axes("max", axis), bool(keepdims))


def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element over `axis`, or NaN if there is one."""
    return apply(reductions.min_, tensors("min", x), optional_axes("min", axis), bool(keepdims))


def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any element over `axis` is not zero."""
    return apply(reductions.any_, tensors("any", x), optional_axes("any", axis), bool(keepdims))


def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element over `axis` is zero."""
    return apply(reductions.all_, tensors("all", x), optional_axes("all", axis), bool(keepdims))


def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many elements over `axis` are not zero."""
    axis = optional_axes("count_nonzero", axis)
    return apply(reductions.count_nonzero, tensors("count_nonzero", x), axis, bool(keepdims))


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the maximum, or of a NaN; without `axis`, into the flattened tensor."""
    return apply(reductions.arg_extreme, tensors("argmax", x), "max", optional_axis("argmax", axis), bool(keepdims))


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first index of the minimum, or of a NaN; without `axis`, into the flattened tensor."""
    return apply(reductions.arg_extreme, tensors("argmin", x), "min", optional_axis("argmin", axis), bool(keepdims))
