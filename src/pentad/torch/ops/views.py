"""Ops that make, rearrange, join and copy tensors. A copy is the same node: layouts are the compiler's business."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import fx

from pentad.graph import arranging
from pentad.graph.autodiff import gradients
from pentad.graph.elementwise import astype, equal, where
from pentad.graph.node import LibraryOp, Node, Result, ViewOp, op
from pentad.graph.promotion import resolve_axis
from pentad.graph.sources import Iota
from pentad.graph.views import (
    Alias,
    Permute,
    Reshape,
    SetSlice,
    Slice,
    broadcast_to,
    concatenate,
    counting,
    expand_dims,
    full,
    permute_dims,
    reshape,
    resized,
)
from pentad.ir.types import DType, Shape, float64, int64
from pentad.runtime.view import View
from pentad.torch.ops.table import Unsupported, lowers
from pentad.torch.values import example, fake, is_dense, memory_order, owner


def axis_of(x: Node, dim: int) -> int:
    """PyTorch lets a scalar have the axis 0 or -1."""
    return resolve_axis("An op", dim, x.shape or (1,))


def at_least_1d(x: Node) -> Node:
    return reshape(x, x.shape or (1,))


@op
class Restride(ViewOp):
    """A step along new axis i is `steps[i][j]` steps along each old axis j."""

    shape: Shape
    steps: tuple[Shape, ...]
    start: int = 0  # Along the first old axis.

    def infer(self, x: Node) -> Result:
        return self.shape, x.dtype

    def view(self, x: View) -> View:
        strides = tuple(sum(a * b for a, b in zip(row, x.strides, strict=True)) for row in self.steps)
        return replace(x, shape=self.shape, strides=strides, offset=x.offset + self.start * x.strides[0])


def _step(rank: int, *axes: int, by: int = 1) -> Shape:
    return tuple(by * (axis in axes) for axis in range(rank))


# Sizes and copies

lowers("sym_size.int")(lambda x, dim: x.shape[dim])
lowers("sym_numel")(lambda x: x.size)
lowers("alias detach clone lift_fresh lift_fresh_copy")(lambda x: x)


@lowers("_to_copy prims.convert_element_type")
def convert(x: Node, *_: Any, dtype: DType) -> Node:
    """Ahead of any views, a product's conversion joins its epilogue. Autocast makes one for each weight's gradient.

    The compiler has no such rule, since it would store the 16-bit logits that a loss widens in 32 bits.
    """
    views, source = [], x
    while isinstance(source.op, Permute | Reshape):
        views.append(source.op)
        source = source.inputs[0]
    if not isinstance(source.op, LibraryOp):
        return astype(x, dtype)
    result = astype(source, dtype)
    for view in reversed(views):
        result = view(result)
    return result


@lowers("copy")
def copy(x: Node, source: Node, non_blocking: bool) -> Node:
    return broadcast_to(astype(source, x.dtype), x.shape)


@lowers("copy_")
def write_to_input(x: Node, source: Node, non_blocking: bool, *, call: fx.Node) -> Node:
    if call.args[0].op != "placeholder" or fake(call).is_conj() or fake(call).is_neg():
        raise Unsupported
    return copy(x, source, non_blocking)


# New tensors


def _filled(shape: Sequence[int], value: Any, dtype: DType) -> Node:
    if isinstance(value, Node):
        return broadcast_to(astype(value, dtype), tuple(shape))
    return full(tuple(shape), value, dtype)


lowers("full")(lambda shape, value, *, dtype: _filled(shape, value, dtype))
lowers("full_like fill.Scalar fill.Tensor")(lambda x, value, *, dtype: _filled(x.shape, value, dtype))
lowers("scalar_tensor")(lambda value, *, dtype: _filled((), value, dtype))
lowers("zeros _efficientzerotensor empty.memory_format empty_strided empty_permuted")(
    lambda shape, *_, dtype: _filled(shape, 0, dtype)
)
lowers("zeros_like empty_like")(lambda x, *, dtype: _filled(x.shape, 0, dtype))


@lowers("arange.start_step")
def arange(start: float, end: float, step: float, *, dtype: DType) -> Node:
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return Iota((len(range(start, end, step)),), int64, start, step)()
    if not dtype.is_float:
        raise Unsupported
    return astype(Iota((math.ceil((end - start) / step),), int64)(), float64) * step + start


@lowers("prims.iota")
def iota(length: int, *, start: int, step: int, requires_grad: bool) -> Node:
    return Iota((length,), int64, start, step)()


# Views

lowers("view _unsafe_view")(lambda x, shape: reshape(x, tuple(shape)))
lowers("permute")(lambda x, dims: permute_dims(x, tuple(dims)))
lowers("t")(lambda x: permute_dims(x, tuple(range(x.ndim))[::-1]))
lowers("unsqueeze")(expand_dims)
lowers("flip")(lambda x, dims: arranging.flip(x, tuple(dims)) if x.ndim else x)


@lowers("transpose.int")
def transpose(x: Node, first: int, second: int) -> Node:
    a, b = axis_of(x, first), axis_of(x, second)
    return permute_dims(x, tuple({a: b, b: a}.get(axis, axis) for axis in range(x.ndim)))


@lowers("expand")
def expand(x: Node, shape: Sequence[int]) -> Node:
    old = (1,) * (len(shape) - x.ndim) + x.shape
    return broadcast_to(x, tuple(a if b == -1 else b for a, b in zip(old, shape, strict=True)))


@lowers("squeeze.dims")
def squeeze(x: Node, dims: Sequence[int]) -> Node:
    axes = [axis_of(x, dim) for dim in dims]
    return reshape(x, tuple(size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes))


def _window(x: Node, parts: dict[int, slice]) -> Slice:
    return Slice.of([range(size)[parts.get(axis, slice(None))] for axis, size in enumerate(x.shape)])


def sliced(x: Node, parts: dict[int, slice]) -> Node:
    window = _window(x, parts)
    return x if window.shape == x.shape else window(x)


@lowers("slice.Tensor")
def slice_(x: Node, dim: int, start: int | None, end: int | None, step: int) -> Node:
    return sliced(x, {axis_of(x, dim): slice(start, end, step)})


@lowers("select.int")
def select(x: Node, dim: int, index: int) -> Node:
    if not -x.shape[dim] <= index < x.shape[dim]:
        raise Unsupported(f"The index {index} is out of range for axis {dim} of {x.shape}.")
    return squeeze(slice_(x, dim, index, index + 1 or None, 1), [dim])


@lowers("split_with_sizes")
def split(x: Node, sizes: Sequence[int], dim: int) -> list[Node]:
    return [slice_(x, dim, *ends, 1) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@lowers("diagonal")
def diagonal(x: Node, offset: int, first: int, second: int) -> Node:
    a, b = axis_of(x, first), axis_of(x, second)
    x = sliced(x, {a: slice(max(-offset, 0), None), b: slice(max(offset, 0), None)})
    others = [axis for axis in range(x.ndim) if axis not in (a, b)]
    shape = (*(x.shape[axis] for axis in others), min(x.shape[a], x.shape[b]))
    return Restride(shape, (*(_step(x.ndim, axis) for axis in others), _step(x.ndim, a, b)))(x)


@lowers("unfold")
def unfold(x: Node, dim: int, size: int, step: int) -> Node:
    axis = resolve_axis("unfold", dim, x.shape)
    steps = [_step(x.ndim, i, by=step if i == axis else 1) for i in range(x.ndim)]
    shape = (*resized(x.shape, axis, (x.shape[axis] - size) // step + 1), size)
    return Restride(shape, (*steps, _step(x.ndim, axis)))(x)


def _storage(x: Node, shape: Any, strides: Any, offset: int | None, call: fx.Node) -> tuple[Node, Restride]:
    """The elements of a tensor without gaps, in their order in PyTorch's memory, and a window that lies within them."""
    source = call.args[0]
    is_placed = offset is None or (owner(source).op == "call_function" and not example(fake(source).storage_offset()))
    last = (offset or 0) + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if not (is_dense(fake(source)) and is_placed and last < x.size):
        raise Unsupported("as_strided reaches outside its operand.")
    storage = reshape(permute_dims(x, memory_order(fake(source))), (x.size,))
    return storage, Restride(tuple(shape), tuple((stride,) for stride in strides), offset or 0)


