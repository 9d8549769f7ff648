"""A tensor as text. NumPy lays it out, so `numpy.set_printoptions` applies."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pentad.graph.node import Node
from pentad.graph.views import along, concatenate
from pentad.ir.types import DType
from pentad.tensor import handle
from pentad.tensor.trace import Traced, active

if TYPE_CHECKING:
    from pentad.tensor.handle import Tensor

_OPENING = "Tensor("


def text(x: Tensor) -> str:
    data, facts = x._data, f"dtype={x.dtype}, device={x.device})"
    if (active.trace and active.trace.compiling) or (isinstance(data, Traced) and data.trace.compiling):
        return f"{_OPENING}traced, shape={x.shape}, {facts}"
    options = np.get_printoptions()
    shortened = x.size > options["threshold"]
    elements = (handle.apply(_edges, (x,), options["edgeitems"]) if shortened else x).numpy()
    if x.dtype.is_half:
        elements = np.reshape([_shortest(float(number), x.dtype) for number in elements.flat], elements.shape)
    body = _OPENING + np.array2string(elements, separator=", ", prefix=_OPENING, threshold=0 if shortened else x.size)
    if shortened or (x.size == 0 and x.ndim > 1):
        facts = f"shape={x.shape}, {facts}"
    fits = len(body.rpartition("\n")[2]) + len(facts) + 2 <= options["linewidth"]
    return f"{body}, {facts}" if fits else f"{body},\n{' ' * len(_OPENING)}{facts}"


def _edges(x: Node, count: int) -> Node:
    """Only these go to the host: both ends of each long axis, with one element between for the dots to replace."""
    for axis, size in enumerate(x.shape):
        if size > 2 * count + 1:
            x = concatenate([along(x, axis, slice(count + 1)), along(x, axis, slice(size - count, None))], axis)
    return x


def _shortest(number: float, dtype: DType) -> float:
    """The number with the fewest digits that is the same in a 16-bit float, so that 0.1 reads 0.1."""
    if number.is_integer() and abs(number) < 1e5:
        return number
    candidates = (float(f"{number:.{digits}g}") for digits in range(1, 6))
    return next((each for each in candidates if dtype.convert(each) == number), number)
