"""Copies from global to shared memory that run in the background, after CUDA's pipeline primitives.

On a target without the feature `copy_async` they are plain loads and stores, which are done even sooner than promised.
"""

from collections.abc import Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.ir.builder import Number, Value, as_value, emit, emit_all
from pentad.ir.control import branch
from pentad.ir.types import bool_
from pentad.lang.array import Array, as_index, locate, read, space_of, write
from pentad.lang.context import context
from pentad.lang.runs import exists, has_runs, if_aligned
from pentad.lang.threads import load_vector, store_vector


def _in_background(name: str) -> bool:
    return "copy_async" in context(name, "thread").features


def _indices(x: Array, at: Any) -> list[Value]:
    given = at if isinstance(at, tuple | list) else [at]
    if len(given) != x.ndim:
        raise KernelError(f"An element of an array with {x.ndim} axes needs {x.ndim} indices, not {len(given)}.")
    return list(map(as_index, given))


def memcpy_async(destination: Array, to: Any, source: Array, at: Any, count: int, mask: Number = True) -> None:
    """Starts to copy `count` neighbours along the last axis, from `source[at]` to `destination[to]`.

    Elements outside `source`, and all of them without `mask`, arrive as zeros.
    """
    in_background = _in_background("pl.memcpy_async")
    spaces = [space_of(x) if isinstance(x, Array) else None for x in (destination, source)]
    if spaces != ["shared", "global"]:
        raise KernelError("pl.memcpy_async copies to an array from pl.shared, and from one of the kernel's arguments.")
    if destination.dtype is not source.dtype:
        raise KernelError(f"pl.memcpy_async cannot convert {source.dtype} to {destination.dtype}.")
    if not isinstance(count, int) or count * source.dtype.itemsize not in (4, 8, 16):
        raise KernelError(f"pl.memcpy_async moves 4, 8 or 16 bytes, not {count} of {source.dtype}.")
    *to_row, to_first = _indices(destination, to)
    *row, first = _indices(source, at)

    def present(column: Value) -> Value:
        return as_value(mask, bool_) & exists(source, (*row, column))

    def singly() -> Sequence[Value]:
        values = [read(source, (*row, first + i), present(first + i), 0) for i in range(count)]
        for i, value in enumerate(values):
            write(destination, (*to_row, to_first + i), value, True)
        return ()

    def whole(to_first: Value, first: Value) -> Sequence[Value]:
        if not in_background:
            store_vector(destination, (*to_row, to_first), load_vector(source, (*row, first), count, present(first)))
            return ()
        _, ends_inside = locate(destination, (*to_row, to_first + count - 1), True)
        place, fits = locate(destination, (*to_row, to_first), ends_inside)
        there = emit("advance", destination._pointer, place)
        offset, wanted = locate(source, (*row, first), present(first))

        def start() -> Sequence[Value]:
            return emit_all("copy_async", there, emit("advance", source._pointer, offset), wanted, count=count)

        return start() if fits.constant else branch(fits, start)  # Without `wanted` it would still write zeros.

    if has_runs(destination, count) and has_runs(source, count):
        if_aligned(to_first, count, lambda i: if_aligned(first, count, lambda j: whole(i, j), singly), singly)
    else:
        singly()


def pipeline_commit() -> None:
    """Makes a group, perhaps an empty one, of the copies that this thread has started since the last."""
    if _in_background("pl.pipeline_commit"):
        emit_all("copy_commit")


def pipeline_wait_prior(pending: int) -> None:
    """Waits for all this thread's groups but the latest `pending`. Other threads see them after a barrier."""
    if not isinstance(pending, int) or pending < 0:
        raise KernelError(f"pl.pipeline_wait_prior takes a count that is known at compile time, not {pending!r}.")
    if _in_background("pl.pipeline_wait_prior"):
        emit_all("copy_wait", pending=int(pending))
