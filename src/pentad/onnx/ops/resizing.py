"""Resize. It goes an axis at a time, by tables of places and weights that depend only on shapes and attributes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import pentad as pt
from pentad import limits
from pentad.errors import ArgumentError, ShapeError
from pentad.graph.promotion import resolve_axis
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.arithmetic import cast, extremes, is_float, widened
from pentad.onnx.registry import Either, choice, ints, namespace, op
from pentad.tensor.handle import Tensor

_SHORTEST_ROW = 8


class _Stretch(NamedTuple):
    """Of one axis. `start` and `end` are the fractions of it that "tf_crop_and_resize" keeps."""

    axis: int
    old: int
    new: int
    scale: float
    start: float
    end: float


def _cropped(i: HostArray, s: _Stretch) -> HostArray:
    return (s.start + (s.end - s.start) * (i / (s.new - 1) if s.new > 1 else i + 0.5)) * (s.old - 1)


# Where output i lies in the input.
_SOURCES: dict[str, Callable[[HostArray, _Stretch], HostArray]] = {
    "half_pixel": lambda i, s: (i + 0.5) / s.scale - 0.5,
    "half_pixel_symmetric": lambda i, s: (i + 0.5 - s.new / 2) / s.scale + s.old / 2 - 0.5,
    "pytorch_half_pixel": lambda i, s: (i + 0.5) / s.scale - 0.5 if s.new > 1 else i,
    "align_corners": lambda i, s: i * (s.old - 1) / max(s.new - 1, 1),
    "asymmetric": lambda i, s: i / s.scale,
    "tf_half_pixel_for_nn": lambda i, s: (i + 0.5) / s.scale,
    "tf_crop_and_resize": _cropped,
}
_ROUNDINGS: dict[str, Callable[[HostArray], HostArray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def cubic_weight(distance: Either, a: float) -> Either:
    """Keys's kernel, for distances up to 2."""
    near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
    return namespace(distance).where(distance <= 1, near, far)


def _column(table: HostArray, x: Tensor, axis: int) -> HostArray:
    return table.reshape(*table.shape, *[1] * (x.ndim - axis - 1))


