"""A convolution of int8. A CPU and an accelerator have their own schedules for it.

Elsewhere its windows are unfolded into rows in memory, which the matrix product then takes. That multiplies the input's
bytes by the taps, but they are a quarter of float32's to begin with.
"""

import math
from dataclasses import replace

from pentad.library import scratchpads
from pentad.library.conv import unfolded, winograd
from pentad.library.conv.problem import Correlation, as_images, cost
from pentad.library.conv.windows import Windows, channels_last
from pentad.library.fused import copy
from pentad.library.gemm import gemm
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Scalar, View


def _transform_pays(target: Target, task: Correlation) -> bool:
    """Only where int8 is multiplied as int16 anyway."""
    if not target.has("dot_int16") or target.has("dot_int8") or not (task.x.size and task.multiplications):
        return False
    return winograd.cost(target, task) < cost(target, task.multiplications, task.x.size + math.prod(task.shape))


def integer_conv(target: Target, x: View, weights: View, windows: Windows, fill: int, epilogue: Fused) -> list[Launch]:
    """`weights` is (taps × channels, outputs), and the padding holds `fill`."""
    filters = weights.reshape((*windows.taps, x.shape[1], weights.shape[1]))
    work = epilogue.map(lambda view: as_images(view, 1))
    task = Correlation(as_images(x, 1), filters.reshape((1, *filters.shape)), windows, work)
    if target.has("scratchpads") and (in_place := scratchpads.correlation(target, task, fill)):
        return in_place
    if _transform_pays(target, task):
        return winograd.schedule(target, task, None, fill)
    order, launches = channels_last(x.ndim), []
    images = x.permute(order)
    epilogue = epilogue.map(lambda view: view.permute(order))
    if not windows.is_pointwise and unfolded.suits(target, images, filters, epilogue):
        return unfolded.schedule(target, images, filters, windows, epilogue, fill)
    batch, *sizes, channels = images.shape
    if any(windows.padding) or images.strides[-1] > 1:
        padded = [n + 2 * p for n, p in zip(sizes, windows.padding, strict=True)]
        wider = View.empty((batch, *padded, channels), x.dtype)
        if any(windows.padding):
            launches += copy(target, View.repeat(Scalar(x.dtype, fill), wider.shape), wider)
        launches += copy(target, images, wider.slice((0, *windows.padding, 0), images.shape))
        images = wider
    first, *inner, last = images.strides
    steps = (
        stride * step for each in (windows.stride, windows.dilation) for stride, step in zip(inner, each, strict=True)
    )
    places = (batch, *windows.output_shape(sizes))
    patches = replace(images, shape=(*places, *windows.taps, channels), strides=(first, *steps, last))
    if math.prod(windows.taps) > 1 or max(windows.stride) > 1:
        overlapping, patches = patches, View.empty(patches.shape, x.dtype)
        launches += copy(target, overlapping, patches)
    rows = patches.reshape((*places, weights.shape[0]))
    return launches + gemm(target, rows, weights.broadcast_to((*places[:-1], *weights.shape)), epilogue)
