"""Hopper's instructions for thread kernels. Internal; `ir.instructions.hopper` has their meaning.

An `Array` argument stands for the address of its first element.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pentad.ir.builder import Number, Value, as_value, emit, emit_all
from pentad.ir.instructions.thread import ALL_LANES, WARP
from pentad.ir.types import DType, Shape, int32, uint64
from pentad.lang.array import Array, allocate, subarray
from pentad.lang.threads import thread_idx
from pentad.lang.warps import shfl_sync

_SWIZZLE_PATTERN = 1024  # Bytes: eight rows of the widest swizzle.


def swizzled_shared(shape: Shape, dtype: DType) -> Array:
    """Shared memory that starts where a swizzle pattern does."""
    return allocate(shape, dtype, "shared", _SWIZZLE_PATTERN)


def swizzled(box: Array, row: Any, column: Any) -> tuple[Value, Value]:
    """Where the copy engine keeps element (row, column) of a box whose rows are one period long."""
    itemsize, period = box.dtype.itemsize, box.shape[-1] * box.dtype.itemsize
    return row, column ^ (((row * period) >> 3) & (period - 16)) // itemsize


def warp_id() -> Value:
    """After a shuffle, ptxas knows that the lanes agree, and keeps what follows from it in uniform registers."""
    return shfl_sync(ALL_LANES, thread_idx.x // WARP, 0)


def cluster_rank() -> Value:
    return emit("cluster_rank")


def sync_cluster() -> None:
    emit_all("sync_cluster")


def elect() -> Value:
    return emit("elect")


def release_registers(count: int) -> None:
    emit_all("release_registers", count=count)


def claim_registers(count: int) -> None:
    emit_all("claim_registers", count=count)


@dataclass(frozen=True)
class Barriers:
    """A row of mbarriers."""

    _words: Array

    @staticmethod
    def allocate(count: int) -> "Barriers":
        return Barriers(allocate((count,), uint64, "shared"))

    def address(self, index: Number) -> Value:
        return subarray(self._words, [index])._pointer

    def initialize(self, arrivals: int) -> None:
        for index in range(self._words.shape[0]):
            emit_all("mbarrier_init", self.address(index), arrivals=arrivals)

    def arrive(self, index: Number, expect: int = 0) -> None:
        emit_all("mbarrier_arrive", self.address(index), expect=expect)

    def arrive_at(self, index: Number, rank: Number) -> None:
        emit_all("mbarrier_arrive_at", self.address(index), as_value(rank, int32))

    def wait(self, index: Number, parity: Number) -> None:
        emit_all("mbarrier_wait", self.address(index), as_value(parity, int32))


def fence_async() -> None:
    emit_all("fence_async")


def tma_prefetch_map(tensor: Value) -> None:
    emit_all("tma_prefetch_map", tensor)


def tma_load(tensor: Value, corner: Sequence[Number], box: Array, barrier: Value, multicast: int = 0) -> None:
    coordinates = (as_value(index, int32) for index in corner)
    emit_all("tma_load", tensor, box._pointer, barrier, *coordinates, multicast=multicast)


def tma_load_pixels(
    tensor: Value, corner: Sequence[Number], offsets: Sequence[Number], box: Array, barrier: Value
) -> None:
    emit_all("tma_load_pixels", tensor, box._pointer, barrier, *(as_value(i, int32) for i in (*corner, *offsets)))


def tma_store(tensor: Value, corner: Sequence[Number], box: Array) -> None:
    emit_all("tma_store", tensor, box._pointer, *(as_value(index, int32) for index in corner))


def tma_commit() -> None:
    emit_all("tma_commit")


def tma_wait(pending: int) -> None:
    emit_all("tma_wait", pending=pending)


def wgmma(
    a: Array, b: Array, sums: Sequence[Value], columns: int, k_major: tuple[bool, bool], panel: int
) -> Sequence[Value]:
    return emit_all("wgmma", a._pointer, b._pointer, *sums, columns=columns, k_major=k_major, panel=panel)


def wgmma_registers(
    a: Sequence[Value], b: Array, sums: Sequence[Value], columns: int, k_major: bool, panel: int
) -> Sequence[Value]:
    return emit_all("wgmma_registers", b._pointer, *a, *sums, columns=columns, k_major=k_major, panel=panel)


def wgmma_fence() -> None:
    emit_all("wgmma_fence")


def wgmma_commit() -> None:
    emit_all("wgmma_commit")


def wgmma_wait(pending: int, sums: Sequence[Value] = ()) -> Sequence[Value]:
    return emit_all("wgmma_wait", *sums, pending=pending)


def store_matrices(x: Array, row: Sequence[Number], values: Sequence[Number]) -> None:
    emit_all("store_matrices", subarray(x, row)._pointer, *(as_value(value, x.dtype) for value in values))
