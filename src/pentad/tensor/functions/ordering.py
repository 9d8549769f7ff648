"""Scans and sorts of tensors."""

from pentad.errors import ArgumentError
from pentad.graph import ordering
from pentad.ir.types import DType
from pentad.tensor.arguments import integer, optional_axis, optional_dtype, tensors
from pentad.tensor.functions.manipulation import take_along_axis
from pentad.tensor.handle import Tensor, apply

__all__ = ["argsort", "cumulative_prod", "cumulative_sum", "sort", "top_k"]


def _cumulative(name: str, x: Tensor, axis: int | None, dtype: DType | None, include_initial: bool) -> Tensor:
    options = optional_axis(name, axis), optional_dtype(dtype), bool(include_initial)
    return apply(ordering.cumulative, tensors(name, x), name, *options)


def cumulative_sum(
    x: Tensor, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Tensor:
    """Each element plus those before it. Integers give 64 bits; 16-bit floats are added up in float32.

    Only a tensor of one axis needs no `axis`.
    """
    return _cumulative("cumulative_sum", x, axis, dtype, include_initial)


def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Tensor:
    """Each element times those before it."""
    return _cumulative("cumulative_prod", x, axis, dtype, include_initial)


def argsort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort `x`. Equal elements always keep their order, and NaN counts as the largest."""
    return apply(ordering.argsort, tensors("argsort", x), "argsort", integer("argsort", "axis", axis), bool(descending))


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in the order of `argsort`."""
    return apply(ordering.sorted_, tensors("sort", x), integer("sort", "axis", axis), bool(descending))


def top_k(x: Tensor, k: int, /, *, axis: int = -1, mode: str = "largest") -> tuple[Tensor, Tensor]:
    """The `k` largest elements, or with the mode "smallest" the smallest, in order; and their indices."""
    if mode not in ("largest", "smallest"):
        raise ArgumentError(f"top_k: mode is 'largest' or 'smallest', not {mode!r}.")
    (x,), axis = tensors("top_k", x), integer("top_k", "axis", axis)
    indices = apply(ordering.argsort, (x,), "top_k", axis, mode == "largest", integer("top_k", "k", k))
    return take_along_axis(x, indices, axis=axis), indices
