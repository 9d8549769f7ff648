"""Splits a kernel's arguments into what it is compiled for and what it is given at each launch.

A kernel is compiled for each array's dtype and rank, which of its strides are 0 or 1, and on a GPU whether it
is aligned. Extents, other strides and numbers are run-time arguments, so a new size rarely compiles.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from pentad.errors import KernelError
from pentad.ir.builder import Value, add_argument, emit
from pentad.ir.types import DType, Pointer, Shape, TensorMap, Tile, as_dtype, float64, int32, int64
from pentad.lang.array import Array
from pentad.runtime.launch import Argument
from pentad.runtime.view import ALIGNMENT, Scalar, View

NARROW = 1 << 30  # Below this, an index stays inside int32 even where a tile hangs over the array's end.


@dataclass(frozen=True)
class Boxed:
    """An array that a kernel receives as a tensor map, to copy in boxes of shape `box`."""

    view: View
    box: Shape
    swizzle: int
    sweep: tuple[tuple[int, int, int], ...] = ()


class PythonFloat(Scalar):
    """A float that was passed as such. It arrives in 64 bits, and takes the type of the value that it meets."""


# What a kernel is told: nothing; that rows both start and end aligned; or each of the two by itself.
Aligns = Literal["nothing", "rows", "starts"]


class _Constant(NamedTuple):
    value: Any
    text: str  # Tells 1 from 1.0 and from True, and 0.0 from -0.0.

    def declare(self) -> Any:
        return self.value


@dataclass(frozen=True)
class _Parameter:
    type: Tile | TensorMap
    weak: bool = False

    def declare(self) -> Value:
        value = add_argument(self.type)
        value.weak = self.weak
        return value


@dataclass(frozen=True)
class _Group:
    kind: type
    items: tuple[Any, ...]

    def declare(self) -> Any:
        return like(self.kind, [item.declare() for item in self.items])


@dataclass(frozen=True)
class _Array:
    dtype: DType
    strides: tuple[int | None, ...]
    index: DType
    factor: int  # The address and each run-time stride are multiples of this,
    ends_aligned: bool  # and perhaps each contiguous extent.

    def declare(self) -> Array:
        def promised(value: Value, applies: bool = True) -> Value:
            return emit("multiple_of", value, factor=self.factor) if applies and self.factor > 1 else value

        pointer = promised(add_argument(Pointer(self.dtype)))
        shape = tuple(promised(add_argument(Tile(self.index)), s == 1 and self.ends_aligned) for s in self.strides)
        strides = [promised(add_argument(Tile(self.index))) if s is None else s for s in self.strides]
        return Array(pointer, shape, tuple(strides))


def constant(value: Any, name: str) -> _Constant:
    frozen = tuple(value) if isinstance(value, list) else value
    try:
        hash(frozen)
    except TypeError:
        raise KernelError(
            f"`{name}` is a {type(value).__name__}, which a kernel cannot take. Pass arrays, numbers, tuples of "
            "them, or values that cannot change, such as functions and frozen dataclasses."
        ) from None
    return _Constant(frozen, _numbers_text(frozen))


def _numbers_text(x: Any) -> str:
    if isinstance(x, DType):
        return ""
    if is_dataclass(x) and not isinstance(x, type):
        x = tuple(getattr(x, field.name) for field in fields(x) if field.compare)
    if isinstance(x, tuple):
        return type(x).__name__ + ",".join(map(_numbers_text, x))
    return f"{type(x).__name__} {x}" if isinstance(x, int | float | np.generic) else ""


def like(kind: type, items: list[Any]) -> Any:
    """A list, a tuple or a named tuple of that kind."""
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, tuple | list):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def index_type(arguments: list[Any]) -> DType:
    for leaf in leaves(arguments):
        if isinstance(leaf, View) and max(leaf.size, leaf.span, *leaf.shape) >= NARROW:
            return int64
        if isinstance(leaf, int) and abs(leaf) >= NARROW:
            return int64
    return int32


def describe(argument: Any, name: str, index: DType, aligns: Aligns, passed: list[Argument]) -> Any:
    """What the kernel is compiled for. The run-time part of `argument` is appended to `passed`."""
    if isinstance(argument, tuple | list):
        return _Group(type(argument), tuple(describe(item, name, index, aligns, passed) for item in argument))
    if isinstance(argument, View):
        return _describe_array(argument, index, aligns, passed)
    if isinstance(argument, Boxed):
        passed.append(argument.view)
        return _Parameter(TensorMap(argument.view.dtype, argument.box, argument.swizzle, argument.sweep))
    if isinstance(argument, np.generic):
        argument = Scalar(as_dtype(argument.dtype), argument.item())
    elif isinstance(argument, float):
        argument = PythonFloat(float64, argument)
    elif isinstance(argument, int) and not isinstance(argument, bool):
        argument = Scalar(index, argument)
    if not isinstance(argument, Scalar):
        return constant(argument, name)
    passed.append(argument)
    return _Parameter(Tile(argument.dtype), isinstance(argument, PythonFloat))


def _describe_array(view: View, index: DType, aligns: Aligns, passed: list[Argument]) -> _Array:
    strides = tuple(stride if stride in (0, 1) else None for stride in view.strides)
    factor = ALIGNMENT // view.dtype.itemsize
    starts = view.starts_aligned and not any(stride % factor for stride in view.strides if stride != 1)
    ends = not any(size % factor for size, stride in zip(view.shape, view.strides, strict=True) if stride == 1)
    aligned = starts and (aligns == "starts" or (aligns == "rows" and ends))
    passed.append(view)
    passed += [Scalar(index, size) for size in view.shape]
    passed += [Scalar(index, stride) for stride in view.strides if stride not in (0, 1)]
    return _Array(as_dtype(view.dtype), strides, index, factor if aligned else 1, aligned and ends)
