"""Random numbers as a function of a seed and a counter, so that they are the same on every device."""

import math

from pentad.graph.elementwise import apply, astype, log, maximum, sqrt, where
from pentad.graph.node import Elementwise, Node, op
from pentad.graph.ordering import argsort
from pentad.graph.reductions import arg_extreme, max_, widened
from pentad.graph.sources import Iota, Number
from pentad.graph.views import broadcast_to
from pentad.ir.builder import Value
from pentad.ir.types import DType, Shape, bfloat16, float16, float32, float64, int32, int64, uint64
from pentad.lang.random import threefry

_SIGNIFICANT_BITS = {float16: 11, bfloat16: 8, float32: 24, float64: 53}


@op
class Threefry(Elementwise):
    def emit(self, key: Value, counter: Value) -> Value:
        return threefry(key, counter)


def bits(seed: Node, counter: Node, shape: Shape) -> Node:
    return Threefry()(broadcast_to(seed, shape), counter + Iota(shape, uint64)())


def branched(seed: Node, number: Node) -> Node:
    """One of many new seeds. No draw from the old one gives its bits away, since none counts so far."""
    return Threefry()(seed, ~number)


def _fraction(drawn: Node, dtype: DType) -> Node:
    """The top bits as a number in [0, 1) that `dtype` holds exactly."""
    count = _SIGNIFICANT_BITS[dtype]
    whole = astype(drawn >> (64 - count), int32 if count < 32 else int64)
    return astype(whole, float64 if dtype is float64 else float32) * 2.0**-count


def uniform(seed: Node, counter: Node, shape: Shape, dtype: DType) -> Node:
    return astype(_fraction(bits(seed, counter, shape), dtype), dtype)


def normal(seed: Node, counter: Node, shape: Shape, dtype: DType) -> Node:
    """By Box and Muller, from the two halves of the bits; for float64, from two draws."""
    drawn, wide = bits(seed, counter, shape), float64 if dtype is float64 else float32
    other = bits(~seed, counter, shape) if dtype is float64 else drawn << 32
    radius = sqrt(-2 * log(1 - _fraction(drawn, wide)))
    return astype(radius * apply("cos", 2 * math.pi * _fraction(other, wide)), dtype)


def truncated_normal(even: Node, low: Number, high: Number, mean: Number, scale: Number, a: Number, b: Number) -> Node:
    """Spreads `even` from `low` to `high`, and inverts erf there: by Winitzki's estimate, and then Newton's method."""
    y = even * high + (1 - even) * low
    size = apply("minimum", abs(y), 1 - 2.0**-52)
    logarithm = apply("log1p", -size * size)
    half = 2 / (math.pi * 0.147) + logarithm / 2
    x = sqrt(maximum(sqrt(half * half - logarithm / 0.147) - half, 0))
    for _ in range(3):
        x = x - (apply("erf", x) - size) * math.sqrt(math.pi) / 2 * apply("exp", x * x)
    return apply("minimum", maximum(where(y < 0, -x, x) * scale + mean, a), b)


def _high_word(a: Node, b: Node) -> Node:
    """The upper 64 bits of a product of two uint64."""
    (a1, a0), (b1, b0) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)


def integers(seed: Node, counter: Node, low: Number, count: Number, shape: Shape, dtype: DType) -> Node:
    """`low` plus the whole part of `count` times a fraction of 128 bits. One of 64 would be uneven for huge counts."""
    upper, lower, span = bits(seed, counter, shape), bits(~seed, counter, shape), astype(count, uint64)
    carries = upper * span + _high_word(lower, span) < upper * span
    return astype(_high_word(upper, span) + astype(carries, uint64), dtype) + low


def permutation(seed: Node, counter: Node, shape: Shape) -> Node:
    return argsort(bits(seed, counter, shape), "permutation", 0, False)


def categorical(seed: Node, counter: Node, logits: Node, shape: Shape) -> Node:
    """The largest logit after adding Gumbel noise is a draw from their softmax."""
    wide = widened(logits)
    noise = -log(-log(maximum(uniform(seed, counter, shape, wide.dtype), 2.0**-60)))  # A draw of 0 would give -inf.
    return arg_extreme(wide - max_(wide, -1, True) + noise, "max", -1, False)
