"""The host's side of the report, through which kernels print and fail. `ir.printing` has its layout."""

import ctypes
import functools
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from pentad import errors
from pentad.ir.printing import CLAIMED, FAILURE, FIRST_RECORD, REPORT_WORDS, code_of, print_code
from pentad.ir.program import Instruction, Kernel
from pentad.ir.types import DType, Shape

REPORT_BYTES = 8 * REPORT_WORDS
muted: ContextVar[bool] = ContextVar("muted", default=False)  # Drops what kernels print, as in a tuning run.


class _Line(NamedTuple):
    pieces: tuple[str, ...]
    formats: tuple[str, ...]
    types: list[tuple[DType, Shape]]
    explains_failure: bool


_FAILURES: dict[int, tuple[str, str]] = {}
_LINES: dict[int, _Line] = {}


def failure_code(check: Instruction) -> int:
    """What a kernel stores when `check` fails."""
    return code_of(check["error"], check["message"])


def stray_index(kernel: Kernel, bounds: Instruction) -> str:
    """The message of the `check` that a back end makes of `bounds`."""
    array = kernel.describe(bounds.operands[0])
    return f"An index is outside {array}. The emulator can name the thread.\n  {bounds.location}"


def register_failure(message: str) -> int:
    """The code for a `KernelError` that a back end finds itself."""
    code = code_of("KernelError", message)
    _FAILURES[code] = "KernelError", message
    return code


def register(kernel: Kernel) -> list[int]:
    """Remembers what the kernel's codes mean, and returns those of its failures."""
    codes = []
    for instruction in kernel.body.walk():
        if instruction.op in ("check", "bounds"):
            message = instruction["message"] if instruction.op == "check" else stray_index(kernel, instruction)
            error = instruction.attributes.get("error", "KernelError")
            codes.append(code_of(error, message))
            _FAILURES[codes[-1]] = error, message
        elif instruction.op == "print":
            types = [(value.dtype, value.shape) for value in instruction.operands]
            line = _Line(instruction["pieces"], instruction["formats"], types, instruction["explains_failure"])
            _LINES[print_code(instruction.operands, instruction.attributes)] = line
    return codes


def _text(words: np.ndarray[Any, Any], dtype: DType, shape: Shape, specification: str) -> str:
    elements = words.astype(f"u{dtype.itemsize}").view(dtype.numpy).reshape(shape)
    elements = elements.astype(np.float32) if dtype.is_half else elements

    def one(element: Any) -> str:
        return format(element.item(), specification) if specification else str(element)

    return np.array2string(elements, formatter={"all": one}, threshold=sys.maxsize) if shape else one(elements[()])


class Report:
    """The words at a host address. Only look at them while no kernel is running."""

    def __init__(self, address: int) -> None:
        self.address = address
        self._header = (ctypes.c_uint64 * FIRST_RECORD).from_address(address)
        self._words = np.ctypeslib.as_array((ctypes.c_uint64 * REPORT_WORDS).from_address(address))
        self._words[:] = 0
        # This alone may be asked while kernels run. Every launch on PyTorch's tensors does, so it is no Python.
        self.has_failure = functools.partial(self._header.__getitem__, FAILURE)

    def fail(self, code: int) -> None:
        """For a back end that runs kernels in Python."""
        self._header[FAILURE] = code

    def clear(self) -> None:
        """Forgets what kernels have reported, so that later work is not blamed for it."""
        self._words[: FIRST_RECORD + self._header[CLAIMED]] = 0

    def deliver(self) -> None:
        """Prints what kernels have printed since the last time, and raises what they reported."""
        code, claimed = self._header[FAILURE], self._header[CLAIMED]
        if not (code or claimed):
            return
        lines = list(self._lines(claimed))
        self.clear()
        if not muted.get():
            print("".join(text for text, explains in lines if not explains), end="", flush=True)
        if claimed > REPORT_WORDS - FIRST_RECORD and not (code or muted.get()):
            print(f"Kernels printed over {REPORT_WORDS:,} numbers at once. The rest is lost.", file=sys.stderr)
        if code:
            name, message = _FAILURES.get(code, ("KernelError", "A kernel wrote outside its arrays."))
            raise getattr(errors, name)(next((text for text, explains in lines if explains), message))

    @contextmanager
    def delivering(self) -> Iterator[None]:
        """Surrounds a launch of a back end that runs kernels in Python."""
        try:
            yield
        except errors.KernelError:
            self.deliver()  # What was printed comes out, and a failed assertion is the better message.
            raise
        except BaseException:
            self.clear()
            raise
        self.deliver()

    def _lines(self, claimed: int) -> Iterator[tuple[str, bool]]:
        position, end = FIRST_RECORD, min(FIRST_RECORD + claimed, REPORT_WORDS)
        while position < end and (line := _LINES.get(int(self._words[position]))):
            text, position = line.pieces[0], position + 1
            for (dtype, shape), specification, piece in zip(line.types, line.formats, line.pieces[1:], strict=True):
                start, position = position, position + math.prod(shape)
                text += _text(self._words[start:position], dtype, shape, specification) + piece
            yield text, line.explains_failure
