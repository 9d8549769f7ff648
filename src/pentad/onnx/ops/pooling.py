"""Pools, and the ops that put windows back into an image."""

import functools
import math
from collections.abc import Sequence

import numpy as np

import pentad as pt
from pentad.errors import ModelError, ShapeError
from pentad.graph.pooling import MaxPool, SumPool
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.arithmetic import cast, is_float, widened
from pentad.onnx.ops.indexing import scattered
from pentad.onnx.ops.padding import padded
from pentad.onnx.ops.windows import Axis, for_kernels, spread_out, stated_axes, window_axes
from pentad.onnx.registry import ints, op, wants
from pentad.tensor.handle import Tensor, apply


def _indices(chosen: Tensor, axes: Sequence[Axis], column_major: bool) -> Tensor:
    """From the tap that each window chose, that element's place in the flattened input."""
    sizes, (batch, channels), rest = [axis.size for axis in axes], chosen.shape[:2], cast(chosen, pt.int64)
    total = pt.reshape(pt.arange(batch * channels) * math.prod(sizes), (batch, channels, *[1] * len(axes)))
    for i, axis in reversed(list(enumerate(axes))):
        starts = pt.reshape(pt.arange(axis.outputs) * axis.stride - axis.before, (-1, *[1] * (len(axes) - i - 1)))
        place, rest = starts + rest % axis.taps * axis.dilation, rest // axis.taps
        # Where a window holds only -inf, a tap in the padding ties with the first one inside.
        place = pt.where(place < 0, place % axis.dilation, place)
        total = total + place * math.prod(sizes[:i] if column_major else sizes[i + 1 :])
    return total


@op("MaxPool")
def max_pool(node: Node, x: Tensor) -> Tensor | tuple[Tensor, ...]:
    axes = window_axes(node, x.shape[2:], node["kernel_shape"])
    images, windows = for_kernels(x if is_float(x) else cast(x, pt.float32), axes, -math.inf)
    result = cast(apply(MaxPool(windows), (images,)), x.dtype)
    if not wants(node, 1):
        return result
    return result, _indices(apply(MaxPool(windows, choose=True), (images,)), axes, bool(node["storage_order"]))


def _sums(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    images, windows = for_kernels(x, axes, 0)
    return apply(SumPool(windows), (images,))


def _counted(axis: Axis, with_padding: bool) -> HostArray:
    """How many taps of each window count. Those beyond the padding never do."""
    low, high = (-axis.before, axis.size + axis.after) if with_padding else (0, axis.size)
    return np.sum((axis.places() >= low) & (axis.places() < high), axis=1)


@op("AveragePool")
def average_pool(node: Node, x: Tensor) -> Tensor:
    axes = window_axes(node, x.shape[2:], node["kernel_shape"])
    is_dilated = any(axis.dilation > 1 for axis in axes)
    if node["count_include_pad"] and is_dilated and any(_counted(axis, True).min() < axis.taps for axis in axes):
        # onnx's tests count the taps beyond the padding, and ONNX Runtime does not. PyTorch, which settles
        # that for dense windows, has no dilated ones.
        raise ModelError("count_include_pad is not supported for a dilated window that reaches beyond the padding.")
    counts = functools.reduce(np.multiply.outer, [_counted(axis, node["count_include_pad"]) for axis in axes])
    sums = _sums(widened(x), axes)
    divisor = int(counts.max()) if counts.min() == counts.max() else pt.asarray(counts, dtype=sums.dtype)
    return cast(sums / divisor, x.dtype)


@op("LpPool")
def norm_pool(node: Node, x: Tensor) -> Tensor:
    axes = window_axes(node, x.shape[2:], node["kernel_shape"])
    return cast(_sums(abs(widened(x)) ** node["p"], axes) ** (1 / node["p"]), x.dtype)


@op("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: Node, x: Tensor) -> Tensor:
    axes = tuple(range(2, x.ndim))
    if node.op == "GlobalLpPool":
        return pt.linalg.vector_norm(x, axis=axes, keepdims=True, ord=node["p"])
    return (pt.max if node.op == "GlobalMaxPool" else pt.mean)(x, axis=axes, keepdims=True)


@op("MaxUnpool", host=(2,))
def max_unpool(node: Node, x: Tensor, indices: Tensor, shape: HostArray | None = None) -> Tensor:
    axes = stated_axes(node, x.shape[2:], node["kernel_shape"])
    sizes = ints(shape) or (*x.shape[:2], *((a.size - 1) * a.stride + a.span - a.before - a.after for a in axes))
    if indices.shape != x.shape:
        raise ShapeError(f"Its indices {indices.shape} must have the shape of its input {x.shape}.")
    flat = pt.zeros(math.prod(sizes), dtype=x.dtype)
    flat[indices] = x
    return pt.reshape(flat, sizes)


@op("Col2Im", host=(1, 2))
def add_up_windows(node: Node, x: Tensor, image: HostArray, window: HostArray) -> Tensor:
    axes, count = window_axes(node, ints(image), ints(window)), math.prod(ints(window))
    if x.ndim != 3 or x.shape[1] % count or x.shape[2] != math.prod(axis.outputs for axis in axes):
        raise ShapeError(f"Columns of shape {x.shape} are not the windows {ints(window)} of an image {ints(image)}.")
    (batch, channels), sizes = (x.shape[0], x.shape[1] // count), [a.before + a.size + a.after for a in axes]
    places = np.zeros([1] * 2 * len(axes), np.int64)
    for i, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        places = places * size + spread_out(axes, i) + axis.before
    rows = pt.reshape(x, (1, batch * channels, places.size)).mT
    table = pt.zeros((1, math.prod(sizes), batch * channels), dtype=x.dtype)
    sums = scattered(table, pt.asarray(places.reshape(1, -1)), rows, "add")
    return padded(pt.reshape(sums.mT, (batch, channels, *sizes)), [(-a.before, -a.after) for a in axes])