@lowers("as_strided")
def as_strided(x: Node, shape: Sequence[int], strides: Sequence[int], offset: int | None, *, call: fx.Node) -> Node:
    storage, window = _storage(x, shape, strides, offset, call)
    return window(storage)


@lowers("as_strided_scatter")
def as_strided_scatter(x: Node, value: Node, shape: Any, strides: Any, offset: int | None, *, call: fx.Node) -> Node:
    """It is in the gradient of a global pooling with channels last."""
    storage, window = _storage(x, shape, strides, offset, call)
    axes = [(1, 1), *sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1)]
    if any(stride < inner * size for (inner, size), (stride, _) in itertools.pairwise(axes)):
        raise Unsupported("as_strided_scatter may write an element twice.")
    written = SetSlice(window)(storage, astype(value, x.dtype))  # type: ignore[arg-type]
    order = memory_order(fake(call.args[0]))
    return permute_dims(reshape(written, tuple(x.shape[i] for i in order)), tuple(map(order.index, range(x.ndim))))


# Joining


@lowers("cat")
def cat(pieces: Sequence[Node], dim: int, *, dtype: DType) -> Node:
    kept = [x for x in pieces if x.shape != (0,)] or pieces  # That shape joins any other.
    return concatenate([astype(x, dtype) for x in kept], dim if kept[0].size or kept[0].ndim > 1 else 0)


