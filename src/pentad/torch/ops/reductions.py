"""Reductions, scans and sorts."""

from collections.abc import Callable, Sequence
from typing import Any

from pentad.graph import ordering
from pentad.graph.elementwise import astype
from pentad.graph.indexing import take_along_axis
from pentad.graph.node import Node
from pentad.graph.reductions import any_, arg_extreme, max_, mean, min_, sum_, var
from pentad.graph.searching import searchsorted
from pentad.graph.views import reshape
from pentad.ir.types import DType
from pentad.torch.ops.table import lowers
from pentad.torch.ops.views import at_least_1d

Dims = int | Sequence[int] | None


def _axes(x: Node, dims: Dims) -> Any:
    """An empty list means all axes, as None does."""
    return None if dims is None or dims == [] or not x.ndim else (dims,) if isinstance(dims, int) else tuple(dims)


def _over_axes(reduce: Callable[..., Node]) -> Callable[..., Node]:
    def function(x: Node, dims: Dims = None, keep: bool = False, *, dtype: DType) -> Node:
        return reduce(astype(x, dtype), _axes(x, dims), keep)

    return function


lowers("sum sum.dim_IntList")(_over_axes(sum_))
lowers("mean mean.dim")(_over_axes(mean))
lowers("prod prod.dim_int")(_over_axes(lambda x, axes, keep: ordering.prod(x, axes, keep, x.dtype)))
lowers("amax max")(_over_axes(max_))
lowers("amin min")(_over_axes(min_))


@lowers("any any.dim any.dims")
def any_true(x: Node, dims: Dims = None, keep: bool = False) -> Node:
    return any_(x, () if dims == [] else _axes(x, dims), keep)


@lowers("var.correction")
def variance(x: Node, dims: Dims, *, correction: float | None, keepdim: bool) -> Node:
    return var(x, _axes(x, dims), keepdim, 1 if correction is None else correction)


@lowers("var_mean.correction")
def variance_and_mean(x: Node, dims: Dims, *, correction: float | None, keepdim: bool) -> tuple[Node, Node]:
    return variance(x, dims, correction=correction, keepdim=keepdim), mean(x, _axes(x, dims), keepdim)


def _enter_extreme(name: str, reduce: Callable[..., Node]) -> None:
    @lowers(f"arg{name}")
    def place(x: Node, dim: int | None, keep: bool) -> Node:
        return arg_extreme(x, name, dim if x.ndim else None, keep)

    lowers(f"{name}.dim")(lambda x, dim, keep: (reduce(x, _axes(x, dim), keep), place(x, dim, keep)))


_enter_extreme("max", max_)
_enter_extreme("min", min_)


def _running(name: str) -> Callable[..., Node]:
    return lambda x, dim, *, dtype: reshape(ordering.cumulative(at_least_1d(x), name, dim, dtype, False), x.shape)


lowers("cumsum")(_running("cumulative_sum"))
lowers("cumprod")(_running("cumulative_prod"))


def _sorted(x: Node, dim: int, descending: bool, kept: int | None = None) -> list[Node]:
    places = ordering.argsort(lines := at_least_1d(x), "sort", dim, descending, kept)
    return [y if x.ndim else reshape(y, ()) for y in (take_along_axis(lines, places, dim), places)]


lowers("sort")(_sorted)
lowers("sort.stable")(lambda x, *, stable, dim, descending: _sorted(x, dim, descending))
lowers("searchsorted.Tensor searchsorted.Scalar")(
    lambda line, x, *, out_int32, right, side, sorter: searchsorted(line, x, sorter, right or side == "right")
)
lowers("topk")(lambda x, k, dim, largest, in_order: _sorted(x, dim, largest, k))
