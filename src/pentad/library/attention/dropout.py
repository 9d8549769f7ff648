"""Which of attention's weights are dropped. Each kernel draws that again from a seed, so no mask is ever stored.

One draw of 64 bits serves four weights: those of two queries and two keys that lie 8 apart. A Tensor Core's lane
holds all four, whether its rows are queries or keys.
"""

from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import Number
from pentad.ir.types import DType
from pentad.lang.random import threefry
from pentad.runtime.view import Scalar, View

APART = 8
_BITS = 16  # For each weight.


def threshold(probability: float) -> int:
    """A weight whose bits are below it is dropped."""
    return round(probability * 2**_BITS)


def boost(probability: float) -> float:
    """What keeps the mean of the weights."""
    return 1 / (1 - probability) if probability < 1 else 0.0


def draw(seed: pl.Value, query: pl.Value, key: pl.Value) -> pl.Value:
    return threefry(seed, (query | APART).to(pl.uint64) << 32 | (key | APART).to(pl.uint64))


def share(bits: pl.Value, query: Number, key: Number) -> pl.Value:
    """A weight's own part of its draw."""
    place = (query & APART) // APART * 2 + (key & APART) // APART  # type: ignore[operator]
    return (bits >> place * _BITS).to(pl.int32) & (2**_BITS - 1)


def level(seed: pl.Value, query: pl.Value, key: pl.Value) -> pl.Value:
    return share(draw(seed, query, key), query, key)


class Dropout(NamedTuple):
    seeds: Any  # Of uint64, one for each matrix of weights: (*batch, 1, 1).
    threshold: Any
    boost: Any

    @staticmethod
    def of(seeds: View, probability: float, dtype: DType) -> "Dropout":
        return Dropout(seeds, Scalar(pl.int32, threshold(probability)), Scalar(dtype, boost(probability)))

    def seed(self, batch: Any) -> pl.Value:
        return self.seeds[*batch, 0, 0]

    def applied(self, weights: pl.Value, levels: pl.Value) -> pl.Value:
        return pl.where(levels >= self.threshold, weights * self.boost, 0)
