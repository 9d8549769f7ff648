"""Tells a person at a terminal that a long wait is the compiler's."""

import sys
import time
from collections.abc import Iterator, Sequence

from pentad.ir.program import Kernel

_PATIENCE_SECONDS = 2.0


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
