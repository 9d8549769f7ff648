"""`print` as plain stores, so that every back end has it. The host turns the stores into text afterwards.

Each launch is given a *report*, an array of 64-bit words:

    0      the code of a failed `check`, or 0
    1      how many words of records have been claimed
    2      negative once Ctrl-C has asked the kernels of a CPU to stop
    3 ...  records: the code of a `print`, and then the bits of each element that it prints
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any

from pentad.ir.builder import Value, as_value, const, emit, emit_all
from pentad.ir.types import bool_, uint64, unsigned

REPORT_WORDS = 1 << 17
FAILURE, CLAIMED, STOP, FIRST_RECORD = range(4)


def code_of(*description: Any) -> int:
    """It depends on the description alone, so code from the cache agrees with this process."""
    return zlib.crc32(repr(description).encode()) >> 1 | 1


def print_code(values: Sequence[Value], attributes: dict[str, Any]) -> int:
    return code_of([str(value.type) for value in values], attributes)


def write_record(values: Sequence[Value], attributes: dict[str, Any]) -> None:
    """A record that would not fit is dropped whole."""
    report, length = emit("report"), 1 + sum(math.prod(value.shape) for value in values)
    counter = emit("advance", report, as_value(CLAIMED))
    start = emit("atomic", counter, as_value(True), const(length, uint64), combine="add")
    fits, position = start <= max(REPORT_WORDS - FIRST_RECORD - length, 0), FIRST_RECORD
    fits &= length <= REPORT_WORDS - FIRST_RECORD
    for value in (const(print_code(values, attributes), uint64), *values):
        bits = value if value.dtype is bool_ else value.to(unsigned(value.dtype.itemsize), bitcast=True)
        pointer, words, size = emit("advance", report, start + position), bits.to(uint64), math.prod(value.shape)
        if value.shape:
            geometry = as_value(0), fits * size, as_value(1)
            emit_all("store_tile", pointer, words.reshape([size]), *geometry, ragged=(True,))
        else:
            emit_all("store", pointer, fits, words)
        position += size
