"""Operations of the thread level. Names follow CUDA C."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pentad.ir.builder import Number, Value, as_value, emit, emit_all
from pentad.ir.types import DType, as_dtype, bool_, int32
from pentad.lang.array import Array, allocate, subarray
from pentad.lang.context import context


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


def sync_threads() -> None:
    """Waits for every thread of the block, and makes their earlier writes visible."""
    context("pl.sync_threads", "thread")
    emit_all("sync_threads")


# The rest is internal: the library's kernels use it.


def sync_warp() -> None:
    emit_all("sync_warp")


def shuffle(value: Value, lane: Number, mode: str = "index") -> Value:
    return emit("shuffle", as_value(value), as_value(lane, int32), mode=mode)


def load_vector(x: Array, at: Sequence[Number], count: int, mask: Number = True, fill: Number = 0) -> list[Value]:
    """`count` neighbours in memory, from an address that is a multiple of their total size."""
    pointer = subarray(x, at)._pointer
    return list(emit_all("load", pointer, as_value(mask, bool_), as_value(fill, x.dtype), count=count))


def store_vector(x: Array, at: Sequence[Number], values: Sequence[Number], mask: Number = True) -> None:
    emit_all("store", subarray(x, at)._pointer, as_value(mask, bool_), *(as_value(v, x.dtype) for v in values))
