"""A thread's place, its memories and its block's barrier. Names follow CUDA C."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pentad.errors import KernelError
from pentad.ir.analysis import known_factor
from pentad.ir.builder import Number, Value, as_value, emit, emit_all
from pentad.ir.control import branch
from pentad.ir.types import DType, as_dtype, bool_, float32
from pentad.lang.array import Array, allocate, as_array, as_index, locate, read, refuse_constant, subarray, write
from pentad.lang.context import context
from pentad.runtime.view import dense_strides

_CONSTANT_BYTES = 64 << 10
_LOCAL_BYTES = 16 << 10


@dataclass(frozen=True)
class _Axes:
    _name: str
    _read: Callable[[int], Any]

    def _along(self, axis: int) -> Any:
        index = context(f"pl.{self._name}", "thread").index
        found = self._read(axis)
        return found.to(index) if isinstance(found, Value) else found

    x = property(lambda self: self._along(0))
    y = property(lambda self: self._along(1))
    z = property(lambda self: self._along(2))


thread_idx = _Axes("thread_idx", lambda axis: emit("thread_id", axis=axis))
block_idx = _Axes("block_idx", lambda axis: emit("program_id", axis=axis))
grid_dim = _Axes("grid_dim", lambda axis: emit("num_programs", axis=axis))
block_dim = _Axes("block_dim", lambda axis: context().threads[axis])  # Known at compile time.


def shared(shape: Sequence[int], dtype: DType) -> Array:
    """An uninitialised array that the threads of a block share."""
    context("pl.shared", "thread")
    return allocate(shape, as_dtype(dtype), "shared")


def local(shape: Sequence[int], dtype: DType) -> Array:
    """An uninitialised array of this thread's own, of at most 16 kB. With fixed indices, it lives in registers."""
    context("pl.local", "thread")
    array = allocate(shape, as_dtype(dtype), "local")
    if (nbytes := math.prod(array.shape) * array.dtype.itemsize) > _LOCAL_BYTES:
        raise KernelError(f"A local array holds at most {_LOCAL_BYTES:,} bytes, not {nbytes:,}.")
    return array


def constant(values: Any, dtype: DType | None = None) -> Array:
    """A read-only array, of at most 64 kB, of values that are known at compile time, such as a list."""
    context("pl.constant", "thread")
    if isinstance(values, Array | Value) or (host := np.asarray(values)).dtype == object or not host.size:
        raise KernelError("pl.constant takes one or more numbers that are known at compile time.")
    plain_floats = host.dtype == np.float64 and not hasattr(values, "dtype")
    dtype = as_dtype(dtype or (float32 if plain_floats else host.dtype))
    if host.size * dtype.itemsize > _CONSTANT_BYTES:
        raise KernelError(f"Constant memory holds {_CONSTANT_BYTES:,} bytes. Pass this array as an argument.")
    pointer = emit("constant", values=tuple(map(dtype.convert, host.ravel().tolist())), dtype=dtype)
    return Array(pointer, host.shape, dense_strides(host.shape))


def sync_threads() -> None:
    """Waits for every thread of the block, and makes their earlier writes visible."""
    context("pl.sync_threads", "thread")
    emit_all("sync_threads")


def thread_fence() -> None:
    """Orders this thread's accesses, as other blocks see them. Put one before the atomic that signals, and one
    after the atomic that sees the signal.
    """
    context("pl.thread_fence", "thread")
    emit_all("fence")


def _by_alignment(
    name: str, x: Array, indices: Any, count: int, mask: Number, whole: Callable[..., Any], singly: Callable[..., Any]
) -> Sequence[Value]:
    """A misaligned vector would stop the GPU, so one whose address is in doubt is tested, or moved singly."""
    context(name, "thread")
    if not isinstance(count, int) or count not in (1, 2, 4, 8, 16) or count * as_array(name, x).dtype.itemsize > 16:
        raise KernelError(f"{name} moves a power of two of elements, of at most 16 bytes, not {count} of {x.dtype}.")
    if not (given := indices if isinstance(indices, tuple | list) else [indices]):
        raise KernelError(f"{name} needs an index for each axis.")
    *row, first = map(as_index, given)
    places = [(*row, first + i) for i in range(count)]
    contiguous = len(given) == x.ndim and isinstance(x.strides[-1], int) and x.strides[-1] == 1
    if not contiguous or known_factor(subarray(x, row)._pointer) % count:
        return singly(places)

    def at_once() -> Sequence[Value]:
        offset, inside = locate(x, places[0], locate(x, places[-1], mask)[1])
        return whole(emit("advance", x._pointer, offset), inside)

    if known_factor(first) % count == 0:
        return at_once()
    return branch(first % count == 0, at_once, lambda: singly(places))


def load_vector(x: Array, indices: Any, count: int, mask: Number = True, fill: Number = 0) -> tuple[Value, ...]:
    """`count` neighbours along the last axis, in one access where they are aligned. Without `mask`, `fill`.

    They are a tuple, of at most 16 bytes.
    """

    def whole(pointer: Value, inside: Value) -> Sequence[Value]:
        return emit_all("load", pointer, inside, as_value(fill, x.dtype), count=count)

    def singly(places: Sequence[Any]) -> Sequence[Value]:
        return [read(x, place, mask, fill) for place in places]

    return tuple(_by_alignment("pl.load_vector", x, indices, count, mask, whole, singly))


def store_vector(x: Array, indices: Any, values: Sequence[Number], mask: Number = True) -> None:
    """Writes the neighbours that `load_vector` would read."""

    def whole(pointer: Value, inside: Value) -> Sequence[Value]:
        refuse_constant(x)
        return emit_all("store", pointer, inside, *(as_value(value, x.dtype) for value in values))

    def singly(places: Sequence[Any]) -> Sequence[Value]:
        for place, value in zip(places, values, strict=True):
            write(x, place, value, mask)
        return ()

    _by_alignment("pl.store_vector", x, indices, len(values), mask, whole, singly)


def load_aligned(x: Array, at: Sequence[Number], count: int, mask: Number = True, fill: Number = 0) -> list[Value]:
    """Internal: `count` neighbours in memory, from an address that the caller knows to be aligned."""
    pointer = subarray(x, at)._pointer
    return list(emit_all("load", pointer, as_value(mask, bool_), as_value(fill, x.dtype), count=count))


def store_aligned(x: Array, at: Sequence[Number], values: Sequence[Number], mask: Number = True) -> None:
    """Internal: the store that matches `load_aligned`."""
    emit_all("store", subarray(x, at)._pointer, as_value(mask, bool_), *(as_value(v, x.dtype) for v in values))
