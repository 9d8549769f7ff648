"""Counts the labels that differentiated losses take their means over. Internal: `pentad.parallel` opens the tallies.

The mean of several such means is the mean of all their labels only if each had as many. With `ignore_index` or class
weights, that depends on the data.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pentad.ir.types import float32, int64
from pentad.tensor.creation import astype, zeros
from pentad.tensor.functions import stop_gradient, sum, take, where
from pentad.tensor.handle import Tensor
from pentad.tensor.trace import active, tracing


class Tally:
    """Its total is a tensor, so that it passes from one `jit` function to another."""

    def __init__(self) -> None:
        self._total: Tensor | None = None

    def add(self, count: Tensor) -> None:
        if self._total is None:
            with tracing(None):
                self._total = zeros((), device=count.device)
        self._total += count.to_device(self._total.device)

    def take(self) -> Tensor | None:
        """The total since the last time, or None if no loss has ever been counted."""
        if self._total is None:
            return None
        total = self._total.__copy__()
        self._total[...] = 0
        return total

    @contextmanager
    def opened(self) -> Iterator[None]:
        token = _in_blocks.set((*_in_blocks.get(), self))
        try:
            yield
        finally:
            _in_blocks.reset(token)


of_rank: list[Tally] = []  # One that is always open, while there are several ranks along the data axis.
_in_blocks = ContextVar[tuple[Tally, ...]]("tallies", default=())


def count_labels(target: Tensor, weight: Tensor | None, ignore_index: int) -> None:
    """For a loss that takes the mean over the class numbers `target`."""
    trace, tallies = active.trace, (*of_rank, *_in_blocks.get())
    # A body under `vmap` could not assign its count, which differs from slice to slice.
    if tallies and trace and trace.differentiating and not trace.stages and target.dtype.is_integer:
        labels = astype(target, int64)
        counts = labels != ignore_index
        if weight is not None:
            counts = where(counts, take(stop_gradient(weight), where(counts, labels, 0)), 0)
        for tally in tallies:
            tally.add(sum(astype(counts, float32)))
