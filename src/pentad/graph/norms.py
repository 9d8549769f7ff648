"""Norms of vectors and matrices."""

import math

from pentad.errors import ShapeError
from pentad.graph.elementwise import astype, equal, where
from pentad.graph.node import Node
from pentad.graph.promotion import Axes, resolve_axes
from pentad.graph.reductions import count_nonzero, max_, min_, reduced_shape, root, sum_, widened, without_axes
from pentad.graph.views import full, stop_gradient


def safe_divisor(size: Node) -> Node:
    """`size` as a constant to scale by, or 1 where it is 0, infinite or NaN."""
    return stop_gradient(where((size > 0) & (size < math.inf), size, 1))


def _norm(x: Node, axes: tuple[int, ...], order: float) -> Node:
    """It keeps the axes, and a precision of at least 32 bits."""
    sizes = abs(widened(x))
    if any(x.shape[i] == 0 for i in axes):
        return full(reduced_shape(x.shape, axes), math.inf if order < 0 else 0, sizes.dtype)
    if order == 0:
        return astype(count_nonzero(x, axes, True), sizes.dtype)
    if order == 1:
        return sum_(sizes, axes, True)
    extreme = (max_ if order > 0 else min_)(sizes, axes, True)
    if math.isinf(order):
        return extreme
    # Scaled so that the largest term is 1, the powers overflow or vanish only if the norm does.
    scale = safe_divisor(extreme)
    if order == 2:
        return scale * root(sum_((sizes / scale) ** 2, axes, True))
    is_zero = equal(sizes, 0)  # Kept out of the powers, whose slopes may be infinite there.
    total = sum_(where(is_zero, 0, where(is_zero, 1, sizes / scale) ** order), axes, True)
    return where(equal(extreme, 0), 0, scale * where(equal(extreme, 0), 1, total) ** (1 / order))


def _finished(norm: Node, x: Node, axes: tuple[int, ...], keepdims: bool) -> Node:
    norm = astype(norm, x.dtype) if x.dtype.is_float else norm
    return norm if keepdims else without_axes(norm, axes)


def vector_norm(x: Node, axis: Axes, keepdims: bool, order: float) -> Node:
    axes = resolve_axes("vector_norm", axis, x.shape)
    return _finished(_norm(x, axes, order), x, axes, keepdims)


def matrix_norm(x: Node, keepdims: bool, order: float | str) -> Node:
    """Those that need no singular values, and any of an empty tensor."""
    if x.ndim < 2:
        raise ShapeError(f"matrix_norm needs at least two axes, but the shape is {x.shape}.")
    axes = (x.ndim - 2, x.ndim - 1)
    if isinstance(order, str):
        return _finished(_norm(x, axes, 2), x, axes, keepdims)
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    return _finished(_norm(_norm(x, (summed,), 1), (compared,), math.copysign(math.inf, order)), x, axes, keepdims)
