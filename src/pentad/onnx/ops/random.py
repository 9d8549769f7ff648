"""Ops that draw random numbers."""

from typing import Any

import pentad as pt
from pentad.errors import ArgumentError
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.arithmetic import cast, widened
from pentad.onnx.registry import op


@op("Dropout", host=(1, 2), random=True)
def dropout(node: Node, x: Any, ratio: HostArray | None = None, training: HostArray | None = None) -> Any:
    share = 0.5 if ratio is None else ratio.item()
    if training is None or not training.item() or not share:
        return x, pt.ones(x.shape, dtype=pt.bool if node.opset >= 10 else x.dtype)
    if not 0 < share < 1:
        raise ArgumentError(f"Its ratio must lie in [0, 1), not {share}.")
    kept = pt.random.uniform(x.shape) >= share
    return cast(pt.where(kept, widened(x) / (1 - share), 0), x.dtype), kept
