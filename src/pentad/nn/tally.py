"""Counts the labels that differentiated losses take their means over. Internal: `pentad.parallel` reads the counts.

The mean of several such means is the mean of all their labels only if each had as many. With `ignore_index` or class
weights, that depends on the data. A count is a tensor under `jit`, and otherwise a number.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pentad.ir.types import float32, int64
from pentad.tensor.creation import astype
from pentad.tensor.functions import stop_gradient, sum, take, where
from pentad.tensor.handle import Tensor
from pentad.tensor.trace import active

has_replicas = False  # Whether a mesh has had several ranks along its data axis.
_block = ContextVar[list[Any] | None]("label counts", default=None)
_latest: list[list[Any]] = [[]]  # Those of the latest gradient of a module, if it was taken outside `jit`.


def count_labels(target: Tensor, weight: Tensor | None, ignore_index: int) -> None:
    """For a loss that takes the mean over the class numbers `target`."""
    trace, block = active.trace, _block.get()
    if not (has_replicas or block is not None) or not target.dtype.is_integer:
        return
    if trace and trace.differentiating and not trace.stages:  # A body's tensors cannot leave it.
        labels = astype(target, int64)
        each = labels != ignore_index
        if weight is not None:
            each = where(each, take(stop_gradient(weight), where(each, labels, 0)), 0)
        count = sum(astype(each, float32))
        for counts in (trace.label_counts, [] if block is None else block):
            counts.append(count if trace.compiling else float(count))


@contextmanager
def counted(is_wanted: bool) -> Iterator[list[Any]]:
    """Gives the counts of the losses in the block, if they are wanted."""
    counts = list[Any]()
    token = _block.set(counts if is_wanted else None)
    try:
        yield counts
    finally:
        _block.reset(token)


def start_gradient() -> None:
    _latest[0] = trace.label_counts if (trace := active.trace) and not trace.compiling else []


def take_counts() -> list[Any]:
    """Those since the last time: of the function that is being traced, or else of the latest gradient."""
    counts = active.trace.label_counts if active.trace else _latest[0]
    taken, counts[:] = list(counts), []
    return taken
