"""Quantized tensors: to and from floats, and their products and convolutions, which are exact in integers."""

import math
from typing import Any

import numpy as np

import pentad as pt
from pentad.errors import DTypeError, ShapeError
from pentad.graph.convolution import IntegerConv
from pentad.graph.promotion import resolve_axis
from pentad.ir.types import DType
from pentad.onnx.elements import dtype_of
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, extremes, is_float, widened
from pentad.onnx.ops.convolution import convolve, taps_of
from pentad.onnx.ops.padding import padded
from pentad.onnx.ops.shapes import cut
from pentad.onnx.ops.windows import for_kernels, window_axes
from pentad.onnx.registry import op
from pentad.tensor.handle import apply

_EXACT_TERMS = 2**24 // 255**2  # Float32 holds the sum of so many products of 8-bit differences exactly.


def _spread(node: Node, values: Any, shape: tuple[int, ...]) -> Any:
    """Scales or zero points, of a whole tensor, of each slice or of each block, so that they broadcast to `shape`."""
    if values.size == 1:
        return pt.reshape(values, ())
    axis = resolve_axis(node.op, node.get("axis", 1), shape)
    if not (block := node.get("block_size")) and values.shape == (shape[axis],):
        return pt.reshape(values, (shape[axis], *[1] * (len(shape) - axis - 1)))
    if not block or values.shape != (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :]):
        raise ShapeError(f"Scales or zero points of shape {values.shape} do not fit axis {axis} of {shape}.")
    return pt.repeat(values, block, axis=axis)[(slice(None),) * axis + (slice(shape[axis]),)]


def _saturated(steps: Any, zero: Any, dtype: DType) -> Any:
    """`steps` is a float. It is rounded, with ties to even, before the zero point is added."""
    whole = pt.round(widened(steps))
    return cast(pt.clip(whole if zero is None else whole + cast(zero, whole.dtype), *extremes(dtype)), dtype)


@op("QuantizeLinear")
def quantize(node: Node, x: Any, scale: Any, zero: Any = None) -> Any:
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else pt.uint8 if zero is None else zero.dtype
    precision = dtype_of(node["precision"]) if node.get("precision") else scale.dtype if is_float(scale) else pt.float64
    steps = cast(x, precision) / cast(_spread(node, scale, x.shape), precision)
    return _saturated(steps, zero if zero is None else _spread(node, zero, x.shape), dtype)


@op("DequantizeLinear")
def dequantize(node: Node, x: Any, scale: Any, zero: Any = None) -> Any:
    steps = x if zero is None else cast(x, pt.int32) - cast(_spread(node, zero, x.shape), pt.int32)
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else scale.dtype
    return cast(cast(steps, pt.float32) * widened(_spread(node, scale, x.shape)), dtype)


@op("DynamicQuantizeLinear")
def quantize_by_range(node: Node, x: Any) -> Any:
    low, high = pt.minimum(pt.min(x), 0), pt.maximum(pt.max(x), 0)
    scale = pt.where(high == low, 1, (high - low) / 255)  # Any scale suits a tensor of zeros, but 0 would give NaN.
    zero = _saturated(-low / scale, None, pt.uint8)
    return _saturated(x / scale, zero, pt.uint8), scale, zero


def _signed(x: Any, zero: Any) -> tuple[Any, Any]:
    """As int8, with the zero point that keeps its meaning: in int32, or None if that is known to be 0."""
    if x.dtype not in (pt.int8, pt.uint8):
        raise DTypeError(f"Its factors must be int8 or uint8, not {x.dtype}.")
    shift = 128 * (x.dtype is pt.uint8)
    zero = cast(np.zeros((), np.int32) if zero is None else zero, pt.int32) - shift
    if isinstance(zero, np.ndarray | np.generic):
        zero = pt.asarray(zero) if zero.any() else None
    return cast(x ^ shift, pt.int8) if shift else x, zero


def _product(a: Any, a_zero: Any, b: Any, b_zero: Any) -> Any:
    """(a - a_zero) @ (b - b_zero). The int8 kernel gets the factors as they are, and their sums correct its result."""
    (a, a_zero), (b, b_zero) = _signed(a, a_zero), _signed(b, b_zero)
    total = pt.matmul(a, b, out_dtype=pt.int32)
    if a_zero is not None:
        total = total - a_zero * pt.sum(b, axis=-2, dtype=pt.int32, keepdims=True)
    if b_zero is not None:
        rows = pt.sum(a, axis=-1, dtype=pt.int32, keepdims=True)
        total = total - b_zero * (rows if a_zero is None else rows - a.shape[-1] * a_zero)
    return total


def _by_rows(values: Any) -> Any:
    """A vector of scales or zero points belongs to the first factor's rows."""
    return values[:, None] if values is not None and values.ndim == 1 else values


