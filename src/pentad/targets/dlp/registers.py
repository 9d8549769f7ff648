"""A register holds a signed 64-bit integer. A narrower number is extended to that, and a float is its bits."""

import functools
from typing import Any

import numpy as np

from pentad.ir.types import DType, unsigned


def holder(dtype: DType) -> DType:
    """The integer type as which a register holds `dtype`."""
    return unsigned(dtype.itemsize) if dtype.is_float else dtype


def bits_of(number: float, dtype: DType) -> int:
    bits = dtype.encode(number) if dtype.is_float else int(number)
    return bits - (1 << 64) if bits >= 1 << 63 else bits


@functools.lru_cache(4096)
def number_in(register: int, dtype: DType) -> Any:
    if dtype.kind == "bool":
        return np.bool_(register)
    return np.frombuffer(register.to_bytes(8, "little", signed=True), dtype.numpy)[0]


def register_of(number: Any) -> int:
    return int.from_bytes(number.tobytes(), "little", signed=number.dtype.kind == "i" or number.itemsize == 8)


def argument_of(bits: int, dtype: DType | None) -> int:
    """The register for a scalar that a launch gives as its bits. A pointer has no dtype."""
    return register_of(np.uint64(bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)) if dtype else bits
