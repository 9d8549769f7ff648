"""The operands of attention, and what happens to a tile of q kᵀ before its exponential."""

import math
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import Number, emit
from pentad.ir.types import DType, Shape
from pentad.library.attention.dropout import Dropout, level
from pentad.library.operands import positions, read_tile


class Operands(NamedTuple):
    """Views with the same batch axes, or in a kernel arrays. The mask is (*batch, queries, keys), or None."""

    q: Any
    k: Any
    v: Any
    mask: Any
    scale: Any
    causal: bool
    dropout: Dropout | None = None
    guard: Any = None  # For a kernel that only stands by for another.

    @property
    def batch(self) -> Any:
        return self.q.shape[:-2]

    @property
    def queries(self) -> Any:
        return self.q.shape[-2]

    @property
    def keys(self) -> Any:
        return self.k.shape[-2]

    def is_idle(self) -> Any:
        return self.guard is not None and ~self.guard.passes()

    def scores(
        self, products: pl.Value, batch: Any, i: Number, j: Number, at_edge: bool, by_keys: bool = False
    ) -> pl.Value:
        """For the queries from `i` and the keys from `j`, with -inf where a key is not seen.

        Only tiles `at_edge` can reach past the last key or the diagonal. `by_keys` says that a row is a key.
        """
        shape, scores = products.shape, products * self.scale
        if self.mask is not None:
            tile = _mask_tile(self.mask, batch, i, j, shape, by_keys)
            scores = pl.where(tile, scores, -math.inf) if tile.dtype is pl.bool else scores + tile.to(scores.dtype)
        if at_edge:
            query, key = _places(shape, i, j, by_keys)
            last_seen = pl.minimum(query, self.keys - 1) if self.causal else self.keys - 1
            scores = pl.where(key <= last_seen, scores, -math.inf)
        return scores

    def dropped(self, tile: pl.Value, batch: Any, i: Number, j: Number, by_keys: bool = False) -> pl.Value:
        """A tile of weights, or of their gradients, after dropout."""
        if self.dropout is None:
            return tile
        return self.dropout.applied(tile, level(self.dropout.seed(batch), *_places(tile.shape, i, j, by_keys)))

    def keys_seen(self, i: Number, rows: int, step: int) -> tuple[Any, Any]:
        """The ends of the tiles of keys that all the queries from `i` see, and of those that any of them sees."""
        by_all, by_any = (pl.minimum(self.keys, i + n) if self.causal else self.keys for n in (1, rows))
        return by_all // step * step, by_any

    def weights(self, scores: pl.Value, largest: pl.Value, log: pl.Value) -> pl.Value:
        """The softmax again, from each query's largest score and the logarithm of its sum of exp(score - largest)."""
        is_blind = largest == -math.inf
        largest, log = pl.where(is_blind, 0, largest), pl.where(is_blind, 0, log)
        # A mask of -1e9 would swallow the logarithm in their sum.
        if self.q.dtype.is_half and (self.mask is None or self.mask.dtype is pl.bool):
            return weight(scores - (largest + log), self.q.dtype)
        return weight(scores - largest - log, self.q.dtype)


def _places(shape: Shape, i: Number, j: Number, by_keys: bool) -> tuple[pl.Value, pl.Value]:
    """The query and the key of each score in a tile."""
    return positions(shape, int(by_keys), i), positions(shape, int(not by_keys), j)


def _mask_tile(mask: pl.Array, batch: Any, i: Number, j: Number, shape: Shape, by_keys: bool) -> pl.Value:
    return read_tile(mask.mT, (*batch, j, i), shape, True) if by_keys else read_tile(mask, (*batch, i, j), shape, True)


def weight(excess: pl.Value, dtype: DType) -> pl.Value:
    """exp(excess). If it is about to be rounded to 16 bits, a GPU's own instruction is exact enough."""
    return emit("rough_exp2", excess * math.log2(math.e)) if dtype.is_half else pl.exp(excess)
