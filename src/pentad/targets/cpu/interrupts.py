"""Lets Ctrl-C end a kernel.

Python runs a signal's handler only once a native call has returned. So a native handler, in `interrupts.ll`, stands in
front of Python's and sets a word of the report. Kernels look at that word in their loops, and leave.
"""

import ctypes
import signal
import threading
import time
from functools import cache

from pentad.ir import Instruction
from pentad.ir.printing import STOP
from pentad.ir.types import int64
from pentad.targets.llvm.writer import Reg, Writer

_get = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int, ctypes.c_size_t)(("PyOS_setsig", ctypes.pythonapi))
_SHORT_LOOP = 1024  # Steps.


def may_take_long(loop: Instruction) -> bool:
    bounds = [bound.constant for bound in loop.operands[:3]]
    if loop.op == "while" or None in bounds or any(inner.op in ("for", "while") for inner in loop.blocks[0].walk()):
        return True
    start, stop, step = bounds
    return abs(stop - start) > _SHORT_LOOP * abs(step)  # type: ignore[operator, arg-type]


def leave_if_asked(w: Writer, report: Reg) -> None:
    word = w.assign("i64", f"load volatile i64, {w.advance(report, int64, STOP)}")
    w.branch(w.binary("icmp sge", word, 0), tuple, w.leave, likely=True)


@cache
def _usual_handler() -> int:
    """Ours never replaces a later one, which might call ours in its turn."""
    return _get(signal.SIGINT)


class Listener:
    def __init__(self, addresses: dict[str, int], report: int) -> None:
        self._handler, self._stop = addresses["on_interrupt"], report + 8 * STOP
        self._words = (ctypes.c_size_t * 3).from_address(addresses["listener"])
        self.due = 0.0

    def renew(self) -> None:
        """Any `signal.signal` removes our handler, and notebooks call that for each cell.

        A kernel that has left cannot go on. So ours stays away while Ctrl-C does anything but raise.
        """
        if threading.current_thread() is threading.main_thread():
            self.due = time.monotonic() + 1e-3
            raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
            if raises and _get(signal.SIGINT) == _usual_handler() > signal.SIG_IGN:
                self._words[:] = [threading.get_ident(), self._stop, _usual_handler()]
                _set(signal.SIGINT, self._handler)
