"""An array in memory, as a kernel sees it: a pointer, with a shape and strides that may be run-time values.

Views of it cost nothing. The IR knows only the pointer and the numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from pentad.errors import KernelError
from pentad.ir.builder import (
    Number,
    Value,
    as_value,
    broadcast_all,
    broadcast_to,
    common_dtype,
    emit,
    emit_all,
    where,
)
from pentad.ir.types import DType, Pointer, bool_, int64, unsigned
from pentad.lang.context import context
from pentad.runtime.view import dense_strides


@dataclass(frozen=True, eq=False)
class Array:
    """An argument of a kernel, or shared memory. Its `shape` and `strides` may be run-time values.

    `x[i, j]` reads an element and `x[i, j] = v` writes one; `x[i]` with fewer indices than axes is a view. In a
    tile kernel, an element outside the array reads as 0 and is not written, and indices may be tiles. In a
    thread kernel, such an access is dropped too, and raises a `KernelError`.
    """

    _pointer: Value
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    _exists: Any = True  # False in a view that a tile kernel took outside its array.
    _taken: tuple[tuple[Value, Any], ...] = ()  # The indices and sizes of the axes that this view has dropped.

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self._pointer.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def mT(self) -> Array:
        """The view with the last two axes exchanged."""
        shape, strides = ((*numbers[:-2], numbers[-1], numbers[-2]) for numbers in (self.shape, self.strides))
        return Array(self._pointer, shape, strides, self._exists, self._taken)

    def __getitem__(self, key: Any) -> Any:
        indices = self._indices(key)
        if len(indices) < self.ndim:
            return subarray(self, indices, check=context().level == "tile")
        return read(self, indices, True, 0)

    def __setitem__(self, key: Any, value: Number) -> None:
        write(self, self._indices(key), value, True)

    def _indices(self, key: Any) -> list[Number]:
        indices = [int(i) if isinstance(i, np.integer) else i for i in (key if isinstance(key, tuple) else [key])]
        if len(indices) > self.ndim:
            raise KernelError(f"An array with {self.ndim} axes cannot take {len(indices)} indices.")
        for axis, (index, size) in enumerate(zip(indices, self.shape, strict=False)):
            if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
                raise KernelError(f"Index {index} is out of range for axis {axis}, whose size is {size}.")
        return [i + n if isinstance(i, int) and i < 0 else i for i, n in zip(indices, self.shape, strict=False)]

    def __iter__(self) -> NoReturn:
        raise KernelError("An array cannot be iterated. Loop over range(x.shape[0]).")

    def __repr__(self) -> str:
        return f"<array of {self.dtype} with {self.ndim} axes>"


def allocate(shape: Sequence[int], dtype: DType, space: str, alignment: int = 16) -> Array:
    shape = static_shape(shape)
    strides = dense_strides(shape)
    size = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return Array(emit("allocate", dtype=dtype, size=size, space=space, alignment=alignment), shape, strides)


def static_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if any(isinstance(size, Value) for size in sizes):
        raise KernelError("A shape must be known at compile time. Mark the parameter that it comes from with pl.const.")
    if not sizes or not all(hasattr(size, "__index__") and size > 0 for size in sizes):
        raise KernelError(f"A shape is one or more positive integers, not {shape}.")
    return tuple(map(int, sizes))


def as_index(index: Any) -> Value:
    """An index in the kernel's index type, or in 64 bits if it has them."""
    if isinstance(index, slice) or index is None or index is Ellipsis:
        raise KernelError("An array takes integer indices, not slices. Read a window with pl.load.")
    if not (dtype := common_dtype(index)).is_integer:
        raise KernelError(f"An index must be an integer, not {dtype}.")
    return as_value(index, int64 if dtype.itemsize == 8 else context().index)


def inside(index: Value, size: Number) -> Value:
    """Whether 0 <= index < size. Without its sign, a negative index is too large."""
    dtype = unsigned(index.dtype.itemsize)
    return index.to(dtype) < as_value(size, dtype)


def _offsets(x: Array, indices: Sequence[Number], mask: Any, check: bool) -> tuple[Value, Value]:
    """The offsets of the elements at `indices`, and which of them exist."""
    offset, exists = as_index(0), as_value(mask, bool_) & x._exists
    for index, size, stride in zip(map(as_index, indices), x.shape, x.strides, strict=False):
        offset = offset + index * stride
        if check:
            exists = exists & inside(index, size)
    return offset, exists


