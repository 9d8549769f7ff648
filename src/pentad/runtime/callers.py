"""Brings a failed check to the thread whose kernel it was, on a queue that runs behind the host.

The queue's report does not say whose it was, and any thread may be the one to read it. So every thread that had work
in the queue gets the error. One of them would otherwise take a wrong result for a good one.
"""

import copy
import threading
from collections.abc import Callable

from pentad.errors import PentadError


class Caller:
    """A thread, with those that work for it."""


class _Current(threading.local):
    def __init__(self) -> None:
        self.caller = Caller()


current = _Current()


class Callers:
    """Of one queue. Its lock guards `unchecked` and `settle`."""

    def __init__(self) -> None:
        self.unchecked: dict[Caller, object] = {}  # Each launch puts a new object here.
        self._owed: dict[Caller, PentadError] = {}

    def settle(self, finished: dict[Caller, object], deliver: Callable[[], None]) -> None:
        """Delivers the report. `finished` is what `unchecked` held before the wait that has just ended."""
        owed = self._owed.pop(current.caller, None)
        try:
            deliver()
        except PentadError as error:
            if others := self.unchecked.keys() - {current.caller}:
                error.add_note("Several threads had work on this device, and the kernel may have been another's.")
                self._owed |= {caller: copy.copy(error) for caller in others}
            raise
        finally:
            for caller, launch in finished.items():
                if self.unchecked.get(caller) is launch:
                    del self.unchecked[caller]
        if owed:
            raise owed
