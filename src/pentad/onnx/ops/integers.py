"""Products and convolutions of 8-bit integers, which are exact.

The int8 kernels get both factors as they are, and sums then correct their result for the zero points:

    (x - x_zero) @ (w - w_zero)  =  x @ w  -  x_zero × Σ (w - w_zero)  -  w_zero × Σ x
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import pentad as pt
from pentad.errors import DTypeError, ShapeError
from pentad.graph.convolution import IntegerConv
from pentad.graph.elementwise import RowMajorCopy
from pentad.ir.types import Shape
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.arithmetic import cast, widened
from pentad.onnx.ops.convolution import convolve, taps_of
from pentad.onnx.ops.padding import padded
from pentad.onnx.ops.quantization import saturated
from pentad.onnx.ops.shapes import cut
from pentad.onnx.ops.windows import for_kernels, window_axes
from pentad.onnx.registry import Either, on_device, op
from pentad.tensor.handle import Tensor, apply

_EXACT_TERMS = 2**24 // 255**2  # Float32 holds the sum of so many products of 8-bit differences exactly.


@dataclass(frozen=True)
class Weights:
    """A second factor. If it is constant, `pentad.onnx.quantized` has this made at loading."""

    columns: Tensor  # int8, of (..., terms, outputs). A convolution's terms have the channels last.
    zero: Tensor | None
    sums: Tensor  # Of each column, less the zero point.
    shape: Shape  # As the model has it.


def _signed(x: Tensor, zero: Either) -> tuple[Tensor, Tensor | None]:
    """As int8, with the zero point that keeps its meaning: in int32, or None if that is known to be 0."""
    if x.dtype not in (pt.int8, pt.uint8):
        raise DTypeError(f"Its factors must be int8 or uint8, not {x.dtype}.")
    shift = 128 * (x.dtype is pt.uint8)
    zero = cast(np.zeros((), np.int32) if zero is None else zero, pt.int32) - shift
    if isinstance(zero, np.ndarray | np.generic):
        zero = on_device(np.asarray(zero)) if zero.any() else None
    return cast(x ^ shift, pt.int8) if shift else x, zero


def as_weights(w: Tensor | Weights, zero: Either, outputs_first: bool = False) -> Weights:
    if isinstance(w, Weights):
        return w
    columns, zero = _signed(w[:, None] if w.ndim == 1 else w, zero)
    if outputs_first:
        columns = pt.reshape(pt.moveaxis(columns, 1, -1), (len(w), -1)).T
    sums = pt.sum(columns, axis=-2, dtype=pt.int32, keepdims=True)
    return Weights(columns, zero, sums if zero is None else sums - columns.shape[-2] * zero, w.shape)


@op("pentad.LayOutWeights", host=(1,))
def lay_out(node: Node, w: Tensor, zero: HostArray | None = None) -> Weights:
    """Each output's weights lie together, as the dot instructions take them."""
    weights = as_weights(w, zero, node["outputs_first"])
    return replace(weights, columns=apply(RowMajorCopy(), (weights.columns.T,)).T)


def _less(total: Tensor, zero: Tensor, sums: Tensor) -> Tensor:
    """In the shape of `total`, the multiplication is part of the kernel's epilogue and needs no launch."""
    return total - zero * pt.broadcast_to(sums, total.shape)


def _by_rows(values: Either) -> Either:
    """A vector of scales or zero points belongs to the first factor's rows."""
    return values[:, None] if values is not None and values.ndim == 1 else values


def _product(x: Tensor, x_zero: Either, w: Weights) -> Tensor:
    """A vector counts as one row, or as one column."""
    x, x_zero = _signed(x[None] if x.ndim == 1 else x, _by_rows(x_zero))
    total = pt.matmul(x, w.columns, out_dtype=pt.int32)
    total = total if x_zero is None else _less(total, x_zero, w.sums)
    return total if w.zero is None else _less(total, w.zero, pt.sum(x, axis=-1, dtype=pt.int32, keepdims=True))


def _without_gained_axes(y: Tensor, x: Tensor, w: Tensor | Weights) -> Tensor:
    return pt.squeeze(y, (-2,) * (len(x.shape) == 1) + (-1,) * (len(w.shape) == 1))


@op("MatMulInteger", known=(2, 3))
def integer_product(node: Node, x: Tensor, w: Tensor | Weights, x_zero: Either = None, w_zero: Either = None) -> Tensor:
    return _without_gained_axes(_product(x, x_zero, as_weights(w, w_zero)), x, w)


