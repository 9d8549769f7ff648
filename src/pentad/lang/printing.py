"""`print` and `assert` in a kernel.

Python builds the text as usual, f-strings included. A run-time value leaves a mark in it, such as
`<run-time int32 #2>`, and the marks become the operands of a `print` instruction.
"""

import re
from typing import Any

from pentad.errors import KernelError
from pentad.ir.builder import Value, cursor, emit, emit_all
from pentad.ir.control import branch
from pentad.lang.context import context
from pentad.lang.flow import truth
from pentad.lang.scalars import check

_MARK = re.compile(r"(<run-time \S+) #(\d+)>")


def without_marks(text: str) -> str:
    return _MARK.sub(r"\1>", text)


def _emit_print(text: str, explains_failure: bool) -> None:
    parts = _MARK.split(text)
    shown = [cursor.shown[int(number)] for number in parts[2::3]]
    for value, specification in shown:
        try:
            format(value.dtype.convert(0), specification)
        except ValueError:
            raise KernelError(f"{specification!r} is not a format for {value.dtype}.") from None
    values = [value for value, _ in shown]
    formats = tuple(specification for _, specification in shown)
    emit_all("print", *values, pieces=tuple(parts[::3]), formats=formats, explains_failure=explains_failure)


def print_(*arguments: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    """Stands in for Python's `print`."""
    _emit_print(sep.join(map(str, arguments)) + end, False)


def _place(op: str) -> str:
    return f"({', '.join(str(emit(op, axis=axis)) for axis in range(3))})"


def assert_at_run_time(condition: Value, message: str | None) -> None:
    """A failure names the program or thread, and the values in the message."""
    ending = "." if message is None else f": {message}"
    if not condition.shape:

        def explain() -> tuple[()]:
            if context().level == "tile":
                who = f"program {_place('program_id')}"
            else:
                who = f"block {_place('program_id')}, thread {_place('thread_id')}"
            _emit_print(f"An assertion failed in {who}{ending}\n  {without_marks(str(cursor.location))}", True)
            return ()

        branch(~truth(condition), explain)
    check(condition, without_marks(f"An assertion failed{ending}"))
