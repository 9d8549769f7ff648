"""Runs a float32 model in 16 bits.

Products narrow their operands, and from there the narrow type spreads to whatever meets it. So the positions, angles
and masks that a model computes beside its activations stay float32 for as long as they can.
"""

from collections.abc import Collection
from typing import Any

import pentad as pt
from pentad.ir.types import DType
from pentad.onnx.graph import Graph, Node

_PRODUCTS = {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "Attention", "pentad.Attention"}


def _has(x: Any, dtype: DType) -> bool:
    return isinstance(x, pt.Tensor) and x.dtype is dtype


def _saturated(x: pt.Tensor, dtype: DType) -> pt.Tensor:
    """A mask is often float32's lowest number. As an infinity, times zero it would be NaN."""
    largest = float(pt.finfo(dtype).max)
    return pt.astype(pt.where(pt.isinf(x), x, pt.clip(x, -largest, largest)), dtype)


def narrowed(node: Node, arguments: list[Any], dtype: DType) -> list[Any]:
    if node.bodies or not (node.op in _PRODUCTS or any(_has(x, dtype) for x in arguments)):
        return arguments
    return [_saturated(x, dtype) if _has(x, pt.float32) else x for x in arguments]


def narrowed_weights(graph: Graph, constants: dict[str, Any], later: Collection[Node], dtype: DType) -> dict[str, Any]:
    """Those of `constants` that only products read are narrowed once."""
    others = {name for node in later if node.op not in _PRODUCTS for name in node.reads()}.union(graph.outputs)
    return {
        name: _saturated(x, dtype) if name not in others and _has(x, pt.float32) else x for name, x in constants.items()
    }
