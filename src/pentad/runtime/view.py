"""Descriptions of operands: where their elements lie, in memory that need not exist yet."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pentad.errors import DTypeError
from pentad.ir.types import DType, Shape, as_dtype

ALIGNMENT = 16  # Bytes. Kernels know whether an address is a multiple of this, and nothing more about it.


@dataclass(eq=False)
class Memory:
    """Stands for a buffer. It gets an address when a plan runs."""

    nbytes: int
    aligned: bool = True
    constant: bool = False  # Whether it holds the same at every run.
    made_by: Preparation | None = None


class Preparation(NamedTuple):
    """Launches that fill a memory from a constant alone, as by packing weights. One run of them serves for ever."""

    constant: Memory
    key: str  # Equal where the result is.
    launches: tuple[Any, ...]


@dataclass(eq=False)
class Scalar:
    """A number that reaches kernels as an argument: fixed, or if `value` is None given at each run."""

    dtype: DType
    value: float | None = None


class Positions:
    """Stands for memory in which each element holds its own offset, so that nothing needs to be read."""


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps, with the axes in `order` from the slowest to the fastest; row-major by default."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step if shape[axis] != 1 else 0
        step *= max(shape[axis], 1)
    return tuple(strides)


@dataclass(frozen=True)
class View:
    """Element i lies at offset + Σ i × stride of `source`, in elements. An axis of size 1 has stride 0."""

    source: Memory | Scalar | Positions
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    def __post_init__(self) -> None:
        if 1 in self.shape:
            strides = tuple(0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
            object.__setattr__(self, "strides", strides)

    @staticmethod
    def empty(shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> View:
        """A view of new memory."""
        shape = tuple(shape)
        return View(Memory(math.prod(shape) * dtype.itemsize), dtype, shape, dense_strides(shape, order))

    @staticmethod
    def empty_rows(shape: Sequence[int], dtype: DType, row_bytes: int = ALIGNMENT) -> View:
        """A view of new memory, in which each row starts at a multiple of `row_bytes`."""
        step = row_bytes // dtype.itemsize
        return View.empty((*shape[:-1], -(-shape[-1] // step) * step), dtype).crop(shape)

    @staticmethod
    def repeat(scalar: Scalar, shape: Shape) -> View:
        return View(scalar, scalar.dtype, shape, (0,) * len(shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.source, Memory)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.source, Memory) and self.source.constant

    @property
    def is_row_major(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from the slowest in memory to the fastest. Repeated axes keep their places."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if stride else axis for axis, stride in enumerate(self.strides))

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill a range of memory, once each, in some order of the axes."""
        return self.strides == dense_strides(self.shape, self.order)

    @property
    def span(self) -> int:
        """The distance in elements between the first and the last address."""
        return sum(abs(stride) * max(size - 1, 0) for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def starts_aligned(self) -> bool:
        aligned = isinstance(self.source, Memory) and self.source.aligned
        return aligned and self.offset * self.dtype.itemsize % ALIGNMENT == 0

    @property
    def parts(self) -> tuple[View, ...]:
        """The real and the imaginary part of a complex view. A real one is its own only part."""
        if not self.dtype.is_complex:
            return (self,)
        strides = tuple(2 * stride for stride in self.strides)
        return tuple(View(self.source, self.dtype.part, self.shape, strides, 2 * self.offset + i) for i in (0, 1))

    def permute(self, order: Sequence[int]) -> View:
        shape = tuple(self.shape[i] for i in order)
        strides = tuple(self.strides[i] for i in order)
        return replace(self, shape=shape, strides=strides)

    @property
    def mT(self) -> View:
        return self.permute([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    def broadcast_to(self, shape: Shape) -> View:
        return replace(self, shape=shape, strides=(0,) * (len(shape) - self.ndim) + self.strides)

    def slice(self, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int] | None = None) -> View:
        moved = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = tuple(a * b for a, b in zip(self.strides, steps, strict=True)) if steps else self.strides
        return replace(self, shape=tuple(shape), strides=strides, offset=self.offset + moved)

    def crop(self, shape: Sequence[int]) -> View:
        """The first elements along each axis."""
        return replace(self, shape=tuple(shape))

    def unstack(self) -> tuple[View, ...]:
        """Its parts along the first axis."""
        step = self.strides[0]
        rest = replace(self, shape=self.shape[1:], strides=self.strides[1:])
        return tuple(replace(rest, offset=self.offset + i * step) for i in range(self.shape[0]))

    def without_repeats(self) -> View:
        """With size 1 for each axis that repeats, other than the last two."""
        batch = [size if stride else 1 for size, stride in zip(self.shape[:-2], self.strides, strict=False)]
        return self.crop((*batch, *self.shape[-2:]))

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """The same elements in row-major order under another shape, if strides can express that."""
        shape = tuple(shape)
        if self.size == 0:
            return replace(self, shape=shape, strides=dense_strides(shape))
        (merged,) = merge_axes([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides, left, step = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def reshape(self, shape: Sequence[int]) -> View:
        """Like `try_reshape`, where the caller knows that it can be done."""
        reshaped = self.try_reshape(shape)
        assert reshaped is not None, f"strides {self.strides} cannot give {self.shape} the shape {shape}"
        return reshaped


class Form(NamedTuple):
    """All that a plan assumes of an array that it is given: everything but its address."""

    dtype: DType
    shape: Shape
    strides: Shape
    aligned: bool = True
    constant: bool = False

    @staticmethod
    def dense(shape: Shape, dtype: DType) -> Form:
        return Form(dtype, shape, dense_strides(shape))

    @staticmethod
    def of_numpy(array: np.ndarray[Any, Any]) -> Form:
        if not (array.dtype.isnative and array.flags.aligned):
            raise DTypeError("This NumPy array's elements are misaligned or byte-swapped. Pass a plain copy.")
        strides = tuple(0 if n == 1 else s // array.itemsize for n, s in zip(array.shape, array.strides, strict=True))
        return Form(as_dtype(array.dtype), array.shape, strides, array.ctypes.data % ALIGNMENT == 0)

    def view(self) -> View:
        """A view of a new stand-in, whose address is that of the first element."""
        return View(Memory(math.prod(self.shape) * self.dtype.itemsize, self.aligned, self.constant), *self[:3])


def merge_axes(views: Sequence[View], start: int = 0, stop: int | None = None) -> list[View]:
    """Drops the axes of size 1 in [start, stop), and joins neighbours that every view walks as one."""
    stop = views[0].ndim if stop is None else stop
    sizes: list[int] = []
    fastest: list[int] = []  # The last original axis of each merged one.
    for axis in range(start, stop):
        size = views[0].shape[axis]
        if size == 1:
            continue
        if sizes and all(view.strides[fastest[-1]] == view.strides[axis] * size for view in views):
            sizes[-1], fastest[-1] = sizes[-1] * size, axis
        else:
            sizes.append(size)
            fastest.append(axis)
    return [
        replace(
            view,
            shape=(*view.shape[:start], *sizes, *view.shape[stop:]),
            strides=(*view.strides[:start], *(view.strides[axis] for axis in fastest), *view.strides[stop:]),
        )
        for view in views
    ]