def subarray(x: Array, indices: Sequence[Number], check: bool = False) -> Array:
    """The view at `indices` of the leading axes."""
    offset, exists = _offsets(x, indices, True, check)
    if offset.shape or exists.shape:
        raise KernelError(f"With tiles as indices, give one for each of the array's {x.ndim} axes.")
    rank = len(indices)
    return Array(emit("advance", x._pointer, offset), x.shape[rank:], x.strides[rank:], exists, _taken(x, indices))


def _taken(x: Array, indices: Sequence[Number]) -> tuple[tuple[Value, Any], ...]:
    return (*x._taken, *zip(map(as_index, indices), x.shape, strict=False))


def restride(x: Array, starts: Sequence[Number], shape: Sequence[Any], steps: Sequence[Number]) -> Array:
    """The view whose element i is x[starts + i × steps]."""
    strides = tuple(stride * step for stride, step in zip(x.strides, steps, strict=True))
    return Array(subarray(x, starts)._pointer, tuple(shape), strides, x._exists)


def row_from(x: Array, indices: Sequence[Number]) -> Array:
    """The view along the last axis that starts at the element `indices`. Its length stays that of a whole row."""
    return Array(subarray(x, indices)._pointer, x.shape[-1:], x.strides[-1:])


def was_taken_inside(x: Array) -> Any:
    """Whether a view from `subarray`, with its `check`, lies inside the array that it was taken from."""
    return x._exists


def as_array(name: str, x: Any) -> Array:
    if not isinstance(x, Array):
        raise KernelError(f"{name} takes an array as its first argument, not {x!r}.")
    return x


def space_of(x: Array) -> str:
    """The memory that it lies in, such as "global" or "shared"."""
    assert isinstance(x._pointer.type, Pointer)
    return x._pointer.type.space


def refuse_constant(x: Array) -> None:
    if space_of(x) == "constant":
        raise KernelError("An array from pl.constant cannot be written.")


def locate(x: Array, indices: Any, mask: Any) -> Sequence[Value]:
    """The offsets of the elements at `indices`, one for each axis, and which of them to touch."""
    indices = indices if isinstance(indices, tuple | list) else [indices]
    if len(indices) != x.ndim:
        raise KernelError(f"An element of an array with {x.ndim} axes needs {x.ndim} indices, not {len(indices)}.")
    kernel = context()
    offset, exists = _offsets(x, indices, mask, check=kernel.level == "tile")
    is_checked = kernel.level == "thread" and (kernel.is_users or "bounds" in kernel.features)
    if is_checked and (taken := _taken(x, indices)):
        exists = emit("bounds", x._pointer, exists, *(i for i, _ in taken), *(as_index(n) for _, n in taken))
    return broadcast_all(offset, exists)


def safe_address(x: Array, indices: Any) -> Value:
    """For a read that takes no mask. Where the indices fail their check, it is the start of the whole array."""
    offset, exists = locate(x, indices, True)
    if exists.constant:
        return emit("advance", x._pointer, offset)
    pointer, to_start = x._pointer, as_value(0, int64)
    while pointer.producer and pointer.producer.op == "advance":  # The view itself may lie outside.
        pointer, moved = pointer.producer.operands
        to_start -= moved
    return emit("advance", x._pointer, where(exists, offset, to_start))


def read(x: Array, indices: Any, mask: Any, fill: Number) -> Value:
    offset, exists = locate(x, indices, mask)
    if offset.shape:
        return emit("gather", x._pointer, offset, exists, as_value(fill, x.dtype))
    return emit("load", emit("advance", x._pointer, offset), exists, as_value(fill, x.dtype), count=1)


def write(x: Array, indices: Any, value: Number, mask: Any) -> None:
    refuse_constant(x)
    offset, exists = locate(x, indices, mask)
    element = as_value(value, x.dtype)
    if broadcast_all(offset, element)[0].shape != offset.shape:
        raise KernelError(
            f"A tile of shape {element.shape} cannot be written at indices of shape {offset.shape}. "
            "Write a window with pl.store."
        )
    if offset.shape:
        emit_all("scatter", x._pointer, offset, exists, broadcast_to(element, offset.shape))
    else:
        emit_all("store", emit("advance", x._pointer, offset), exists, element)
