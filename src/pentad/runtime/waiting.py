"""Waits that Ctrl-C can end. A driver's own wait is one native call, in which Python would not notice Ctrl-C."""

import time
from collections.abc import Callable


def wait_while(is_busy: Callable[[], bool], spin_seconds: float) -> None:
    """It asks without pause at first. Then it sleeps, for so short a share of the wait that timings hardly change."""
    began = time.monotonic()
    while is_busy():
        if (waited := time.monotonic() - began) > spin_seconds:
            time.sleep(min(waited / 1000, 0.01))
