"""The ops that `pentad.onnx.quantized` puts in the place of products of dequantized tensors.

(x - zero) @ w is x @ w less zero times the sums of w's columns, and those are known at loading.
"""

from typing import Any

import pentad as pt
from pentad.errors import ShapeError
from pentad.graph.convolution import IntegerConv
from pentad.graph.elementwise import RowMajorCopy
from pentad.onnx.graph import Node
from pentad.onnx.ops.windows import for_kernels, window_axes
from pentad.onnx.registry import op
from pentad.tensor.handle import apply


@op("pentad.LayOutWeights")
def lay_out(node: Node, weights: Any, scale: Any, x_scale: Any) -> Any:
    """Each output's weights lie together, with the channels last, as the dot instructions take them."""
    by_output = pt.moveaxis(weights, 1, -1) if node["axis"] == 0 else weights.T
    rows = apply(RowMajorCopy(), (pt.reshape(by_output, (len(by_output), -1)),))
    offsets = -node["zero"] * pt.sum(rows, axis=1, dtype=pt.int32)
    return rows.T, offsets, pt.broadcast_to(pt.reshape(scale, -1) * pt.reshape(x_scale, ()), offsets.shape)


def _signed(x: Any) -> Any:
    return pt.astype(x ^ 128, pt.int8) if x.dtype is pt.uint8 else x


@op("pentad.IntegerProduct")
def product(node: Node, x: Any, columns: Any, offsets: Any, scales: Any, c: Any = None) -> Any:
    y = (
        pt.astype(pt.matmul(_signed(x), columns, out_dtype=pt.int32) + offsets, pt.float32)
        * scales
        * node.get("alpha", 1)
    )
    return y if c is None else y + pt.broadcast_to(c, y.shape) * node["beta"]


@op("pentad.IntegerConv")
def convolution(node: Node, x: Any, columns: Any, offsets: Any, scales: Any, bias: Any = None) -> Any:
    if x.ndim != len(shape := node["shape"]) or x.shape[1] != shape[1]:
        raise ShapeError(f"It cannot apply weights of shape {shape} to {x.shape}.")
    x, windows = for_kernels(_signed(x), window_axes(node, x.shape[2:], shape[2:]), node["zero"])
    column = (shape[0], *[1] * (x.ndim - 2))
    sums = apply(IntegerConv(windows, node["zero"]), (x, columns)) + pt.reshape(offsets, column)
    y = pt.astype(sums, pt.float32) * pt.reshape(scales, column)
    return y if bias is None else y + pt.reshape(bias, column)
