"""`pl.emulate`: a block of code whose kernels are checked, and their costs counted."""

from collections.abc import Iterator
from contextlib import contextmanager

from pentad.targets import get_device
from pentad.targets.emulator.counters import Counters, counting


@contextmanager
def emulate() -> Iterator[Counters]:
    """Makes the emulator the default device, for NumPy's arrays too. It yields the counts of what runs there."""
    counters = Counters()
    token = counting.set((*counting.get(), counters))
    try:
        with get_device("emulator"):
            yield counters
    finally:
        counting.reset(token)
