"""The status word, through which a failed `check` in a kernel becomes an exception on the host."""

import zlib

from pentad import errors
from pentad.ir.program import Instruction, Kernel

_FAILURES: dict[int, tuple[str, str]] = {}


def failure_code(check: Instruction) -> int:
    """What a kernel stores when `check` fails. It depends on the message alone, so cached code agrees."""
    return zlib.crc32(check["message"].encode()) >> 1 | 1


def register_checks(kernel: Kernel) -> None:
    for instruction in kernel.body.walk():
        if instruction.op == "check":
            _FAILURES[failure_code(instruction)] = instruction["error"], instruction["message"]


def failure(code: int) -> Exception:
    name, message = _FAILURES[code]
    return getattr(errors, name)(message)