def _as_matrices(a: Any, b: Any) -> tuple[Any, Any, tuple[int, ...]]:
    """With the axes that a vector gains, which the product must lose again."""
    return (
        a[None] if a.ndim == 1 else a,
        b[:, None] if b.ndim == 1 else b,
        (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1),
    )


@op("MatMulInteger", known=(2, 3))
def integer_product(node: Node, a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    a, b, gained = _as_matrices(a, b)
    return pt.squeeze(_product(a, _by_rows(a_zero), b, b_zero), gained)


@op("QLinearMatMul", known=(2, 5))
def quantized_product(
    node: Node, a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any
) -> Any:
    a, b, gained = _as_matrices(a, b)
    factor = widened(_by_rows(a_scale)) * widened(b_scale) / widened(_by_rows(scale))
    steps = cast(_product(a, _by_rows(a_zero), b, b_zero), pt.float32) * factor
    return pt.squeeze(_saturated(steps, _by_rows(zero), zero.dtype), gained)


def _by_channels(values: Any, trailing: int) -> Any:
    return pt.reshape(values, (-1, *[1] * trailing))


def _one_group(node: Node, x: Any, x_zero: Any, weight: Any, weight_zero: Any) -> Any:
    """As `_product`, with windows for rows. The padding holds the zero point, which the kernel must know."""
    axes, fill = window_axes(node, x.shape[2:], weight.shape[2:]), -128 * (x.dtype is pt.uint8)
    if isinstance(x_zero, pt.Tensor):
        x = padded(x, [(axis.before, axis.after) for axis in axes], value=x_zero)
        axes = [axis._replace(size=size, before=0, after=0) for axis, size in zip(axes, x.shape[2:], strict=True)]
    elif x_zero is not None:
        fill += x_zero.item()
    (x, x_zero), (weight, weight_zero) = _signed(x, x_zero), _signed(weight, weight_zero)
    x, windows = for_kernels(x, axes, fill)
    kernel, columns = IntegerConv(windows, fill), pt.reshape(pt.moveaxis(weight, 1, -1), (len(weight), -1)).T
    total = apply(kernel, (x, columns))
    if x_zero is not None:
        total = total - _by_channels(x_zero * pt.sum(columns, axis=0, dtype=pt.int32), len(axes))
    if weight_zero is not None:
        sums = apply(kernel, (x, pt.ones_like(columns[:, :1])))
        total = total - _by_channels(weight_zero, len(axes)) * (
            sums if x_zero is None else sums - len(columns) * x_zero
        )
    return total


@op("ConvInteger", known=(2,), host=(3,))
def integer_convolution(node: Node, x: Any, weight: Any, x_zero: Any = None, weight_zero: Any = None) -> Any:
    groups, (outputs, inputs), taps = node["group"], weight.shape[:2], taps_of(node, weight)
    if x.shape[1] != inputs * groups or outputs % groups or (x_zero is not None and x_zero.size != 1):
        raise ShapeError(f"It needs weights that fit {x.shape} in {groups} group(s), and one zero point for its input.")
    if groups > 1 and inputs * math.prod(taps) <= _EXACT_TERMS:
        # Too thin for a matrix product. With "fma" it is a direct sum, never a transform that rounds.
        x, weight = (
            cast(y, pt.float32) - (0 if zero is None else _by_channels(pt.asarray(zero, dtype=pt.float32), y.ndim - 1))
            for y, zero in ((x, x_zero), (weight, weight_zero))
        )
        return cast(convolve(node, x, weight, precision="fma"), pt.int32)
    zeros = np.broadcast_to(0 if weight_zero is None else weight_zero, outputs).reshape(groups, -1)
    parts = zip(cut(x, 1, (inputs,) * groups), cut(weight, 0, (outputs // groups,) * groups), zeros, strict=True)
    results = [_one_group(node, images, x_zero, filters, zero) for images, filters, zero in parts]
    return pt.concat(results, axis=1) if groups > 1 else results[0]


@op("QLinearConv", known=(2,), host=(5,))
def quantized_convolution(
    node: Node,
    x: Any,
    x_scale: Any,
    x_zero: Any,
    weight: Any,
    weight_scale: Any,
    weight_zero: Any,
    scale: Any,
    zero: Any,
    bias: Any = None,
) -> Any:
    total = integer_convolution(node, x, weight, x_zero, weight_zero)
    if bias is not None:  # A bias may fill int32, so the sum is wider.
        total = cast(total, pt.int64) + _by_channels(bias, x.ndim - 2)
    steps = cast(total, pt.float32) * _by_channels(x_scale * weight_scale / scale, x.ndim - 2)
    return _saturated(steps, _by_channels(zero, x.ndim - 2), zero.dtype)
