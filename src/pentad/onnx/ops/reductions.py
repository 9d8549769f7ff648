"""Reductions, and running sums and products."""

import math
from typing import Any

import pentad as pt
from pentad.graph.promotion import resolve_axes, resolve_axis
from pentad.ir.types import tensor_dtype
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.arithmetic import cast, divide, extremes, is_float, widened
from pentad.onnx.registry import Either, ints, namespace, op
from pentad.tensor.handle import Tensor

_AXES: dict[str, Any] = {"host": (1,), "were_attributes": {"axes": 1}}


def _over(node: Node, x: Either, axes: HostArray | None) -> dict[str, Any]:
    """The arguments of our reductions."""
    chosen = ints(axes) or (() if node.get("noop_with_empty_axes") else None)
    return {"axis": resolve_axes(node.op, chosen, x.shape), "keepdims": bool(node["keepdims"])}


def _extreme(x: Either, is_max: bool, over: dict[str, Any]) -> Either:
    xp = namespace(x)
    if not x.size:
        return xp.full(xp.sum(x, **over).shape, extremes(x.dtype)[not is_max], dtype=x.dtype)
    if tensor_dtype(x.dtype) is pt.bool:
        return (xp.any if is_max else xp.all)(x, **over)
    return (xp.max if is_max else xp.min)(x, **over)


@op("ReduceMax", "ReduceMin", **_AXES, shapes=True)
def extreme(node: Node, x: Either, axes: HostArray | None = None) -> Either:
    return _extreme(x, node.op == "ReduceMax", _over(node, x, axes))


@op("ReduceSum", "ReduceProd", **_AXES, shapes=True)
def total(node: Node, x: Either, axes: HostArray | None = None) -> Either:
    xp = namespace(x)
    return cast((xp.sum if node.op == "ReduceSum" else xp.prod)(x, **_over(node, x, axes)), x.dtype)


@op("ReduceMean", **_AXES)
def mean(node: Node, x: Tensor, axes: HostArray | None = None) -> Tensor:
    over = _over(node, x, axes)
    if is_float(x):
        return pt.mean(x, **over)
    sums = pt.sum(x, **over)
    return cast(divide(node, sums, pt.full_like(sums, math.prod(x.shape[i] for i in over["axis"]))), x.dtype)


@op("ReduceL1", "ReduceSumSquare", **_AXES)
def sum_of_powers(node: Node, x: Tensor, axes: HostArray | None = None) -> Tensor:
    return cast(pt.sum(abs(x) if node.op == "ReduceL1" else widened(x) ** 2, **_over(node, x, axes)), x.dtype)


@op("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", **_AXES)
def function_of_sum(node: Node, x: Tensor, axes: HostArray | None = None) -> Tensor:
    y, over = widened(x) if is_float(x) else cast(x, pt.float64), _over(node, x, axes)
    if node.op == "ReduceL2":
        return cast(pt.sqrt(pt.sum(y * y, **over)), x.dtype)
    if node.op == "ReduceLogSum":
        return cast(pt.log(pt.sum(y, **over)), x.dtype)
    largest = _extreme(y, True, over | {"keepdims": True})
    shift = pt.where(pt.isfinite(largest), largest, 0)  # So that `exp` cannot overflow.
    logs = pt.log(pt.sum(pt.exp(y - shift), **over))
    return cast(logs + pt.reshape(shift, logs.shape), x.dtype)


@op("ArgMax", "ArgMin")
def place_of_extreme(node: Node, x: Tensor) -> Tensor:
    find, axis, keepdims = pt.argmax if node.op == "ArgMax" else pt.argmin, node["axis"], bool(node["keepdims"])
    if node.get("select_last_index"):
        return -find(pt.flip(x, axis=axis), axis=axis, keepdims=keepdims) + (x.shape[axis] - 1)
    return find(x, axis=axis, keepdims=keepdims)


@op("CumSum", "CumProd", host=(1,))
def running(node: Node, x: Tensor, along: HostArray) -> Tensor:
    axis, step = resolve_axis(node.op, along.item(), x.shape), -1 if node["reverse"] else 1
    accumulate, before = pt.cumulative_sum if node.op == "CumSum" else pt.cumulative_prod, (slice(None),) * axis
    result = accumulate(x[*before, ::step], axis=axis, include_initial=bool(node["exclusive"]))
    return cast(result[*before, : x.shape[axis]][*before, ::step], x.dtype)
