"""Ops that read an image at places which a tensor gives, between its pixels."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import pentad as pt
from pentad.errors import ShapeError
from pentad.graph.indexing import Gather
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, is_float, widened
from pentad.onnx.ops.convolution import taps_of
from pentad.onnx.ops.resizing import cubic_weight
from pentad.onnx.ops.windows import spread_out, window_axes
from pentad.onnx.registry import choice, ints, op
from pentad.tensor.handle import Tensor, apply

Taps = Sequence[tuple[Tensor, Tensor]]  # Along one axis: whole places, as floats, and their weights.


def _taps(place: Tensor, radius: int) -> Taps:
    """The radius is 0 for the nearest pixel, 1 for linear and 2 for cubic interpolation."""
    if not radius:
        return [(pt.round(place), pt.ones_like(place))]
    neighbours = [pt.floor(place) + i for i in range(1 - radius, radius + 1)]
    return [(n, 1 - abs(place - n) if radius == 1 else cubic_weight(abs(place - n), -0.75)) for n in neighbours]


def _terms(pixels: Tensor, sizes: Sequence[int], taps: Sequence[Taps], first: Any = 0) -> Iterator[Tensor]:
    """Each neighbour times its weight, or zeros for one outside the image.

    `pixels` is (batch, places, channels), in which an image starts at `first`. The taps are (batch, samples).
    """
    for corner in itertools.product(*taps):
        flat: Any = 0
        inside: Any = True
        for (place, _), size in zip(corner, sizes, strict=True):
            inside = inside & (place >= 0) & (place < size)
            flat = flat * size + cast(pt.where(inside, place, 0), pt.int64)
        weight: Any = math.prod(weight for _, weight in corner)
        yield pt.where(inside[..., None], apply(Gather(), (pixels, first + flat)) * weight[..., None], 0)


def _pixels(x: Tensor) -> Tensor:
    rows = pt.reshape(pt.moveaxis(x, 1, -1), (x.shape[0], math.prod(x.shape[2:]), x.shape[1]))
    return widened(rows) if is_float(x) else cast(rows, pt.float64)


def _reflected(place: Tensor, size: int, at_centres: bool) -> Tensor:
    """The mirrors stand at the outer pixels' centres, or at their edges."""
    period = max(2 * (size - at_centres), 1)
    return pt.minimum(place % period, period - (not at_centres) - place % period)


@op("GridSample")
def grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    sizes, aligned = x.shape[2:], bool(node["align_corners"])
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], len(sizes)):
        raise ShapeError(f"A grid of shape {grid.shape} does not fit the images {x.shape}.")
    radius = choice(node, "mode", {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2})
    bounds = {
        "zeros": lambda place, size: place,
        "border": lambda place, size: pt.clip(place, 0, size - 1),
        "reflection": lambda place, size: _reflected(place, size, aligned),
    }
    bound = choice(node, "padding_mode", bounds)
    points = pt.reshape(widened(grid), (x.shape[0], math.prod(grid.shape[1:-1]), len(sizes)))
    taps = []
    for size, unit in zip(sizes, pt.unstack(points, axis=-1)[::-1], strict=True):  # A point lists the last axis first.
        place = (unit + 1) / 2 * (size - 1) if aligned else ((unit + 1) * size - 1) / 2
        taps.append([(bound(near, size), weight) for near, weight in _taps(place, radius)])
    samples: Any = sum(_terms(_pixels(x), sizes, taps))
    samples = pt.reshape(samples, (*grid.shape[:-1], x.shape[1]))
    return cast(pt.moveaxis(samples, -1, 1), x.dtype)


