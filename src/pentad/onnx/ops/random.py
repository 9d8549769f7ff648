"""Ops that draw random numbers. A node with a `seed` has a stream of its own, which starts again at each loading."""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import pentad as pt
from pentad.errors import ArgumentError, ShapeError
from pentad.graph import random
from pentad.ir.types import DType, tensor_dtype
from pentad.nn import functional as F
from pentad.onnx.elements import dtype_of
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.arithmetic import cast, widened
from pentad.onnx.registry import op
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.trace import tracing

_streams: WeakKeyDictionary[Node, tuple[pt.Tensor, pt.Tensor]] = WeakKeyDictionary()  # A key, and a count of draws.


def _drawn(node: Node, distribution: str, shape: Sequence[int], dtype: DType = pt.float32) -> Tensor:
    if "seed" not in node.attributes:
        return getattr(pt.random, distribution)(tuple(shape), dtype=dtype)
    if node not in _streams:
        with tracing(None):
            _streams[node] = pt.asarray(np.float64(node["seed"]).view(np.uint64)), pt.asarray(0, dtype=pt.uint64)
    key, counter = _streams[node]
    result = apply(getattr(random, distribution), (key, counter), tuple(shape), dtype)
    counter += math.prod(shape)
    return result


def _dtype(node: Node, x: Any) -> DType:
    return dtype_of(node["dtype"]) if node.get("dtype") else tensor_dtype(x.dtype)


@op("RandomNormal", "RandomNormalLike", like=(0,), random=True)
def normal(node: Node, like: HostArray | None = None) -> Tensor:
    shape = node["shape"] if like is None else like.shape
    return _drawn(node, "normal", shape, _dtype(node, like)) * node["scale"] + node["mean"]


@op("RandomUniform", "RandomUniformLike", like=(0,), random=True)
def uniform(node: Node, like: HostArray | None = None) -> Tensor:
    shape = node["shape"] if like is None else like.shape
    return _drawn(node, "uniform", shape, _dtype(node, like)) * (node["high"] - node["low"]) + node["low"]


@op("Bernoulli", random=True)
def bernoulli(node: Node, chances: Tensor) -> Tensor:
    return cast(_drawn(node, "uniform", chances.shape, widened(chances).dtype) < chances, _dtype(node, chances))


@op("Multinomial", random=True)
def multinomial(node: Node, logits: Tensor) -> Tensor:
    """A draw's class is the number of running sums of the probabilities that it has passed."""
    if logits.ndim != 2:
        raise ShapeError(f"It takes logits of (batch, classes), not {logits.shape}.")
    sums = pt.cumulative_sum(F.softmax(widened(logits), 1), axis=1)[:, None]
    draws = _drawn(node, "uniform", (logits.shape[0], node["sample_size"], 1), sums.dtype) * sums[..., -1:]
    return cast(pt.count_nonzero(sums[..., :-1] <= draws, axis=-1), _dtype(node, logits))


@op("Dropout", host=(1, 2), random=True)
def dropout(
    node: Node, x: Tensor, ratio: HostArray | None = None, training: HostArray | None = None
) -> tuple[Tensor, ...]:
    share = 0.5 if ratio is None else float(ratio.item())
    if training is None or not training.item() or not share:
        return x, pt.ones(x.shape, dtype=pt.bool if node.opset >= 10 else x.dtype)
    if not 0 < share < 1:
        raise ArgumentError(f"Its ratio must lie in [0, 1), not {share}.")
    kept = _drawn(node, "uniform", x.shape) >= share
    return cast(pt.where(kept, widened(x) / (1 - share), 0), x.dtype), kept
