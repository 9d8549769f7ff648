"""Matrix products and convolutions."""

from collections.abc import Sequence
from typing import Any

import torch

from pentad.graph import convolution
from pentad.graph.autodiff import gradients
from pentad.graph.elementwise import astype
from pentad.graph.node import Node, ViewOp
from pentad.graph.normalization import plain_norm
from pentad.graph.products import matmul
from pentad.graph.reductions import sum_
from pentad.graph.views import Alias, Reshape, expand_dims, reshape
from pentad.ir.types import DType, accumulator
from pentad.library.precision import EXACT, METHODS, Method
from pentad.torch.ops.pointwise import spread
from pentad.torch.ops.table import Unsupported, lowers


def float32_method(device: Any) -> Method | None:
    """TF32 only where the user has asked for it. PyTorch's default for convolutions is not asking."""
    return METHODS["tf32"] if device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32" else EXACT


def _unflattened(a: Node) -> Node:
    """A linear layer flattens its input's leading axes, and then restores them.

    A product in the first shape needs neither view, so what follows it becomes its epilogue.
    """
    if not (isinstance(a.op, Reshape) and a.ndim == 2):
        return a
    source = a.inputs[0]
    is_scattered = isinstance(source.op, ViewOp) and not isinstance(source.op, Reshape)
    return source if source.ndim > 2 and source.shape[-1] == a.shape[-1] and not is_scattered else a


@lowers("mm bmm _int_mm")
def product(a: Node, b: Node, *, dtype: DType, method: Method | None) -> Node:
    return reshape(matmul(_unflattened(a), b, method, dtype), (*a.shape[:-1], b.shape[-1]))


@lowers("addmm baddbmm")
def product_and_sum(c: Node, a: Node, b: Node, *, beta: float, alpha: float, method: Method | None) -> Node:
    """It is rounded once. With a beta of 0, NaN in `c` does not show."""
    wide = accumulator(a.dtype)
    total = matmul(_unflattened(a) if c.ndim < 2 else a, b, method, wide)
    total = total if alpha == 1 else total * astype(alpha, wide)
    if beta:
        c = spread(c, total.shape, wide)
        total = total + (c if beta == 1 else c * astype(beta, wide))
    return reshape(astype(total, a.dtype), (*a.shape[:-1], b.shape[-1]))


@lowers("_cdist_forward")
def distances(a: Node, b: Node, order: float, mode: Any) -> Node:
    if order == 0:
        raise Unsupported
    return plain_norm(expand_dims(a, -2) - expand_dims(b, -3), order, -1)


def for_each_axis(values: Sequence[int], rank: int) -> tuple[int, ...]:
    """ATen lets a list of one stand for all."""
    return tuple(values) * (rank if len(values) == 1 else 1)


@lowers("convolution")
def convolve(x: Node, weight: Node, bias: Node | None, *geometry: Any, method: Method | None) -> Node:
    rank, (*lists, transposed, extra, groups) = weight.ndim - 2, geometry
    stride, padding, dilation, extra = (for_each_axis(values, rank) for values in (*lists, extra))
    if transposed:
        return convolution.conv_transpose(x, weight, bias, rank, stride, padding, dilation, groups, extra, method)
    return convolution.conv(x, weight, bias, rank, stride, padding, dilation, groups, method)


@lowers("convolution_backward")
def convolution_gradients(
    gradient: Node, x: Node, weight: Node, bias_shape: Any, *geometry_and_wanted: Any, method: Method | None
) -> list[Node]:
    """By our own derivative rules. What nothing uses is pruned, the convolution itself included."""
    x, weight = Alias()(x), Alias()(weight)
    result = convolve(x, weight, None, *geometry_and_wanted[:-1], method=method)
    return [*gradients(result, gradient, [x, weight]), sum_(gradient, (0, *range(2, gradient.ndim)))]
