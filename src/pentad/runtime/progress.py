"""Long compilations: tells a person at a terminal of them, and the compiling threads when that person gives up."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence

from pentad.ir.program import Kernel

_PATIENCE_SECONDS = 2.0
_job = threading.local()


def has_threads() -> bool:
    """Once the main thread has ended, Python's pools take no more work, though other threads may go on."""
    return threading.main_thread().is_alive()


def work_until(over: threading.Event) -> None:
    """For a thread that compiles for another."""
    _job.over = over


def is_wanted() -> bool:
    """Whether anybody still waits for what this thread compiles."""
    return not (hasattr(_job, "over") and _job.over.is_set())


def compiling(kernels: Sequence[Kernel]) -> Iterator[Kernel]:
    """The kernels in turn. Once that has taken long, a line counts the different ones, and is erased at the end."""
    began, seen, shown = time.monotonic(), set[Kernel](), False
    try:
        for kernel in kernels:
            if kernel not in seen and time.monotonic() - began >= _PATIENCE_SECONDS and sys.stderr.isatty():
                print(f"\rCompiling kernel {len(seen) + 1} of {len(set(kernels))}", end="", file=sys.stderr, flush=True)
                shown = True
            seen.add(kernel)
            yield kernel
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
