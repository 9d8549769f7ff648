"""Inline PTX, with a fallback in the language for the devices that cannot run it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import KernelError
from pentad.ir.builder import Number, as_value, emit_all
from pentad.ir.types import DType, as_dtype, bool_
from pentad.lang.context import context


def inline_ptx(
    text: str, inputs: Sequence[Number], outputs: DType | Sequence[DType], fallback: Callable[..., Any] | None = None
) -> Any:
    """Runs PTX, in which %0, %1 ... are the outputs and then the inputs, as in CUDA C's `asm`.

    `outputs` is a dtype, or a tuple of them, and the result is a value or a tuple to match. Registers follow the
    dtypes, and a bool is a predicate. Other devices, the emulator too, call `fallback(*inputs)` in its place.
    """
    features = context("pl.inline_ptx", "thread").features
    several = isinstance(outputs, tuple | list)
    dtypes = tuple(map(as_dtype, outputs if isinstance(outputs, tuple | list) else [outputs]))
    values = [as_value(x) for x in inputs]
    if any(dtype.itemsize == 1 and dtype is not bool_ for dtype in (*dtypes, *(x.dtype for x in values))):
        raise KernelError("PTX has no 8-bit registers. Convert to 16 or 32 bits.")
    if (last := max(map(int, re.findall(r"%(\d+)", text)), default=-1)) >= len(dtypes) + len(values):
        raise KernelError(f"This PTX names %{last}, but it has {len(dtypes)} outputs and {len(values)} inputs.")
    if "ptx" in features:
        results = emit_all("inline_ptx", *values, text=text, outputs=dtypes)
    elif fallback is None:
        raise KernelError("pl.inline_ptx needs the feature ptx, which only cuda has. Give it a fallback.")
    else:
        given = fallback(*values)
        given = given if isinstance(given, tuple | list) else [] if given is None else [given]
        if len(given) != len(dtypes):
            raise KernelError(f"The fallback returns {len(given)} values, but the PTX has {len(dtypes)} outputs.")
        results = tuple(map(as_value, given, dtypes))
    return results if several else results[0]
