"""Random numbers as a function of a seed and a counter, so that they are the same on every device."""

import math

from pentad.graph.elementwise import apply, astype, log, sqrt
from pentad.graph.node import Elementwise, Node, op
from pentad.graph.sources import Iota
from pentad.graph.views import broadcast_to
from pentad.ir.builder import Value
from pentad.ir.types import DType, Shape, bfloat16, float16, float32, float64, int32, int64, uint64
from pentad.lang.random import threefry

_FRACTION_BITS = {float16: 11, bfloat16: 8, float32: 24, float64: 53}


@op
class Threefry(Elementwise):
    def emit(self, key: Value, counter: Value) -> Value:
        return threefry(key, counter)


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