@op("QLinearMatMul", known=(2, 5))
def quantized_product(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Either,
    w: Tensor | Weights,
    w_scale: Tensor,
    w_zero: Either,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    factor = widened(_by_rows(x_scale)) * widened(w_scale) / widened(_by_rows(scale))
    steps = cast(_product(x, x_zero, as_weights(w, w_zero)), pt.float32) * factor
    return _without_gained_axes(saturated(steps, _by_rows(zero), zero.dtype), x, w)


@op("pentad.IntegerProduct", known=(2,))
def dequantized_product(
    node: Node, x: Tensor, w: Weights, x_zero: Either, scales: Tensor, c: Tensor | None = None
) -> Tensor:
    """Stands for a MatMul or a Gemm."""
    y = cast(integer_product(node, x, w, x_zero), pt.float32) * scales * node.get("alpha", 1)
    return y if c is None else y + pt.broadcast_to(c, y.shape) * node["beta"]


def _by_channels(values: Tensor, images: Tensor) -> Tensor:
    return pt.reshape(values, (-1, *[1] * (images.ndim - 2)))


def _one_group(node: Node, x: Tensor, x_zero: Either, w: Weights) -> Tensor:
    """As `_product`, with windows for rows. The padding holds the zero point, which the kernel must know."""
    axes, fill = window_axes(node, x.shape[2:], w.shape[2:]), -128 * (x.dtype is pt.uint8)
    if isinstance(x_zero, pt.Tensor):
        x = padded(x, [(axis.before, axis.after) for axis in axes], value=x_zero)
        axes = [axis._replace(size=size, before=0, after=0) for axis, size in zip(axes, x.shape[2:], strict=True)]
    elif x_zero is not None:
        fill += x_zero.item()
    x, x_zero = _signed(x, x_zero)
    x, windows = for_kernels(x, axes, fill)
    total = apply(kernel := IntegerConv(windows, fill), (x, w.columns))
    total = total if x_zero is None else _less(total, x_zero, _by_channels(w.sums, x))
    if w.zero is None:
        return total
    return _less(total, _by_channels(w.zero, x), apply(kernel, (x, pt.ones_like(w.columns[:, :1]))))


def _centred(x: Tensor, zero: Either) -> Tensor:
    """Less its zero point, of which weights may have one for each output."""
    floats = cast(x, pt.float32)
    if zero is None:
        return floats
    return floats - pt.reshape(pt.asarray(zero, dtype=pt.float32), (-1, *[1] * (x.ndim - 1)))


@op("ConvInteger", known=(2,), host=(3,))
def integer_convolution(
    node: Node, x: Tensor, w: Any, x_zero: Either = None, w_zero: HostArray | None = None
) -> Tensor:
    groups, (outputs, inputs), taps = node["group"], w.shape[:2], taps_of(node, w)
    if x.ndim != len(w.shape) or x.shape[1] != inputs * groups or outputs % groups:
        raise ShapeError(f"It cannot apply weights of shape {w.shape} to {x.shape} in {groups} group(s).")
    if x_zero is not None and x_zero.size != 1:
        raise ShapeError(f"It takes one zero point for its input, not {x_zero.size}.")
    if groups == 1:
        return _one_group(node, x, x_zero, as_weights(w, w_zero, True))
    if inputs * math.prod(taps) <= _EXACT_TERMS:
        # Too thin for a matrix product. With "fma" it is a direct sum, never a transform that rounds.
        return cast(convolve(node, _centred(x, x_zero), _centred(w, w_zero), precision="fma"), pt.int32)
    zeros = np.broadcast_to(0 if w_zero is None else w_zero, outputs).reshape(groups, -1)
    parts = zip(cut(x, 1, (inputs,) * groups), cut(w, 0, (outputs // groups,) * groups), zeros, strict=True)
    results = [_one_group(node, images, x_zero, as_weights(filters, zero, True)) for images, filters, zero in parts]
    return pt.concat(results, axis=1)


@op("QLinearConv", known=(2,), host=(5,))
def quantized_convolution(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Either,
    w: Tensor | Weights,
    w_scale: Tensor,
    w_zero: HostArray,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    total = integer_convolution(node, x, w, x_zero, w_zero)
    if bias is not None:  # A bias may fill int32, so the sum is wider.
        total = cast(total, pt.int64) + _by_channels(bias, x)
    steps = cast(total, pt.float32) * _by_channels(x_scale * w_scale / scale, x)
    return saturated(steps, _by_channels(zero, x), zero.dtype)


@op("pentad.IntegerConv", known=(2,))
def dequantized_convolution(
    node: Node, x: Tensor, w: Weights, x_zero: Either, scales: Tensor, bias: Tensor | None = None
) -> Tensor:
    y = cast(integer_convolution(node, x, w, x_zero), pt.float32) * _by_channels(scales, x)
    return y if bias is None else y + _by_channels(bias, x)
