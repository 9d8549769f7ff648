"""Atomic updates of an array's elements, at both levels. Each returns what the element held before.

They take the indices of `pl.gather`, on arrays of 32 or 64 bits. The order in which programs and threads
reach an element is a matter of chance, so a float sum may differ in its last bits from run to run.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.ir.builder import Number, Value, as_value, broadcast_all, emit
from pentad.ir.instructions.common import ATOMICS
from pentad.lang.array import Array, as_array, locate, refuse_constant, space_of


def _update(name: str, combine: str, x: Array, indices: Any, numbers: Sequence[Number], mask: Number) -> Value:
    refuse_constant(as_array(name, x))
    if x.dtype.itemsize < 4 or x.dtype.kind not in ATOMICS[combine]:
        kinds = "integers or floats" if "float" in ATOMICS[combine] else "integers"
        raise KernelError(f"{name} takes an array of 32- or 64-bit {kinds}, not of {x.dtype}.")
    if space_of(x) == "local":
        raise KernelError(f"{name} has no use on a local array, which no other thread can reach.")
    offset, exists, *values = broadcast_all(*locate(x, indices, mask), *(as_value(n, x.dtype) for n in numbers))
    if offset.shape:
        return emit("scatter_atomic", x._pointer, offset, exists, *values, combine=combine)
    return emit("atomic", emit("advance", x._pointer, offset), exists, *values, combine=combine)


def _atomic(name: str, combine: str, meaning: str) -> Callable[..., Value]:
    def function(x: Array, indices: Any, value: Number, mask: Number = True) -> Value:
        return _update(f"pl.{name}", combine, x, indices, [value], mask)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning} It returns the old element, or 0 where `mask` is false."
    return function


atomic_add = _atomic("atomic_add", "add", "Adds `value` to x[indices].")
atomic_min = _atomic("atomic_min", "min", "Lowers x[indices] to `value`.")
atomic_max = _atomic("atomic_max", "max", "Raises x[indices] to `value`.")
atomic_and = _atomic("atomic_and", "and", "Ands `value` into x[indices].")
atomic_or = _atomic("atomic_or", "or", "Ors `value` into x[indices].")
atomic_xor = _atomic("atomic_xor", "xor", "Xors `value` into x[indices].")
atomic_exch = _atomic("atomic_exch", "exchange", "Replaces x[indices] by `value`.")


def atomic_cas(x: Array, indices: Any, compare: Number, value: Number, mask: Number = True) -> Value:
    """Replaces x[indices] by `value` if it has the bits of `compare`. It returns the old element."""
    return _update("pl.atomic_cas", "compare_exchange", x, indices, [compare, value], mask)
