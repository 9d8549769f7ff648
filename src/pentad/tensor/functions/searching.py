"""Searches and sets. Where a result's shape depends on the data, kernels find it and one count comes to the host."""

from typing import NamedTuple

import numpy as np

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph import arranging, searching
from pentad.graph.promotion import resolve_axis
from pentad.tensor.arguments import integer, tensors
from pentad.tensor.functions.manipulation import diff, reshape, take
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.subscripts import read_count, true_positions

__all__ = [
    "isin", "nonzero", "repeat", "searchsorted", "unique_all", "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip


def searchsorted(x1: Tensor, x2: Tensor | float, /, *, side: str = "left", sorter: Tensor | None = None) -> Tensor:
    """Where each element of `x2` would go in the sorted vector `x1`: before its equals, or with "right" after them.

    With `sorter`, it is x1[sorter] that is sorted.
    """
    if side not in ("left", "right"):
        raise ArgumentError(f"searchsorted: side is 'left' or 'right', not {side!r}.")
    x1, sorter = tensors("searchsorted", x1, optional=[sorter])
    return apply(searching.searchsorted, (x1, x2, sorter), side == "right")


def isin(x1: Tensor | complex, x2: Tensor | complex, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals one of `x2`; with `invert`, whether it equals none."""
    return apply(searching.isin, (x1, x2), bool(invert))


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero, in row-major order, as one vector for each axis."""
    (x,) = tensors("nonzero", x)
    if not x.ndim:
        raise ShapeError("nonzero needs at least one axis, but the shape is ().")
    positions = true_positions("nonzero", x)
    return tuple(apply(searching.coordinate, (positions,), x.shape, axis) for axis in range(x.ndim))


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Each slice along `axis`, or each element of the flattened tensor, so many times in a row.

    `repeats` is one number for all, or one for each.
    """
    (x,) = tensors("repeat", x)
    x = reshape(x, x.size) if axis is None else x
    axis = resolve_axis("repeat", 0 if axis is None else integer("repeat", "axis", axis), x.shape)
    if type(repeats) is not int:
        counts = tensors("repeat", x, repeats)[1]
        if not counts.dtype.is_integer:
            raise DTypeError(f"repeat needs repeats that are integers, not {counts.dtype}.")
        if counts.shape not in ((), (1,), (x.shape[axis],)):
            raise ShapeError(f"repeat needs 1 or {x.shape[axis]} repeats for {x.shape}, not {counts.shape}.")
        if isinstance(repeats, Tensor):
            total = read_count("repeat by a tensor", apply(searching.total_repeats, (counts,)))
        else:
            total = -1 if np.any(np.less(repeats, 0)) else int(np.sum(repeats))
        if counts.size != 1 and total >= 0:
            return apply(searching.repeat, (x, counts), axis, total)
        repeats = total
    if repeats < 0:
        raise ArgumentError("repeat cannot repeat a negative number of times.")
    return apply(arranging.repeat_each, (x,), repeats, axis)


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


class _Groups:
    """The runs of equal elements in a sorted tensor."""

    def __init__(self, name: str, x: Tensor) -> None:
        (self._x,) = tensors(name, x)
        self._order = apply(searching.grouping_order, (self._x,))
        self._starts = apply(searching.starts_group, (self._x, self._order))
        self._places = true_positions(name, self._starts)
        self.indices = take(self._order, self._places)
        self.values = take(reshape(self._x, self._x.size), self.indices)

    def inverse(self) -> Tensor:
        return apply(searching.group_numbers, (self._order, self._starts), self._x.shape)

    def counts(self) -> Tensor:
        return diff(self._places, append=self._x.size)


def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements, sorted. Each NaN is distinct, and -0.0 is the same as 0.0."""
    return _Groups("unique_values", x).values


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct `values`, and their `counts`."""
    groups = _Groups("unique_counts", x)
    return UniqueCounts(groups.values, groups.counts())


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct `values`, and the `inverse_indices` that rebuild `x` from them."""
    groups = _Groups("unique_inverse", x)
    return UniqueInverse(groups.values, groups.inverse())


def unique_all(x: Tensor, /) -> UniqueAll:
    """The distinct `values`, the `indices` where they first occur, the `inverse_indices` and the `counts`."""
    groups = _Groups("unique_all", x)
    return UniqueAll(groups.values, groups.indices, groups.inverse(), groups.counts())
