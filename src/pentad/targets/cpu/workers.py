"""The worker pool: daemon threads that spin in native code while there is work, and sleep in Python after.

`workers.ll` holds the native half, and describes the pool's words and a plan's commands.
"""

import atexit
import ctypes
import os
import string
import threading
import time
from pathlib import Path

from pentad.ir.printing import STOP
from pentad.runtime.cache import cached
from pentad.runtime.host import reserve
from pentad.runtime.launch import REPORT
from pentad.runtime.target import Target
from pentad.targets.cpu.interrupts import Listener
from pentad.targets.cpu.tiles import SCRATCH_BYTES
from pentad.targets.llvm import toolchain

MAX_WORDS = 4096  # Of one launch.
_SHARES = 64 + MAX_WORDS  # The first share's place in the pool.
_STOPPED = 1  # No command has this address.


def system_functions(*names: str) -> dict[str, int]:
    process = ctypes.CDLL(None)
    return {name: ctypes.cast(getattr(process, name), ctypes.c_void_p).value or 0 for name in names}


class Workers:
    """The caller of `execute` is one of the target's units, so there is one thread fewer."""

    def __init__(self, target: Target, report: int) -> None:
        text = "".join(Path(__file__).with_name(name).read_text() for name in ("workers.ll", "interrupts.ll"))
        pause = "llvm.x86.sse2.pause()" if target.triple.startswith("x86") else "llvm.aarch64.hint(i32 1)"
        numbers = {"workers": target.units, "shares": _SHARES, "report": REPORT, "stop": STOP, "stopped": _STOPPED}
        source = string.Template(text).substitute(numbers, clock=time.CLOCK_MONOTONIC, pause=pause)
        code = cached(f"{target.triple} {target.flags}\n{source}", lambda: toolchain.to_object(source, target))
        imports = system_functions("sched_yield", "clock_gettime", "pthread_self")
        self._library = toolchain.Library(code, ["work", "execute", "listener", "on_interrupt"], imports)
        address, pointer = self._library.addresses, ctypes.c_void_p
        self._work = ctypes.CFUNCTYPE(None, pointer, ctypes.c_int64, pointer)(address["work"])
        self._execute = ctypes.CFUNCTYPE(pointer, pointer, pointer, ctypes.c_char_p, pointer)(address["execute"])
        self._listener = Listener(address, report)
        self._helpers = target.units - 1
        self._scratch, self._scratch_owner = reserve(SCRATCH_BYTES, is_sparse=True)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # A child has none of its parent's threads.
        atexit.register(self._wait_until_asleep)

    def _reset(self) -> None:
        self._pool, self._pool_owner = reserve(8 * (_SHARES + 16 * (self._helpers + 1)))
        self._pool_owner.fill(0)
        self._calls = self._asleep = self._started = 0
        self._wake = threading.Condition()

    def execute(self, commands: int | None, table: bytes, parallel: bool) -> None:
        """Runs the commands at an address. Only one thread may be in here."""
        while commands:
            if commands == _STOPPED:  # As a rule Python has raised its own by now.
                raise KeyboardInterrupt
            if time.monotonic() > self._listener.due:
                self._listener.renew()
            if parallel:
                self._calls += 1
                if self._asleep or self._started < self._helpers:
                    self._rouse()
            commands = self._execute(self._pool, commands, table, self._scratch)

    def _rouse(self) -> None:
        while self._started < self._helpers:
            self._started += 1
            name = f"pentad worker {self._started}"
            try:
                threading.Thread(target=self._serve, args=(self._started,), name=name, daemon=True).start()
            except RuntimeError:  # The system has no more, or Python is exiting. The others take its tasks.
                self._started -= 1
                break
        with self._wake:
            self._wake.notify_all()

    def _serve(self, number: int) -> None:
        scratch, _owner = reserve(SCRATCH_BYTES, is_sparse=True)
        while True:
            seen = self._calls
            self._work(self._pool, number, scratch)
            with self._wake:
                self._asleep += 1
                self._wake.wait_for(lambda: self._calls != seen)
                self._asleep -= 1

    def _wait_until_asleep(self) -> None:
        """The interpreter must not free the native code under a thread that is still spinning in it."""
        deadline = time.monotonic() + 1
        while self._asleep < self._started and time.monotonic() < deadline:
            time.sleep(0.001)
