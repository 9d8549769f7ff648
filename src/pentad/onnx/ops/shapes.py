"""Ops that tell, make or rearrange shapes. Exporters compute shapes with them, so they work on the host too."""

import itertools
import math

import numpy as np

import pentad as pt
from pentad.errors import IndexingError, ShapeError
from pentad.graph.promotion import resolve_axis
from pentad.ir.types import tensor_dtype
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.registry import Either, ints, namespace, op, require_small
from pentad.tensor.handle import Tensor


@op("Identity", known=(0,), shapes=True)
def identity(node: Node, x: Either) -> Either:
    return x


@op("Shape", like=(0,), shapes=True)
def shape_of(node: Node, x: HostArray) -> HostArray:
    return np.asarray(x.shape[node.get("start") : node.get("end")], np.int64)


@op("Size", like=(0,), shapes=True)
def size_of(node: Node, x: HostArray) -> HostArray:
    return np.asarray(x.size, np.int64)


@op("ConstantOfShape", host=(0,))
def constant_of_shape(node: Node, shape: HostArray) -> Tensor:
    value = node.get("value", np.zeros(1, np.float32))
    return pt.full(ints(shape), value.item(), dtype=tensor_dtype(value.dtype))


@op("Range", host=(0, 1, 2))
def range_(node: Node, start: HostArray, limit: HostArray, delta: HostArray) -> Tensor:
    return pt.arange(start.item(), limit.item(), delta.item(), dtype=tensor_dtype(start.dtype))


@op("Reshape", host=(1,), shapes=True)
def reshape(node: Node, x: Either, shape: HostArray) -> Either:
    sizes = (x.shape[i] if size == 0 and not node.get("allowzero") else size for i, size in enumerate(ints(shape)))
    return namespace(x).reshape(x, tuple(sizes))


@op("Flatten", shapes=True)
def flatten(node: Node, x: Either) -> Either:
    if not -x.ndim <= (axis := node["axis"]) <= x.ndim:
        raise ShapeError(f"A tensor of shape {x.shape} has no axis {axis}.")
    return namespace(x).reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@op("Squeeze", host=(1,), were_attributes={"axes": 1}, shapes=True)
def squeeze(node: Node, x: Either, axes: HostArray | None = None) -> Either:
    chosen = tuple(i for i, size in enumerate(x.shape) if size == 1) if axes is None else ints(axes)
    return namespace(x).squeeze(x, chosen)


@op("Unsqueeze", host=(1,), were_attributes={"axes": 1}, shapes=True)
def unsqueeze(node: Node, x: Either, axes: HostArray) -> Either:
    return namespace(x).expand_dims(x, ints(axes))


@op("Transpose", shapes=True)
def transpose(node: Node, x: Either) -> Either:
    return namespace(x).permute_dims(x, tuple(node.get("perm", range(x.ndim)[::-1])))


@op("Expand", host=(1,), shapes=True)
def expand(node: Node, x: Either, shape: HostArray) -> Either:
    return namespace(x).broadcast_to(x, pt.broadcast_shapes(x.shape, ints(shape)))


@op("Tile", host=(1,), shapes=True)
def tile(node: Node, x: Either, repeats: HostArray) -> Either:
    if repeats.size != x.ndim:
        raise ShapeError(f"It needs a count for each axis of {x.shape}, not {ints(repeats)}.")
    if isinstance(x, np.ndarray):
        require_small(x.size * math.prod(ints(repeats)))
    return namespace(x).tile(x, ints(repeats))


@op("Concat", shapes=True)
def concat(node: Node, *pieces: Either) -> Either:
    return namespace(pieces[0]).concat(pieces, axis=node["axis"])


def cut(x: Either, axis: int, sizes: tuple[int, ...]) -> list[Either]:
    """The consecutive parts of those sizes."""
    axis = resolve_axis("split", axis, x.shape)
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ShapeError(f"Parts of the sizes {sizes} do not make up axis {axis} of {x.shape}.")
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [x[(slice(None),) * axis + (slice(*pair),)] for pair in ends]


@op("Split", host=(1,), were_attributes={"split": 1}, shapes=True)
def split(node: Node, x: Either, sizes: HostArray | None = None) -> tuple[Either, ...]:
    length, count = x.shape[resolve_axis("split", node["axis"], x.shape)], len(node.outputs)
    share = -(-length // count)
    equal = tuple(max(0, min(share, length - i * share)) for i in range(count))
    return tuple(cut(x, node["axis"], ints(sizes) or equal))


@op("Slice", host=(1, 2, 3, 4), were_attributes={"starts": 1, "ends": 2, "axes": 3}, shapes=True)
def slice_(
    node: Node,
    x: Either,
    starts: HostArray,
    ends: HostArray,
    axes: HostArray | None = None,
    steps: HostArray | None = None,
) -> Either:
    key, count = [slice(None)] * x.ndim, starts.size
    for start, end, axis, step in zip(
        ints(starts), ints(ends), ints(axes) or range(count), ints(steps) or [1] * count, strict=True
    ):
        size = x.shape[axis := resolve_axis("Slice", axis, x.shape)]
        # Going backward from before the first element, ONNX takes that one, and Python none.
        key[axis] = slice(max(start, -size) if step < 0 else start, end, step)
    return x[tuple(key)]


@op("Gather", known=(1,), shapes=True)
def gather(node: Node, x: Either, indices: Either) -> Either:
    axis = resolve_axis("Gather", node["axis"], x.shape)
    if isinstance(indices, np.ndarray):
        if strays := [i for i in ints(indices) if not -x.shape[axis] <= i < x.shape[axis]]:
            raise IndexingError(f"Index {strays[0]} is out of range for axis {axis} of {x.shape}.")
        if not indices.ndim:  # A view.
            return x[(slice(None),) * axis + (int(indices),)]
    return namespace(x).take(x, indices, axis=axis)
