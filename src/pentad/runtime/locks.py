"""Locks that a forked child finds free. The thread that held one does not exist there."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_locks: set[weakref.ref[Any]] = set()  # A `WeakSet` runs Python as a member dies, where Ctrl-C would be lost.


def new_lock() -> threading.RLock:
    lock = threading.RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def _free_all() -> None:
    for ref in _locks.copy():
        if (lock := ref()) is not None and not lock._is_owned():
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_all)
