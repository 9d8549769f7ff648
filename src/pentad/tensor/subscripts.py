"""`x[key]` and `x[key] = value`: sorts a key into its arrays and a pattern that can be hashed.

The arrays then become one array of positions, which is all that `graph.indexing` has to know.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from pentad.errors import IndexingError, TraceError
from pentad.graph import indexing, searching
from pentad.graph.indexing import Picks
from pentad.ir.types import bool_, int64
from pentad.tensor import handle
from pentad.tensor.trace import active

if TYPE_CHECKING:
    from pentad.tensor.handle import Tensor


def read(x: Tensor, key: Any) -> Tensor:
    arrays, pattern = _split(key)
    return handle.apply(indexing.get_item, (x, _positions(x, arrays, pattern) if arrays else None), pattern)


def write(x: Tensor, key: Any, value: Any) -> None:
    arrays, pattern = _split(key)
    if not isinstance(value, (handle.Tensor, bool, int, float, complex)):
        value = handle.from_host(value, x.dtype, x.device)
    if len(arrays) == 1 and indexing.fills_mask(x.shape, getattr(value, "shape", ()), pattern):
        handle.assign(indexing.fill_mask, (x, arrays[0], value), pattern)
    else:
        handle.assign(indexing.set_item, (x, _positions(x, arrays, pattern) if arrays else None, value), pattern)


def read_count(name: str, count: Tensor) -> int:
    """The one number that comes to the host when a result's shape depends on the data."""
    if (trace := active.trace) and trace.compiling:
        inside = "cond, while_loop, scan, vmap and checkpoint need" if trace.stages else "`jit` needs"
        raise TraceError(
            f"{name} gives a result whose shape depends on the data, and {inside} to know every shape. "
            "Call it outside, or keep the shape and choose with pentad.where."
        )
    return int(count)


def true_positions(name: str, mask: Tensor, count: int | None = None) -> Tensor:
    """Where the flattened mask is not zero."""
    count = read_count(name, handle.apply(searching.count_true, (mask,))) if count is None else count
    return handle.apply(searching.true_positions, (mask,), count)


def _positions(x: Tensor, arrays: list[Any], pattern: tuple[Any, ...]) -> Tensor:
    indexing.select(x.shape, pattern)  # A key that does not fit is reported before any work.
    found = []
    for array, picks in zip(arrays, (item for item in pattern if isinstance(item, Picks)), strict=True):
        on_host = isinstance(array, np.ndarray)
        tensor = handle.from_host(array, None, x.device) if on_host else array
        if picks.mask is not None:
            tensor = true_positions("Indexing by a mask", tensor, int(np.count_nonzero(array)) if on_host else None)
        found.append(tensor)
    return found[0] if len(found) == 1 else handle.apply(indexing.joint_positions, found, x.shape, pattern)


def _split(key: Any) -> tuple[list[Any], tuple[Any, ...]]:
    arrays, pattern = [], list[Any]()
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is int or item is None or item is Ellipsis:
            pattern.append(item)
        elif isinstance(item, slice):
            pattern.append(bounds := (_bound(item.start), _bound(item.stop), _bound(item.step)))
            if bounds[2] == 0:
                raise IndexingError("A slice cannot index with a step of 0.")
        elif isinstance(item, handle.Tensor | np.ndarray | list | tuple | range | bool | np.bool_):
            arrays.append(array := _as_array(item))
            pattern.append(Picks(array.shape if array.dtype in (bool_, bool_.numpy) else None))
        elif hasattr(item, "__index__"):
            pattern.append(operator.index(item))
        else:
            raise IndexingError(f"{item!r} cannot index a tensor. Use integers, slices, None, ..., or arrays.")
    return arrays, tuple(pattern)


def _bound(bound: Any) -> int | None:
    if bound is None or type(bound) is int:
        return bound
    if isinstance(bound, handle.Tensor) and active.trace and active.trace.compiling:
        raise TraceError("Under jit, a tensor cannot bound a slice. Index with an array: x[start + pentad.arange(n)].")
    if not hasattr(bound, "__index__"):
        raise IndexingError(f"A slice takes integers, not {bound!r}.")
    return operator.index(bound)


def _as_array(item: Any) -> Any:
    """A tensor or a NumPy array, of integers or bools."""
    if not isinstance(item, handle.Tensor | np.ndarray):
        try:
            item = np.asarray(item)
        except ValueError:
            raise IndexingError(f"{item!r} cannot index a tensor: its rows differ in length.") from None
        item = item if item.size else item.astype(int64.numpy)
    if item.dtype.kind not in ("bool", "int", "uint", "b", "i", "u"):
        raise IndexingError(f"An array of {item.dtype} cannot index a tensor. Use integers, or a mask of bools.")
    return item
