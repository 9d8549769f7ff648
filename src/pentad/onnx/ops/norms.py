"""Normalisations."""

from onnx import TensorProto

import pentad as pt
from pentad.errors import ShapeError
from pentad.graph.promotion import resolve_axis
from pentad.nn import functional as F
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, widened
from pentad.onnx.registry import choice, op, wants
from pentad.tensor.handle import Tensor


def _stashed(node: Node, x: Tensor) -> Tensor:
    """A `stash_type` asks for at least some precision, and we never compute statistics below float32."""
    return cast(x, pt.float64) if node.get("stash_type") == TensorProto.DOUBLE else x


@op("LayerNormalization")
def layer_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor | tuple[Tensor, ...]:
    axis, wide = resolve_axis(node.op, node["axis"], x.shape), _stashed(node, x)
    shape = x.shape[axis:]
    if scale.shape == shape and (bias is None or bias.shape == shape):
        y = F.layer_norm(wide, shape, scale, bias, node["epsilon"])
    else:
        y = F.layer_norm(widened(wide), shape, eps=node["epsilon"]) * pt.broadcast_to(scale, x.shape)
        y = y if bias is None else y + pt.broadcast_to(bias, x.shape)
    if not wants(node, 1):
        return cast(y, x.dtype)
    axes = tuple(range(axis, x.ndim))
    stash = choice(node, "stash_type", {TensorProto.FLOAT: pt.float32, TensorProto.BFLOAT16: pt.bfloat16})
    mean, variance = (statistic(widened(x), axis=axes, keepdims=True) for statistic in (pt.mean, pt.var))
    return cast(y, x.dtype), cast(mean, stash), cast(1 / pt.sqrt(variance + node["epsilon"]), stash)


@op("RMSNormalization")
def rms_norm(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    shape = x.shape[resolve_axis(node.op, node["axis"], x.shape) :]
    y = F.rms_norm(widened(_stashed(node, x)), shape, eps=node["epsilon"])
    return cast(y * pt.broadcast_to(scale, x.shape), scale.dtype)


@op("GroupNormalization")
def group_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = node["num_groups"]
    if node.opset < 21:  # They had an element for each group, not for each channel.
        scale, bias = (pt.repeat(each, x.shape[1] // groups) for each in (scale, bias))
    return cast(F.group_norm(_stashed(node, x), groups, scale, bias, node["epsilon"]), x.dtype)


@op("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, node["epsilon"])


@op("BatchNormalization")
def batch_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, ...]:
    # Opset 7 may have statistics for each position too, and a vector is one channel.
    channels = pt.reshape(x, (x.shape[0], scale.size)) if x.ndim == 1 or not node.get("spatial", 1) else x
    scale, bias, mean, variance = (pt.reshape(each, (-1,)) for each in (scale, bias, mean, variance))
    used, running = [mean, variance], []
    if node.get("training_mode"):
        axes, kept = (0, *range(2, channels.ndim)), node["momentum"]
        used = [statistic(widened(channels), axis=axes) for statistic in (pt.mean, pt.var)]
        pairs = zip((mean, variance), used, strict=True)
        running = [cast(widened(old) * kept + new * (1 - kept), old.dtype) for old, new in pairs]
    return pt.reshape(F.batch_norm(channels, used[0], used[1], scale, bias, eps=node["epsilon"]), x.shape), *running


@op("LpNormalization")
def unit_vectors(node: Node, x: Tensor) -> Tensor:
    norm = pt.linalg.vector_norm(widened(x), axis=node["axis"], keepdims=True, ord=choice(node, "p", {1: 1, 2: 2}))
    return cast(pt.where(norm == 0, 0, x / norm), x.dtype)


@op("MeanVarianceNormalization")
def standardize(node: Node, x: Tensor) -> Tensor:
    y, axes = widened(x), tuple(node["axes"]) or None
    deviation = pt.std(y, axis=axes, keepdims=True) + node.get("epsilon", 1e-9)
    return cast((y - pt.mean(y, axis=axes, keepdims=True)) / deviation, x.dtype)


@op("LRN")
def local_response_norm(node: Node, x: Tensor) -> Tensor:
    if (size := node["size"]) < 1 or x.ndim < 2:
        raise ShapeError(f"It takes (batch, channels, ...) and a positive size, not {x.shape} and {size}.")
    squares = pt.pad(widened(x) ** 2, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    near = sum(squares[:, i : i + x.shape[1]] for i in range(size))
    return cast(x / (node["bias"] + node["alpha"] / size * near) ** node["beta"], x.dtype)
