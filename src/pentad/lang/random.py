"""Random numbers as a function of a seed and a counter, so that they are the same on every device."""

import math

from pentad.errors import KernelError
from pentad.ir.builder import Number, Value, as_value, common_dtype
from pentad.ir.types import float32, int32, uint32, uint64
from pentad.lang.scalars import cos, log, sqrt

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def threefry(key: Value, counter: Value) -> Value:
    """Internal: Threefry-2x32 with 20 rounds (Salmon et al., 2011): 64 random bits for each key and counter.

    It only adds, rotates and xors 32-bit words, which every vector unit does at full rate.
    """
    keys = [key.to(uint32), (key >> 32).to(uint32)]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = counter.to(uint32) + keys[0], (counter >> 32).to(uint32) + keys[1]
    for i in range(1, 6):
        for places in _ROTATIONS[(i - 1) % 2]:
            a = a + b
            b = ((b << places) | (b >> (32 - places))) ^ a
        a, b = a + keys[i % 3], b + keys[(i + 1) % 3] + i
    return a.to(uint64) | (b.to(uint64) << 32)


def _bits(seed: Number, offset: Number) -> Value:
    if not (common_dtype(seed).is_integer and common_dtype(offset).is_integer):
        raise KernelError("Random numbers take an integer seed and integer offsets.")
    return threefry(as_value(seed, uint64), as_value(offset, uint64))


def _fraction(bits: Value) -> Value:
    return (bits >> 40).to(int32).to(float32) * 2.0**-24


def randint(seed: Number, offset: Number) -> Value:
    """A random uint32 for each offset. The same seed and offset give the same number on every device."""
    return (_bits(seed, offset) >> 32).to(uint32)


def rand(seed: Number, offset: Number) -> Value:
    """A float32 that is uniform in [0, 1) for each offset."""
    return _fraction(_bits(seed, offset))


def randn(seed: Number, offset: Number) -> Value:
    """A standard normal float32 for each offset, by Box and Muller's method."""
    bits = _bits(seed, offset)
    return sqrt(-2 * log(1 - _fraction(bits))) * cos(2 * math.pi * _fraction(bits << 32))
