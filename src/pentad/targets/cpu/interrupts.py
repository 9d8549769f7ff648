"""Lets Ctrl-C end a kernel.

Python runs a signal's handler only once a native call has returned. So a native handler, in `interrupts.ll`, stands in
front of Python's and sets a word of the report. Kernels look at that word in their loops, and leave.
"""

import ctypes
import math
import signal
import threading
import time
from functools import cache

from pentad.ir import Instruction, Value
from pentad.ir.printing import STOP
from pentad.ir.types import int32, int64
from pentad.targets.llvm.writer import Reg, Writer

_get = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int, ctypes.c_size_t)(("PyOS_setsig", ctypes.pythonapi))
_SHORT_LOOP = 1024  # Steps.


def _most(bound: Value) -> float:
    """The library's innermost loops end at the `min` of an extent and a block's size."""
    if bound.constant is not None:
        return bound.constant
    if (made := bound.producer) and made.op == "min":
        return min(map(_most, made.operands))
    if made and made.op == "cast" and (made.operands[0].dtype, bound.dtype) == (int32, int64):
        return _most(made.operands[0])
    return math.inf


def may_take_long(loop: Instruction) -> bool:
    if loop.op == "while" or any(inner.op in ("for", "while") for inner in loop.inside()):
        return True
    start, stop, step = (bound.constant for bound in loop.operands[:3])
    if start is None or step is None or (stop is None and step < 0):
        return True
    return abs(_most(loop.operands[1]) - start) > _SHORT_LOOP * abs(step)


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
