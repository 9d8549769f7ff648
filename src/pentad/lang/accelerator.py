"""Tile kernels that manage an accelerator's memories themselves: `from pentad.lang import accelerator`.

Copies and products start in the background. The core holds back whatever needs their bytes, so a program never waits
for its own; two buffers are enough to overlap them. Only between cores is a barrier needed.
"""

import math
from collections.abc import Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.ir.builder import Number, Value, as_value, emit, emit_all, where
from pentad.ir.types import DType, accumulator, as_dtype, bool_, int8
from pentad.lang.array import Array, allocate, as_index, space_of
from pentad.lang.context import context
from pentad.lang.scalars import check

__all__ = [
    "cluster_id",
    "copy_in",
    "copy_out",
    "copy_to_cluster",
    "core_id",
    "matmul",
    "nram",
    "num_clusters",
    "num_cores",
    "sram",
    "sync_chip",
    "sync_cluster",
    "wram",
]
_MEMORIES = {"local": "NRAM", "weights": "WRAM", "shared": "SRAM", "global": "DRAM", "constant": "DRAM"}


def _require_chip(name: str) -> None:
    if "scratchpads" not in context(f"accelerator.{name}", "tile").features:
        raise KernelError(f'accelerator.{name} needs a device with scratchpads. Put the tensors on "dlp".')


def _allocate(name: str, space: str, shape: Sequence[int], dtype: DType) -> Array:
    _require_chip(name)
    return allocate(shape, as_dtype(dtype), space)


def nram(shape: Sequence[int], dtype: DType) -> Array:
    """An uninitialised array in this core's scratchpad for activations, which `pl.load` and `pl.store` reach too."""
    return _allocate("nram", "local", shape, dtype)


def wram(shape: Sequence[int], dtype: DType) -> Array:
    """An uninitialised array in this core's scratchpad for weights."""
    return _allocate("wram", "weights", shape, dtype)


def sram(shape: Sequence[int], dtype: DType) -> Array:
    """An uninitialised array that the cores of a cluster share."""
    return _allocate("sram", "shared", shape, dtype)


def _place(name: str, what: str) -> Value:
    _require_chip(name)
    return emit("core_place", what=what).to(context().index)


def core_id() -> Value:
    """This core's number within its cluster. Program p runs on the chip's core p modulo all of them."""
    return _place("core_id", "core")


def cluster_id() -> Value:
    """The number of this core's cluster."""
    return _place("cluster_id", "cluster")


def num_cores() -> Value:
    """How many cores a cluster has."""
    return _place("num_cores", "cores")


def num_clusters() -> Value:
    """How many clusters the chip has."""
    return _place("num_clusters", "clusters")


def sync_cluster() -> None:
    """Waits until every core of the cluster has come to a `sync_cluster`, and its copies have ended."""
    emit_all("sync_cores", _place("sync_cluster", "cluster") + 1, num_cores())


def sync_chip() -> None:
    """Like `sync_cluster`, for every core of the chip."""
    count = _place("sync_chip", "clusters") * num_cores()
    emit_all("sync_cores", as_value(0), count)


