"""Convolutions."""

from collections.abc import Callable
from typing import Any

import pentad as pt
from pentad.errors import ModelError, ShapeError
from pentad.ir.types import Shape
from pentad.nn import functional as F
from pentad.onnx.graph import Node
from pentad.onnx.ops.padding import padded
from pentad.onnx.ops.windows import for_kernels, keeps_size, shared_out, stated_axes, window_axes
from pentad.onnx.registry import op
from pentad.tensor.handle import Tensor


def _kernel(x: Tensor, *by_rank: Callable[..., Tensor]) -> Callable[..., Tensor]:
    if x.ndim > 2 + len(by_rank):
        raise ModelError(f"A convolution over {x.ndim - 2} axes is not supported.")
    return by_rank[x.ndim - 3]


def taps_of(node: Node, weight: Any) -> Shape:
    if tuple(node.get("kernel_shape") or weight.shape[2:]) != weight.shape[2:]:
        raise ShapeError(f"Its kernel_shape {node['kernel_shape']} is not that of its weights {weight.shape}.")
    return weight.shape[2:]


@op("Conv")
def convolve(
    node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, precision: str = "float32"
) -> Tensor:
    x, windows = for_kernels(x, window_axes(node, x.shape[2:], taps_of(node, weight)), 0)
    conv = _kernel(x, F.conv1d, F.conv2d, F.conv3d)
    return conv(x, weight, bias, windows.stride, windows.padding, windows.dilation, node["group"], precision=precision)


@op("ConvTranspose")
def convolve_transposed(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Its pads are what is cropped from the whole result."""
    axes = stated_axes(node, x.shape[2:], taps_of(node, weight))
    extra = node.get("output_padding") or [0] * len(axes)
    whole = [(a.size - 1) * a.stride + a.span + more for a, more in zip(axes, extra, strict=True)]
    if wanted := node.get("output_shape") or (keeps_size(node) and [a.size * a.stride for a in axes]):
        totals = [have - want for have, want in zip(whole, wanted[-len(axes) :], strict=True)]
        # A result that is too small grows at its end.
        axes = [
            shared_out(node, a, n) if n > 0 else a._replace(before=0, after=n)
            for a, n in zip(axes, totals, strict=True)
        ]
    # The kernel crops both ends alike, and then gives back less than a stride at the end.
    crops = [max(0, min(a.before, a.after - more + a.stride - 1)) for a, more in zip(axes, extra, strict=True)]
    missing = [crop + more - a.after for a, crop, more in zip(axes, crops, extra, strict=True)]
    given_back = [min(max(n, 0), a.stride - 1) for a, n in zip(axes, missing, strict=True)]
    conv = _kernel(x, F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)
    y = conv(x, weight, None, [a.stride for a in axes], crops, given_back, node["group"], [a.dilation for a in axes])
    y = padded(
        y, [(crop - a.before, n - back) for a, crop, n, back in zip(axes, crops, missing, given_back, strict=True)]
    )
    return y if bias is None else y + pt.reshape(bias, (y.shape[1], *[1] * len(axes)))