@op("DeformConv")
def deformable_convolution(
    node: Node, x: Tensor, weight: Tensor, offsets: Tensor, bias: Tensor | None = None, mask: Tensor | None = None
) -> Tensor:
    axes = window_axes(node, x.shape[2:], taps_of(node, weight))
    groups, parts = node.get("group", 1), node.get("offset_group", 1)
    (batch, channels), shape, count = x.shape[:2], [axis.outputs for axis in axes], math.prod(weight.shape[2:])
    if offsets.shape != (batch, parts * count * len(axes), *shape) or channels != weight.shape[1] * groups:
        raise ShapeError(f"Offsets of shape {offsets.shape} and weights of {weight.shape} do not fit {x.shape}.")
    # Each part of the channels has its own offsets, so it is sampled as an image of its own.
    shifts, taps = pt.reshape(widened(offsets), (batch * parts, *weight.shape[2:], len(axes), *shape)), []
    for i, shift in enumerate(pt.unstack(shifts, axis=1 + len(axes))):
        usual = spread_out(axes, i)
        taps.append(_taps(pt.reshape(shift + pt.asarray(usual, dtype=shift.dtype), (batch * parts, -1)), 1))
    pixels = _pixels(pt.reshape(x, (batch * parts, channels // parts, *x.shape[2:])))
    samples: Any = sum(_terms(pixels, x.shape[2:], taps))
    if mask is not None:
        samples = samples * pt.reshape(mask, (*samples.shape[:2], 1))
    columns = pt.reshape(samples.mT, (batch, groups, channels // groups * count, -1))
    y = pt.reshape(pt.reshape(widened(weight), (groups, -1, columns.shape[2])) @ columns, (batch, -1, *shape))
    return cast(y if bias is None else y + pt.reshape(bias, (-1, *[1] * len(axes))), x.dtype)


@pt.jit
def _with_sample(
    total: Tensor,
    pixels: Tensor,
    sizes: Sequence[int],
    first: Tensor,
    start: Tensor,
    step: Tensor,
    grid: Tensor,
    at: Tensor,
    is_max: bool,
) -> Tensor:
    """Takes in the sample `at` of each bin's grid. `start`, `step` and `grid` are (regions, 2)."""
    bins, taps = total.shape[1:3], []
    for i, size in enumerate(sizes):
        in_bins = pt.arange(bins[i], dtype=at.dtype) + (at[i] + 0.5) / grid[:, i, None]
        place = start[:, i, None] + in_bins * step[:, i, None]
        # Up to a pixel beyond the border, a sample counts as one on it.
        place = pt.where((place < -1) | (place > size), -2, pt.clip(place, 0, size - 1))
        taps.append(_taps(pt.reshape(pt.broadcast_to(pt.expand_dims(place, 2 - i), total.shape[:3]), (1, -1)), 1))
    terms = [pt.reshape(term, total.shape) for term in _terms(pixels, sizes, taps, first)]
    merged = functools.reduce(pt.maximum if is_max else pt.add, terms, total)
    return pt.where(pt.all(at < grid, axis=1)[:, None, None, None], merged, total)


@op("RoiAlign", eager=True)
def align_regions(node: Node, x: Tensor, regions: Tensor, images: Tensor) -> Tensor:
    """A region's size decides how many samples each of its bins has, so the host reads the largest number."""
    if x.ndim != 4 or images.ndim != 1 or regions.shape != (images.size, 4):
        raise ShapeError(f"Regions of shape {regions.shape} and image numbers of {images.shape} do not fit {x.shape}.")
    bins, is_max = (node["output_height"], node["output_width"]), choice(node, "mode", {"avg": False, "max": True})
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = choice(node, "coordinate_transformation_mode", shifts) if node.opset >= 16 else 0
    corners = pt.reshape(widened(regions), (images.size, 2, 2))[..., ::-1] * node["spatial_scale"] - shift
    start, extent = corners[:, 0], corners[:, 1] - corners[:, 0]
    step = (extent if shift else pt.maximum(extent, 1)) / pt.asarray(bins, dtype=start.dtype)
    grid = pt.full_like(step, node["sampling_ratio"]) if node["sampling_ratio"] > 0 else pt.maximum(pt.ceil(step), 0)
    pixels, counts = pt.reshape(_pixels(x), (1, -1, x.shape[1])), pt.prod(grid, axis=1)[:, None, None, None]
    first = pt.repeat(pt.arange(x.shape[0])[images] * math.prod(x.shape[2:]), math.prod(bins))
    total = pt.full((images.size, *bins, x.shape[1]), -math.inf if is_max else 0, dtype=pixels.dtype)
    for at in np.ndindex(*ints(pt.max(grid, axis=0).numpy()) if images.size else [0]):
        total = _with_sample(
            total, pixels, x.shape[2:], first, start, step, grid, pt.asarray(at, dtype=grid.dtype), is_max
        )
    return cast(pt.moveaxis(pt.where(counts > 0, total if is_max else total / counts, 0), -1, 1), x.dtype)


@op("MaxRoiPool")
def pool_regions(node: Node, x: Tensor, regions: Tensor) -> Tensor:
    """A region is an image's number and two corners, which are rounded to whole pixels. An empty bin gives 0."""
    if x.ndim != 4 or regions.shape[1:] != (5,):
        raise ShapeError(f"It takes images and regions of (count, 5), not {x.shape} and {regions.shape}.")
    scaled = widened(regions[:, 1:]) * node["spatial_scale"]
    corners, y = cast(scaled + pt.copysign(0.5, scaled), pt.int64), x[cast(regions[:, 0], pt.int64)]
    filled: Any = True
    for i, bins in enumerate(node["pooled_shape"][::-1]):  # Each round pools the last axis, and moves it forward.
        start, places = corners[:, i, None, None], pt.arange(y.shape[-1])
        edges = pt.arange(bins + 1)[:, None] * pt.maximum(corners[:, i + 2, None, None] - start + 1, 1)
        inside = (places >= start + edges[:, :-1] // bins) & (places < start + (edges[:, 1:] + bins - 1) // bins)
        y = pt.max(pt.where(inside[:, None, :, None], y[:, :, None], -math.inf), axis=-1)
        filled = filled & pt.expand_dims(pt.any(inside, axis=-1), (1, 2 + i))
    return pt.where(filled, y, 0)