def _dense_strides(shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def carve(memory: Array, start: Number, shape: Sequence[Any]) -> Array:
    """Internal: a dense array within a flat one. Its shape may be known only at run time."""
    return Array(emit("advance", memory._pointer, as_index(start)), tuple(shape), _dense_strides(shape))


def reinterpret(memory: Array, dtype: DType) -> Array:
    """Internal: NRAM from the start of `memory` on, as a flat array of another dtype to carve from."""
    return Array(emit("reinterpret", memory._pointer, dtype=dtype), (1,), (1,))


def _array(name: str, role: str, x: Any) -> Array:
    if not isinstance(x, Array):
        advice = " Put a tile into one with pl.store." if isinstance(x, Value) else ""
        raise KernelError(f"`{role}` of accelerator.{name} must be an array, not {x!r}.{advice}")
    return x


def _scalar(name: str, role: str, x: Value) -> Value:
    if x.shape:
        raise KernelError(f"`{role}` of accelerator.{name} takes no tile, and got one of shape {x.shape}.")
    return x


def _on_chip(name: str, role: str, x: Any, spaces: Sequence[str], dense: bool = True) -> Value:
    """The address of an array that must lie in one of `spaces`."""
    _require_chip(name)
    if (space := space_of(_array(name, role, x))) not in spaces:
        allowed = " or ".join(_MEMORIES[each] for each in spaces)
        raise KernelError(f"`{role}` of accelerator.{name} must lie in {allowed}, and lies in {_MEMORIES[space]}.")
    for size, stride, wanted in zip(x.shape, x.strides, _dense_strides(x.shape), strict=True):
        if dense and as_value(size).constant != 1 and as_index(stride) is not as_index(wanted):
            raise KernelError(f"`{role}` of accelerator.{name} must be row-major with no gaps, which `.mT` is not.")
    if not as_value(x._exists).constant:
        check(x._exists, f"`{role}` of accelerator.{name} was taken at an index outside its array.")
    return x._pointer


def _window(name: str, x: Array, at: Any, buffer: Array) -> list[Value]:
    starts = list(at) if isinstance(at, tuple | list) else [at]
    if len(starts) != _array(name, "x", x).ndim or not 0 < buffer.ndim <= x.ndim:
        raise KernelError(
            f"An array with {x.ndim} axes needs {x.ndim} indices and a buffer of at most {x.ndim} axes, "
            f"but got {len(starts)} indices and a buffer of {buffer.ndim}."
        )
    if x.dtype is not buffer.dtype:
        raise KernelError(f"accelerator.{name} does not convert, and its arrays hold {x.dtype} and {buffer.dtype}.")
    starts = [_scalar(name, "at", as_index(start)) for start in starts]
    counts = (*[1] * (x.ndim - buffer.ndim), *buffer.shape)
    extents = (where(x._exists, x.shape[0], 0), *x.shape[1:])
    return [as_index(number) for axis in zip(counts, x.strides, starts, extents, strict=True) for number in axis]


def copy_in(buffer: Array, x: Array, at: Any, fill: Number = 0, multicast: Number = False) -> None:
    """Fills `buffer` with the window of `x` that starts at the indices `at`, as `pl.load` would read it.

    With `multicast`, every core of the cluster asks for the same window, and one transfer serves them all. The buffer
    is then in NRAM or WRAM.
    """
    pointer = _on_chip("copy_in", "buffer", buffer, ("local", "weights", *["shared"] * (multicast is False)))
    window = _window("copy_in", x, at, buffer)
    outside = _scalar("copy_in", "fill", as_value(fill, x.dtype))
    together = _scalar("copy_in", "multicast", as_value(multicast, bool_))
    emit_all("copy_in", pointer, x._pointer, outside, together, *window)


def copy_out(x: Array, at: Any, buffer: Array) -> None:
    """Writes `buffer` into `x` from the indices `at` on, as `pl.store` would. Neither copy converts."""
    pointer = _on_chip("copy_out", "buffer", buffer, ("local", "weights", "shared"))
    window = _window("copy_out", x, at, buffer)
    emit_all("copy_out", x._pointer, pointer, *window)


def copy_to_cluster(cluster: Number, there: Array, here: Array) -> None:
    """Copies `here`, in this cluster's SRAM, to `there` in that of `cluster`, whose cores see it after `sync_chip`."""
    pointers = [_on_chip("copy_to_cluster", *pair, ("shared",)) for pair in (("there", there), ("here", here))]
    if (there.shape, there.dtype) != (here.shape, here.dtype):
        raise KernelError(f"accelerator.copy_to_cluster cannot copy {_kind(here)} to {_kind(there)}.")
    number = _scalar("copy_to_cluster", "cluster", as_index(cluster))
    emit_all("copy_to_cluster", *pointers, as_index(math.prod(here.shape)), number)


def _kind(x: Array) -> str:
    return f"{x.dtype} of shape {x.shape}"


def matmul(out: Array, a: Array, b: Array, accumulate: Number = False, int4: bool = False) -> None:
    """out = a @ b, or with `accumulate` out += a @ b, on the matrix unit. `b` lies in WRAM, and the others in NRAM.

    Types under 32 bits give float32 or int32. With `int4`, each int8 holds two neighbours along the summed axis, the
    first in its low half.
    """
    sums = _on_chip("matmul", "out", out, ("local",))
    right = _on_chip("matmul", "b", b, ("weights",))
    left, rows = _on_chip("matmul", "a", a, ("local",), dense=False), out.ndim - 1
    # The library's convolutions give several axes for the rows and for the depth.
    expected = (*out.shape[:-1], *b.shape[:-1], out.shape[-1])
    given = (*a.shape, b.shape[-1])
    fits = len(expected) == len(given) and all(as_index(x) is as_index(y) for x, y in zip(expected, given))  # noqa: B905
    if not (fits and a.dtype is b.dtype and out.dtype is accumulator(a.dtype)) or a.dtype is bool_:
        raise KernelError(f"accelerator.matmul cannot multiply {_kind(a)} by {_kind(b)} into {_kind(out)}.")
    if int4 and a.dtype is not int8:
        raise KernelError(f"int4 numbers lie two to an int8, and these factors are {a.dtype}.")
    window = [as_index(number) for axis in zip(a.shape, a.strides, strict=True) for number in (*axis, 0, axis[0])]
    adds = _scalar("matmul", "accumulate", as_value(accumulate, bool_))
    columns = as_index(b.shape[-1])
    emit_all("multiply", sums, left, right, adds, columns, *window, row_axes=rows, int4=bool(int4))
