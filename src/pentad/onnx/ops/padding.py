"""Pad, which also crops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import pentad as pt
from pentad.errors import ShapeError
from pentad.graph.promotion import resolve_axis
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.registry import choice, ints, op
from pentad.tensor.handle import Tensor


def padded(x: Tensor, widths: Sequence[tuple[int, int]], mode: str = "constant", value: Any = 0) -> Tensor:
    """`widths` are for the last axes, before and after. A negative one crops, and that comes first.

    `value` is a number, or an array or a tensor with one element.
    """
    if isinstance(value, pt.Tensor):
        return pt.where(padded(pt.ones(x.shape, dtype=pt.bool), widths), padded(x, widths), pt.reshape(value, ()))
    value = value.item() if isinstance(value, np.ndarray) else value
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
    if min(shape, default=0) < 0:
        raise ShapeError(f"The pads {widths} take away more than all of {x.shape}.")
    x = x[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in widths)]
    if not x.size and mode == "constant":
        return pt.full(tuple(shape), value, dtype=x.dtype)
    added = [(max(a, 0), max(b, 0)) for a, b in widths]
    return pt.pad(x, added, mode, constant_values=value) if any(map(any, added)) else x


@op("Pad", host=(1, 3), known=(2,), were_attributes={"pads": 1, "value": 2})
def pad(node: Node, x: Tensor, pads: HostArray, value: Any = None, axes: HostArray | None = None) -> Tensor:
    mode = choice(node, "mode", {name: name for name in ("constant", "reflect", "edge", "wrap")})
    chosen = range(x.ndim) if axes is None else [resolve_axis("Pad", axis, x.shape) for axis in ints(axes)]
    if len(sizes := ints(pads)) != 2 * len(chosen):
        raise ShapeError(f"It needs two pads for each of {len(chosen)} axes, not {sizes}.")
    given = {axis: (sizes[i], sizes[len(chosen) + i]) for i, axis in enumerate(chosen)}
    widths = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode != "constant" or value is None or not value.size:
        return padded(x, widths, mode)
    return padded(x, widths, value=value)
