"""Ops whose results follow a fixed pattern of positions: triangles, diagonals and blocks."""

import math

import numpy as np

import pentad as pt
from pentad.errors import ShapeError
from pentad.ir.types import tensor_dtype
from pentad.onnx.elements import dtype_of
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.arithmetic import cast
from pentad.onnx.registry import choice, op
from pentad.tensor.handle import Tensor


@op("Trilu", host=(1,))
def triangle(node: Node, x: Tensor, diagonal: HostArray | None = None) -> Tensor:
    return (pt.triu if node["upper"] else pt.tril)(x, k=0 if diagonal is None else diagonal.item())


@op("EyeLike", like=(0,))
def eye_like(node: Node, x: HostArray) -> Tensor:
    rows, columns = x.shape
    dtype = dtype_of(node["dtype"]) if node.get("dtype") else tensor_dtype(x.dtype)
    return pt.eye(rows, columns, k=node["k"], dtype=dtype)


@op("OneHot", host=(1,))
def one_hot(node: Node, indices: Tensor, depth: HostArray, values: Tensor) -> Tensor:
    if (count := int(depth.item())) < 1 or values.shape != (2,):
        raise ShapeError(f"It needs a positive depth and two values, not {count} and the shape {values.shape}.")
    places = pt.expand_dims(cast(indices, pt.int64), axis=node["axis"])
    if node.opset >= 11:
        places = pt.where(places < 0, places + count, places)
    classes = pt.reshape(pt.arange(count), (count, *[1] * (indices.ndim - node["axis"] % places.ndim)))
    return pt.where(places == classes, values[1], values[0])


@op("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node, x: Tensor) -> Tensor:
    """Depth holds the axes (row in a block, column in a block, channel), or with "CRD" the channel first."""
    (batch, depth, height, width), side, to_space = x.shape, node["blocksize"], node.op == "DepthToSpace"
    if side < 1 or (depth % side**2 if to_space else height % side or width % side):
        raise ShapeError(f"A tensor of shape {x.shape} does not divide into blocks of {side} × {side}.")
    orders = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}
    order = choice(node, "mode", orders) if "mode" in node.attributes else orders["DCR"]
    if to_space:
        space = (batch, depth // side**2, height, side, width, side)
        blocks = pt.permute_dims(pt.reshape(x, tuple(space[i] for i in order)), tuple(np.argsort(order).tolist()))
        return pt.reshape(blocks, (*space[:2], height * side, width * side))
    blocks = pt.permute_dims(pt.reshape(x, (batch, depth, height // side, side, width // side, side)), order)
    return pt.reshape(blocks, (batch, math.prod(blocks.shape[1:4]), *blocks.shape[4:]))
