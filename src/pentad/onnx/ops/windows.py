"""Where the windows of a convolution or a pool lie, from ONNX's attributes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pentad.errors import ModelError, ShapeError
from pentad.library.conv import Windows
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.padding import padded
from pentad.onnx.registry import choice
from pentad.tensor.handle import Tensor


class Axis(NamedTuple):
    size: int
    taps: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0
    round_up: bool = False  # Whether a last window may reach beyond the padding.

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        """How many windows there are. Rounding up never adds one that starts behind the input."""
        room = self.size + self.before + self.after - self.span
        if not self.round_up:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + (last * self.stride < self.size + self.before)

    def places(self) -> HostArray:
        """In the input, for each window and each of its taps."""
        return np.arange(self.outputs)[:, None] * self.stride + np.arange(self.taps) * self.dilation - self.before


def stated_axes(node: Node, sizes: Sequence[int], taps: Sequence[int]) -> list[Axis]:
    """With the pads that the node lists."""
    rank = len(sizes)
    strides, dilations = (node.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (node.get("auto_pad", "NOTSET") == "NOTSET" and node.get("pads")) or [0] * 2 * rank
    if not rank or {len(taps), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ShapeError(f"Its window {tuple(taps)}, strides, dilations and pads must fit the axes {tuple(sizes)}.")
    if min(*taps, *strides, *dilations) < 1 or min(pads) < 0:
        raise ModelError("Its window, strides and dilations must be positive, and its pads must not be negative.")
    return list(map(Axis, sizes, taps, strides, dilations, pads[:rank], pads[rank:]))


def shared_out(node: Node, axis: Axis, total: int) -> Axis:
    """With that much padding in all. An odd one has its larger part at the end only for SAME_UPPER."""
    before = total // 2 if node["auto_pad"] == "SAME_UPPER" else total - total // 2
    return axis._replace(before=before, after=total - before)


def keeps_size(node: Node) -> bool:
    options = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    return "auto_pad" in node.attributes and choice(node, "auto_pad", options)


def window_axes(node: Node, sizes: Sequence[int], taps: Sequence[int]) -> list[Axis]:
    axes = stated_axes(node, sizes, taps)
    if keeps_size(node):
        return [shared_out(node, a, max(0, (a.size - 1) // a.stride * a.stride + a.span - a.size)) for a in axes]
    axes = [axis._replace(round_up=bool(node.get("ceil_mode"))) for axis in axes]
    if min(axis.outputs for axis in axes) < 1:
        raise ShapeError(f"A window of {tuple(taps)} does not fit in {tuple(sizes)} and its padding.")
    return axes


def for_kernels(x: Tensor, axes: Sequence[Axis], fill: float) -> tuple[Tensor, Windows]:
    """Our kernels pad both ends alike. Where that would give other windows, `x` is padded in a copy."""
    _, taps, strides, dilations, before, *_ = zip(*axes, strict=True)
    windows = Windows(taps, strides, before, dilations)
    if windows.output_shape(x.shape[2:]) == tuple(axis.outputs for axis in axes):
        return x, windows
    widths = [(a.before, (a.outputs - 1) * a.stride + a.span - a.size - a.before) for a in axes]
    return padded(x, widths, value=fill), Windows(taps, strides, (0,) * len(axes), dilations)


def spread_out(axes: Sequence[Axis], i: int) -> HostArray:
    """The places along axis `i`, so that they broadcast to (*taps, *windows)."""
    return np.expand_dims(axes[i].places().T, [j for j in range(2 * len(axes)) if j % len(axes) != i])