def _nearest(node: Node, x: Tensor, s: _Stretch, sources: HostArray) -> Tensor:
    rounding = choice(node, "nearest_mode", _ROUNDINGS) if node.opset > 10 else np.ceil if s.scale < 1 else np.floor
    places = np.clip(rounding(sources), 0, s.old - 1).astype(np.int64)
    if s.new % s.old == 0 and np.array_equal(places, np.arange(s.new) // (s.new // s.old)):
        return pt.repeat(x, s.new // s.old, axis=s.axis)  # It needs no gather.
    return pt.take(x, pt.asarray(places), axis=s.axis)


def _filtered(node: Node, x: Tensor, s: _Stretch, sources: HostArray, radius: int) -> Tensor:
    width = min(s.scale, 1) if node.get("antialias") else 1  # Against aliasing, the filter widens as the image shrinks.
    reach = math.ceil(radius / width)
    places = np.floor(sources).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.minimum(abs(places - sources) * width, radius)
    weights = 1 - distances if radius == 1 else cubic_weight(distances, node["cubic_coeff_a"])
    if node.get("exclude_outside"):
        weights = np.where((places >= 0) & (places < s.old), weights, 0)
    totals = weights.sum(axis=0)
    factors = pt.asarray(_column(weights / np.where(totals, totals, 1), x, s.axis), dtype=x.dtype)
    taps = pt.take(x, pt.asarray(np.clip(places, 0, s.old - 1)), axis=s.axis) * factors
    if len(places) > 4:
        return pt.sum(taps, axis=s.axis)
    first, *others = pt.unstack(taps, axis=s.axis)
    return sum(others, first)


def _stretches(node: Node, shape: tuple[int, ...], roi: Any, scales: Any, sizes: Any) -> list[_Stretch]:
    axes = [resolve_axis(node.op, axis, shape) for axis in node.get("axes") or range(len(shape))]
    old, given = [shape[axis] for axis in axes], [x for x in (scales, sizes) if x is not None and x.size]
    if len(given) != 1 or given[0].shape != (len(axes),):
        raise ShapeError(f"It needs either scales or sizes, with one for each of {len(axes)} axes.")
    if given[0] is scales:
        if not all(0 < scale < math.inf for scale in scales):
            raise ArgumentError(f"Its scales must be positive, not {scales.tolist()}.")
        # The product is rounded to float32, as the scale was. Otherwise 10 × 0.7 would give 6.
        new, factors = ints(np.asarray(old, np.float32) * scales.astype(np.float32)), scales.tolist()
    else:
        new, factors = ints(sizes), [n / m if m else 1 for n, m in zip(ints(sizes), old, strict=True)]
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if node.opset >= 18 and (common := choice(node, "keep_aspect_ratio_policy", policies)):
            factors = [common(factors)] * len(axes)
            new = tuple(int(size * factors[0] + 0.5) for size in old)
    if any(n < 0 or (n and not m) for n, m in zip(new, old, strict=True)):
        raise ShapeError(f"The axes {tuple(old)} cannot be resized to {new}.")
    crops = node.get("coordinate_transformation_mode") == "tf_crop_and_resize" and roi is not None and roi.size
    starts, ends = roi.reshape(2, len(axes)).tolist() if crops else ([0] * len(axes), [1] * len(axes))
    return list(map(_Stretch, axes, old, new, factors, starts, ends))


@op("Resize", host=(1, 2, 3))
def resize(
    node: Node, x: Tensor, roi: HostArray | None = None, scales: HostArray | None = None, sizes: HostArray | None = None
) -> Tensor:
    if node.opset <= 10:
        roi, scales = None, roi
    radius = choice(node, "mode", {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2})
    locate = choice(node, "coordinate_transformation_mode", _SOURCES) if node.opset > 10 else _SOURCES["asymmetric"]
    y, outside = x if not radius else widened(x) if is_float(x) else cast(x, pt.float64), []
    # With the channels last, as convolutions keep them, a gather moves whole rows.
    channels = 1 if x.ndim > 2 and x.shape[1] >= _SHORTEST_ROW else x.ndim - 1
    y, order = pt.moveaxis(y, channels, -1), [*range(channels), *range(channels + 1, x.ndim), channels]
    stretches = [s._replace(axis=order.index(s.axis)) for s in _stretches(node, x.shape, roi, scales, sizes)]
    # The axes that shrink come first. Of the others the last does, whose gather is the slowest for each element.
    for s in sorted(stretches, key=lambda s: (s.new > s.old, -s.axis)):
        if not s.new:
            y = y[(slice(None),) * s.axis + (slice(0),)]
        elif (s.new, s.scale, s.start, s.end) != (s.old, 1, 0, 1):
            limits.require(ShapeError, s.new, limits.SIZE, "An axis cannot be resized to {} elements.")
            sources = locate(np.arange(s.new, dtype=np.float64), s)
            # A float32 scale leaves a place that should be whole, or a tie, just beside that.
            snapped = sources.astype(np.float32).astype(np.float64)
            y = _filtered(node, y, s, sources, radius) if radius else _nearest(node, y, s, snapped)
            if locate is _cropped:
                outside.append(_column((snapped < 0) | (snapped > s.old - 1), x, s.axis))
    for mask in outside:
        y = pt.where(pt.asarray(mask), cast(pt.full((), node["extrapolation_value"]), y.dtype), y)
    y = pt.moveaxis(y, -1, channels)
    return cast(pt.clip(pt.round(y), *extremes(x.dtype)) if radius and not is_float(x) else y, x.dtype)


@op("Upsample", host=(1,), were_attributes={"scales": 1})
def upsample(node: Node, x: Tensor, scales: HostArray) -> Tensor:
    return resize(replace(node, opset=10), x, scales)
