"""Pooling, in both directions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pentad.graph.autodiff import gradients
from pentad.graph.elementwise import astype
from pentad.graph.node import Node
from pentad.graph.pooling import MaxPool, RoundedUp, SpreadPool, adaptive_pool, window_means
from pentad.graph.views import Alias, counting, reshape, zeros_like
from pentad.ir.types import int32, int64
from pentad.library.conv import Windows
from pentad.torch.ops.indexing import scattered
from pentad.torch.ops.products import for_each_axis
from pentad.torch.ops.table import Unsupported, decomposes, lowers


def _batched(x: Node, rank: int) -> Node:
    return reshape(x, (1, *x.shape)[-rank - 2 :])


def _like(result: Node, x: Node) -> Node:
    """With a batch axis only if `x` has one."""
    return reshape(result, result.shape[-x.ndim :])


def _windows(rank: int, taps: Sequence[int], stride: Sequence[int], padding: Any, dilation: Any, ceil: bool) -> Windows:
    each = (for_each_axis(values, rank) for values in (taps, stride or taps, padding or [0], dilation or [1]))
    return (RoundedUp if ceil else Windows)(*each)


def _starts(pooled: Node, windows: Windows, axis: int) -> Node:
    """Where each window begins along an axis of the image."""
    return counting(pooled.shape, 2 + axis) * windows.stride[axis] - windows.padding[axis]


def max_pool(rank: int, x: Node, *geometry: Any) -> list[Node]:
    """PyTorch's indices count the image's pixels, and our choices a window's taps."""
    images, windows = _batched(x, rank), _windows(rank, *geometry)
    if not x.dtype.is_float or images.size // max(images.shape[0] * images.shape[1], 1) >> 31:
        raise Unsupported
    choices, index, pitch = MaxPool(windows, choose=True)(images), 0, 1
    for axis in reversed(range(rank)):
        tap, choices = choices % windows.taps[axis], choices // windows.taps[axis]
        index = index + (_starts(choices, windows, axis) + tap * windows.dilation[axis]) * pitch
        pitch *= images.shape[2 + axis]
    return [_like(MaxPool(windows)(images), x), _like(astype(index, int64), x)]


def max_pool_gradient(rank: int, gradient: Node, x: Node, *geometry_and_indices: Any) -> Node:
    images, windows = _batched(x, rank), _windows(rank, *geometry_and_indices[:-1])
    index, choices, pitch = astype(_batched(geometry_and_indices[-1], rank), int32), 0, 1
    for axis in reversed(range(rank)):
        place, index = index % images.shape[2 + axis], index // images.shape[2 + axis]
        choices = choices + (place - _starts(index, windows, axis)) // windows.dilation[axis] * pitch
        pitch *= windows.taps[axis]
    return _like(SpreadPool(windows, images.shape)(_batched(gradient, rank), astype(choices, int32)), x)


def average_pool(
    rank: int, x: Node, taps: Any, stride: Any, padding: Any, ceil: bool, counts_padding: bool, divisor: Any
) -> Node:
    if not x.dtype.is_float:
        raise Unsupported
    images, windows = _batched(x, rank), _windows(rank, taps, stride, padding, [1], ceil)
    return _like(window_means(images, windows, counts_padding, divisor), x)


def adaptive_average_pool(rank: int, x: Node, sizes: Sequence[int]) -> Node:
    return adaptive_pool(x, "avg", rank, tuple(sizes))


def adaptive_max_pool(x: Any, sizes: Sequence[int]) -> Any:
    """Windows that tile the image are those of a plain pooling."""
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if x.numel() == 0 or any(count == 0 or size % count for size, count in pairs):
        return NotImplemented
    return getattr(torch.ops.aten, f"max_pool{len(sizes)}d_with_indices")(x, [size // count for size, count in pairs])


def adaptive_max_pool_gradient(rank: int, gradient: Node, x: Node, indices: Node) -> Node:
    zeros, indices, gradient = (
        reshape(y, (*y.shape[:-rank], math.prod(y.shape[-rank:]))) for y in (zeros_like(x), indices, gradient)
    )
    return reshape(scattered(zeros, -1, indices, gradient, add=True), x.shape)


def _gradient(pool: Callable[..., Node], rank: int, gradient: Node, x: Node, *options: Any) -> Node:
    """By our own derivative rules. The adaptive ops' only option is the result's size."""
    x = Alias()(x)
    return gradients(pool(rank, x, *(options or [gradient.shape[-rank:]])), gradient, [x])[0]


for _rank in (2, 3):
    lowers(f"max_pool{_rank}d_with_indices")(functools.partial(max_pool, _rank))
    lowers(f"max_pool{_rank}d_with_indices_backward")(functools.partial(max_pool_gradient, _rank))
    decomposes(f"adaptive_max_pool{_rank}d")(adaptive_max_pool)
    lowers(f"adaptive_max_pool{_rank}d_backward")(functools.partial(adaptive_max_pool_gradient, _rank))
    for _name, _pool in ((f"avg_pool{_rank}d", average_pool), (f"_adaptive_avg_pool{_rank}d", adaptive_average_pool)):
        lowers(_name)(functools.partial(_pool, _rank))
        lowers(f"{_name}_backward")(functools.partial(_gradient, _pool, _rank))
