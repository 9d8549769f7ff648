"""Which dtype and shape operands meet in: the array API's rules and, where it is silent, NumPy's."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from pentad.errors import AxisError, DTypeError, ShapeError
from pentad.graph.node import Node
from pentad.graph.sources import LateNumber, Operand
from pentad.ir.types import DType, Shape, bfloat16, bool_, complex_of, float16, float32, int64, tensor_dtype

Axes: TypeAlias = int | tuple[int, ...] | None  # None is all of them.


def promote(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if bfloat16 not in (a, b):
        return tensor_dtype(np.promote_types(a.numpy, b.numpy))
    other = b if a is bfloat16 else a  # NumPy lacks bfloat16, which holds the same small integers as float16.
    return float32 if other is float16 else bfloat16 if other.itemsize == 1 else promote(float32, other)


def result_dtype(*operands: Operand) -> DType:
    """A Python number takes the other operands' dtype, unless its kind is higher: then int64, float32 or complex."""
    kinds = [x.kind if isinstance(x, LateNumber) else type(x) for x in operands if not isinstance(x, Node)]
    return common_dtype([x.dtype for x in operands if isinstance(x, Node)], kinds)


def common_dtype(dtypes: Sequence[DType], kinds: Sequence[type]) -> DType:
    """Of tensors with these dtypes and Python numbers of these types."""
    dtype = bool_
    for other in sorted(dtypes, key=lambda d: not d.part.is_float):  # int8 and uint8 each fit in float16.
        dtype = promote(dtype, other)
    for kind in kinds:
        if kind is complex:
            dtype = complex_of(dtype.part)
        elif kind is float and not dtype.part.is_float:
            dtype = float32
        elif kind is int and dtype is bool_:
            dtype = int64
    return dtype


def floating(dtype: DType) -> DType:
    """The float that a function such as `exp` gives for `dtype`."""
    return dtype if dtype.part.is_float else promote(dtype, float16)


def broadcast_shapes(name: str, shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes), default=0)
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        if len(distinct := set(sizes) - {1}) > 1:
            listed = " and ".join(map(str, filter(None, shapes)))
            clash = " and ".join(map(str, sorted(distinct)))
            raise ShapeError(f"{name} cannot broadcast the shapes {listed}: {clash} must match, or be 1.")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


def resolve_axis(name: str, axis: int, shape: Shape, extra: int = 0) -> int:
    """`extra` counts axes that the result has beyond `shape`."""
    rank = len(shape) + extra
    if not isinstance(axis, int | np.integer) or isinstance(axis, bool) or not -rank <= axis < rank:
        raise AxisError(f"{name}: a tensor of shape {shape} has no axis {axis}.")
    return int(axis) % rank


def resolve_axes(name: str, axes: Axes, shape: Shape, extra: int = 0) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(len(shape)))
    found = tuple(resolve_axis(name, axis, shape, extra) for axis in (axes if isinstance(axes, tuple) else [axes]))
    if len(set(found)) < len(found):
        raise AxisError(f"{name}: the axes {axes} name one axis twice.")
    return found


def require_float(name: str, x: Node) -> Node:
    if not x.dtype.is_float:
        raise DTypeError(f"{name} is not defined for {x.dtype}. Convert with astype first.")
    return x


def require_one_dtype(name: str, x: Node, weight: Node, bias: Node | None) -> None:
    for what, y in (("weights", weight), ("a bias", bias)):
        if y is not None and y.dtype is not x.dtype:
            raise DTypeError(f"{name} got an input of {x.dtype} and {what} of {y.dtype}. Convert one with astype.")