lowers("repeat")(lambda x, counts: arranging.tile(x, tuple(counts)))
lowers("tril")(lambda x, diagonal: arranging.triangle(x, "tril", diagonal))
lowers("triu")(lambda x, diagonal: arranging.triangle(x, "triu", diagonal))


@lowers("slice_scatter")
def slice_scatter(x: Node, value: Node, dim: int, start: int | None, end: int | None, step: int) -> Node:
    window = _window(x, {axis_of(x, dim): slice(start, end, step)})
    value = broadcast_to(astype(value, x.dtype), window.shape)
    return value if window.shape == x.shape else SetSlice(window)(x, value)


@lowers("select_scatter")
def select_scatter(x: Node, value: Node, dim: int, index: int) -> Node:
    return slice_scatter(x, expand_dims(value, dim), dim, index, index + 1 or None, 1)


@lowers("diagonal_scatter")
def diagonal_scatter(x: Node, value: Node, offset: int, first: int, second: int) -> Node:
    axes = axis_of(x, first), axis_of(x, second)
    value = _pad("constant", value, [0, x.shape[axes[offset < 0]] - value.shape[-1]])
    spread = arranging.moveaxis(expand_dims(value, -2 if offset < 0 else -1), (-2, -1), axes)
    return where(equal(counting(x.shape, axes[1]) - counting(x.shape, axes[0]), offset), astype(spread, x.dtype), x)


def _pad(mode: str, x: Node, widths: Sequence[int], value: float = 0) -> Node:
    """The widths are pairs from the last axis on, and a negative one crops the result."""
    pairs = [*[(0, 0)] * (x.ndim - len(widths) // 2), *list(zip(widths[::2], widths[1::2], strict=True))[::-1]]
    padded = arranging.pad(x, value, tuple((max(a, 0), max(b, 0)) for a, b in pairs), mode)
    return sliced(padded, {axis: slice(max(-a, 0), min(b, 0) or None) for axis, (a, b) in enumerate(pairs)})


def _pad_gradient(mode: str, gradient: Node, x: Node, widths: Sequence[int]) -> Node:
    x = Alias()(x)
    return gradients(_pad(mode, x, widths), gradient, [x])[0]


lowers("constant_pad_nd")(functools.partial(_pad, "constant"))
for _name, _mode in (("reflection", "reflect"), ("replication", "edge")):
    for _rank in (1, 2, 3):
        lowers(f"{_name}_pad{_rank}d")(functools.partial(_pad, _mode))
        lowers(f"{_name}_pad{_rank}d_backward")(functools.partial(_pad_gradient, _mode))
