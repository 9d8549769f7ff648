"""Functions that change a tensor's shape, or rearrange, join, repeat or pick its elements."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from pentad import limits
from pentad.errors import ArgumentError, ShapeError
from pentad.graph import arranging, indexing, promotion, views
from pentad.graph.node import Node
from pentad.ir.types import Shape
from pentad.runtime.array import Array
from pentad.tensor.arguments import Axes, integer, integer_tuple, integers, optional_axes, optional_axis, tensors
from pentad.tensor.creation import ShapeLike, full, unshared
from pentad.tensor.functions.dtypes import result_type
from pentad.tensor.handle import Tensor, apply

__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "diff", "expand_dims", "flip", "meshgrid",
    "moveaxis", "pad", "permute_dims", "reshape", "roll", "squeeze", "stack", "take", "take_along_axis", "tile", "tril",
    "triu", "unstack",
]  # fmt: skip


def reshape(x: Tensor, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in row-major order. One size may be -1.

    With `copy=False`, it is an error if strides cannot express the new shape.
    """
    (x,) = tensors("reshape", x)
    result = apply(views.reshape, (x,), integers("reshape", "shape", shape))
    if copy is False and isinstance(x._data, Array) and x._data.form.view().try_reshape(result.shape) is None:
        raise ArgumentError(f"reshape needs a copy to give this view of shape {x.shape} the shape {result.shape}.")
    return unshared(result) if copy else result


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Axis i of the result is axis axes[i] of `x`."""
    return apply(views.permute_dims, tensors("permute_dims", x), integers("permute_dims", "axes", axes))


def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """`x` with some axes in new places, and the others in their old order."""
    axes = integers("moveaxis", "source", source), integers("moveaxis", "destination", destination)
    return apply(arranging.moveaxis, tensors("moveaxis", x), *axes)


def expand_dims(x: Tensor, /, axis: int | tuple[int, ...] = 0) -> Tensor:
    """`x` with a new axis of size 1."""
    return apply(views.expand_dims, tensors("expand_dims", x), integers("expand_dims", "axis", axis))


def squeeze(x: Tensor, /, axis: int | tuple[int, ...]) -> Tensor:
    """`x` without an axis of size 1."""
    return apply(views.squeeze, tensors("squeeze", x), integers("squeeze", "axis", axis))


def broadcast_to(x: Tensor, /, shape: ShapeLike) -> Tensor:
    """`x` repeated along new leading axes, and along its axes of size 1."""
    return apply(views.broadcast_to, tensors("broadcast_to", x), integers("broadcast_to", "shape", shape))


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape that tensors of these shapes broadcast to."""
    name = "broadcast_shapes"
    return promotion.broadcast_shapes(name, [views.checked_shape(name, integers(name, "shape", s)) for s in shapes])


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Each tensor, broadcast to the shape that they all have in common."""
    given = tensors("broadcast_arrays", *arrays)
    shape = promotion.broadcast_shapes("broadcast_arrays", [x.shape for x in given])
    return tuple(broadcast_to(x, shape) for x in given)


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Each vector, repeated over the grid that they all span. With "xy", the first two axes are exchanged."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing is 'xy' or 'ij', not {indexing!r}.")
    given, axes = tensors("meshgrid", *arrays), list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        reshape(x, [x.size if i == axis else 1 for i in range(len(axes))]) for x, axis in zip(given, axes, strict=True)
    ]
    return broadcast_arrays(*lines)


def _joined(*pieces_and_options: Any) -> Node:
    *pieces, join, axis = pieces_and_options
    return join(pieces, axis)


def _pieces(name: str, arrays: Sequence[Tensor]) -> list[Tensor]:
    if not (isinstance(arrays, Sized) and len(arrays)):
        raise ArgumentError(f"{name} takes a list or tuple of at least one tensor.")
    return tensors(name, *arrays)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """The tensors joined along an axis that they have."""
    return apply(_joined, _pieces("concat", arrays), arranging.concat, optional_axis("concat", axis))


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    return apply(_joined, _pieces("stack", arrays), arranging.stack, integer("stack", "axis", axis))


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis, each without it."""
    (x,) = tensors("unstack", x)
    axis = promotion.resolve_axis("unstack", integer("unstack", "axis", axis), x.shape)
    limits.require(ShapeError, x.shape[axis], limits.OPS, "unstack cannot make {} tensors.")
    return tuple(moveaxis(x, axis, 0))


def flip(x: Tensor, /, *, axis: Axes = None) -> Tensor:
    """`x` in reverse order along `axis`, or along every axis."""
    return apply(arranging.flip, tensors("flip", x), optional_axes("flip", axis))


def roll(x: Tensor, /, shift: int | Sequence[int], *, axis: Axes = None) -> Tensor:
    """Moves elements `shift` places on, and those that pass the end to the start. Without `axis`, as if flattened."""
    return apply(arranging.roll, tensors("roll", x), integers("roll", "shift", shift), optional_axes("roll", axis))


def tile(x: Tensor, repetitions: ShapeLike, /) -> Tensor:
    """The whole of `x`, so many times along each of the last axes."""
    return apply(arranging.tile, tensors("tile", x), integer_tuple("tile", "repetitions", repetitions))


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above its diagonal `k`. The main one is 0, and those above it are positive."""
    return apply(arranging.triangle, tensors("tril", x), "tril", integer("tril", "k", k))


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below its diagonal `k`."""
    return apply(arranging.triangle, tensors("triu", x), "triu", integer("triu", "k", k))


def pad(x: Tensor, /, pad_width: Any, mode: str = "constant", *, constant_values: Tensor | complex = 0) -> Tensor:
    """`x` with margins, as in NumPy: `pad_width` is a number, a pair (before, after), or such a pair for each axis.

    They hold `constant_values` or, by `mode`, elements of `x`: "edge", "wrap", "reflect" or "symmetric".
    """
    (x,), modes = tensors("pad", x), ("constant", *arranging.PAD_SOURCES)
    if mode not in modes:
        raise ArgumentError(f"pad: mode is one of {', '.join(map(repr, modes))}, not {mode!r}.")
    try:
        pairs = np.broadcast_to(np.array(pad_width, object), (x.ndim, 2)).tolist() if x.ndim else []
    except ValueError:
        raise ShapeError(f"pad needs a pair of widths for each axis of {x.shape}, not {pad_width}.") from None
    widths = tuple(integer_tuple("pad", "pad_width", pair) for pair in pairs)
    if any(min(pair) < 0 for pair in widths):
        raise ArgumentError(f"pad: a width cannot be negative, as in {pad_width}. To crop, slice.")
    return apply(arranging.pad, (x, constant_values), widths, mode)


def diff(
    x: Tensor, /, *, axis: int = -1, n: int = 1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it, `n` times over, once `prepend` and `append` are joined on."""
    if (n := integer("diff", "n", n)) < 0:
        raise ArgumentError(f"diff: n cannot be negative, as {n} is.")
    (x,) = tensors("diff", x)
    ends: list[Any] = [prepend, append]
    ends = [full((), y, dtype=result_type(x, y), device=x.device) if isinstance(y, int | float) else y for y in ends]
    return apply(arranging.difference, tensors("diff", x, optional=ends), integer("diff", "axis", axis), n)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The slices at `indices` along `axis`."""
    return apply(indexing.take, tensors("take", x, indices), optional_axis("take", axis))


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each line along `axis`, the elements at that line's own indices."""
    return apply(
        indexing.take_along_axis, tensors("take_along_axis", x, indices), integer("take_along_axis", "axis", axis)
    )
