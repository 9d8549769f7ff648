"""Quantized tensors, to and from floats."""

import pentad as pt
from pentad.errors import ShapeError
from pentad.graph.promotion import resolve_axis
from pentad.ir.types import DType
from pentad.onnx.elements import dtype_of
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, extremes, is_float, widened
from pentad.onnx.registry import op
from pentad.tensor.handle import Tensor


def _spread(node: Node, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Scales or zero points, of a whole tensor, of each slice or of each block, so that they broadcast to `shape`."""
    if values.size == 1:
        return pt.reshape(values, ())
    axis = resolve_axis(node.op, node.get("axis", 1), shape)
    if not (block := node.get("block_size")) and values.shape == (shape[axis],):
        return pt.reshape(values, (shape[axis], *[1] * (len(shape) - axis - 1)))
    if not block or values.shape != (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :]):
        raise ShapeError(f"Scales or zero points of shape {values.shape} do not fit axis {axis} of {shape}.")
    return pt.repeat(values, block, axis=axis)[(slice(None),) * axis + (slice(shape[axis]),)]


def _rounded(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    whole = pt.round(widened(steps))
    return pt.clip(whole if zero is None else whole + cast(zero, whole.dtype), *extremes(dtype))


def saturated(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """`steps` is a float. It is rounded, with ties to even, before the zero point is added."""
    return cast(_rounded(steps, zero, dtype), dtype)


@op("pentad.Saturate")
def saturate(node: Node, steps: Tensor, zero: Tensor) -> Tensor:
    return (_rounded if node.get("as_floats") else saturated)(steps, zero, zero.dtype)


@op("QuantizeLinear")
def quantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else pt.uint8 if zero is None else zero.dtype
    precision = dtype_of(node["precision"]) if node.get("precision") else scale.dtype if is_float(scale) else pt.float64
    steps = cast(x, precision) / cast(_spread(node, scale, x.shape), precision)
    return saturated(steps, zero if zero is None else _spread(node, zero, x.shape), dtype)


@op("DequantizeLinear")
def dequantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    wide = pt.float32 if is_float(x) else pt.int32
    steps = x if zero is None else cast(x, wide) - cast(_spread(node, zero, x.shape), wide)
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else scale.dtype
    return cast(cast(steps, pt.float32) * widened(_spread(node, scale, x.shape)), dtype)


@op("DynamicQuantizeLinear")
def quantize_by_range(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    low, high = pt.minimum(pt.min(x), 0), pt.maximum(pt.max(x), 0)
    scale = pt.where(high == low, 1, (high - low) / 255)  # Any scale suits a tensor of zeros, but 0 would give NaN.
    zero = saturated(-low / scale, None, pt.uint8)
    return saturated(x / scale, zero, pt.uint8), scale, zero
