"""Random numbers as a function of a seed and a counter, so that they are the same on every device."""

import math

from pentad.graph.elementwise import apply, astype, log, sqrt
from pentad.graph.node import Elementwise, Node, op
from pentad.graph.sources import Iota
from pentad.graph.views import broadcast_to
from pentad.ir.builder import Value
from pentad.ir.types import DType, Shape, bfloat16, float16, float32, float64, int32, int64, uint32, uint64

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_FRACTION_BITS = {float16: 11, bfloat16: 8, float32: 24, float64: 53}


@op
class Threefry(Elementwise):
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011): 64 random bits for each key and counter.

    It only adds, rotates and xors 32-bit words, which every vector unit does at full rate.
    """

    def emit(self, key: Value, counter: Value) -> Value:
        keys = [key.to(uint32), (key >> 32).to(uint32)]
        keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
        a, b = counter.to(uint32) + keys[0], (counter >> 32).to(uint32) + keys[1]
        for i in range(1, 6):
            for places in _ROTATIONS[(i - 1) % 2]:
                a = a + b
                b = ((b << places) | (b >> (32 - places))) ^ a
            a, b = a + keys[i % 3], b + keys[(i + 1) % 3] + i
        return a.to(uint64) | (b.to(uint64) << 32)


def _bits(seed: Node, counter: Node, shape: Shape) -> Node:
    return Threefry()(broadcast_to(seed, shape), counter + Iota(shape, uint64)())


def _fraction(bits: Node, dtype: DType) -> Node:
    """The top bits as a number in [0, 1) that `dtype` holds exactly."""
    count = _FRACTION_BITS[dtype]
    whole = astype(bits >> (64 - count), int32 if count < 32 else int64)
    return astype(whole, float64 if dtype is float64 else float32) * 2.0**-count


def uniform(seed: Node, counter: Node, shape: Shape, dtype: DType) -> Node:
    return astype(_fraction(_bits(seed, counter, shape), dtype), dtype)


def normal(seed: Node, counter: Node, shape: Shape, dtype: DType) -> Node:
    """By Box and Muller, from the two halves of the bits; for float64, from two draws."""
    bits, wide = _bits(seed, counter, shape), float64 if dtype is float64 else float32
    other = _bits(~seed, counter, shape) if dtype is float64 else bits << 32
    radius = sqrt(-2 * log(1 - _fraction(bits, wide)))
    return astype(radius * apply("cos", 2 * math.pi * _fraction(other, wide)), dtype)
