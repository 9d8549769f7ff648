"""A warpgroup's products, and its scores in between. A lane has two rows of each, as `gemm/sums.py` shows.

Score number s lies in the lane's row `row_of(s)`, and `column(s)` to the right of the lane's first.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import Number
from pentad.ir.instructions.hopper import WGMMA_DEPTH
from pentad.ir.types import DType
from pentad.lang import hopper
from pentad.lang.array import subarray
from pentad.library.attention.dropout import APART, Dropout, draw, share
from pentad.library.attention.hopper.jobs import Jobs
from pentad.library.gemm.hopper.config import BOX
from pentad.library.gemm.sums import pairs_in, read
from pentad.library.gemm.tiles import Corner
from pentad.library.precision import Terms

Values = Sequence[pl.Value]


def row_of(s: int) -> int:
    return s // 2 % 2


def column(s: int) -> int:
    return s // 4 * 8 + s % 2


def start_scores(own: pl.Array, strip: Number, others: pl.Array, terms: Terms) -> Values:
    """The inner products of 64 `own` rows with all the `others`. Both are stages of channels."""
    sums, (_, panels, down, *_) = list[pl.Value](), others.shape
    hopper.wgmma_fence()
    for (p, q), panel, k in itertools.product(terms, range(panels), range(0, BOX, WGMMA_DEPTH)):
        left = subarray(own[p, panel, strip], (0, k))
        right = subarray(others[q, panel, 0], (0, k))
        sums = list(hopper.wgmma(left, right, sums, down * BOX, (True, True), panel=0))
    hopper.wgmma_commit()
    return sums


def start_mixing(weights: Sequence[Values], rows: pl.Array, sums: Values, terms: Terms) -> Values:
    """Adds to `sums` the `rows` of a stage, times `narrowed` weights."""
    pieces = [[x for word in piece for x in _halves(word, rows.dtype)] for piece in weights]
    _, panels, down, *_ = rows.shape
    hopper.wgmma_fence()
    for (p, q), k in itertools.product(terms, range(0, down * BOX, WGMMA_DEPTH)):
        left = pieces[p][k // 2 : (k + WGMMA_DEPTH) // 2]
        right = rows[q, 0, k // BOX, k % BOX]
        sums = hopper.wgmma_registers(left, right, sums, panels * BOX, False, down * BOX * BOX)
    hopper.wgmma_commit()
    return sums


def narrowed(weights: Values, rows: pl.Array) -> list[Values]:
    """As many pieces as the stage `rows` has, two weights to a register.

    Packed any later, they would come between the products, and hold each one up.
    """
    dtype, pieces = rows.dtype, list[Values]()

    def pack(*pair: pl.Value) -> pl.Value:
        low, high = (x.to(dtype).to(pl.uint16, bitcast=True).to(pl.uint32) for x in pair)
        return low | high << 16

    text = f"cvt.rn.{'f16x2' if dtype is pl.float16 else 'bf16x2'}.f32 %0, %2, %1;"
    for _ in range(rows.shape[-5]):
        pieces.append([pl.inline_ptx(text, weights[i : i + 2], pl.uint32, pack) for i in range(0, len(weights), 2)])
        rounded = (x.to(pl.float32) for word in pieces[-1] for x in _halves(word, dtype))
        weights = [x - y for x, y in zip(weights, rounded, strict=True)]
    return pieces


def _halves(word: pl.Value, dtype: DType) -> Values:
    return [(word >> shift).to(pl.uint16).to(dtype, bitcast=True) for shift in (0, 16)]


class Masks(NamedTuple):
    """As `Operands` has them, but with a row for each of the block's own. A warp's scores start at a corner."""

    mask: Any
    dropout: Dropout | None

    @property
    def adds(self) -> bool:
        return self.mask is not None and self.mask.dtype is not pl.bool

    def applied(self, scores: Values, corner: Corner) -> Values:
        if self.mask is None:
            return scores
        both = zip(scores, read(self.mask, corner, pairs_in(0, 2 * len(scores))), strict=True)
        return [x + y.to(x.dtype) if self.adds else pl.where(y, x, -math.inf) for x, y in both]

    def dropping(self, count: int, corner: Corner, by_keys: bool = False) -> Callable[[Values], Values]:
        """Draws for a lane's `count` scores, and gives what applies dropout to weights or to their gradients."""
        if (dropout := self.dropout) is None:
            return lambda values: values
        lane, seed = pl.lane_id(), dropout.seed(corner.batch)
        top, left, order = corner.row + lane // 4, corner.column + lane % 4 * 2, -1 if by_keys else 1
        # Corners are multiples of 16, so the offsets alone say which scores share a draw, and which part each gets.
        drawn = functools.cache(lambda offset: draw(seed, *(top, left + offset)[::order]))
        levels = [share(drawn(column(s) & ~APART), *(8 * row_of(s), column(s))[::order]) for s in range(count)]
        return lambda values: list(map(dropout.applied, values, levels))


def of_keys_seen(scores: Values, jobs: Jobs, corner: Corner) -> Values:
    """With -inf for the others."""
    _, query, key = corner
    lane = pl.lane_id()
    last_key = jobs.others - 1
    last = [pl.minimum(query + lane // 4 + row, last_key) if jobs.causal else last_key for row in (0, 8)]
    room = [each - key - lane % 4 * 2 for each in last]
    return [pl.where(column(s) <= room[row_of(s)], x, -math.inf) for s, x in enumerate(scores)]


def of_later_queries(scores: Values, corner: Corner) -> Values:
    """The causal mask of transposed scores."""
    (_, key, query), lane = corner, pl.lane_id()
    first = [key + lane // 4 + row - query - lane % 4 * 2 for row in (0, 8)]
    return [pl.where(column(s) >= first[row_of(s)], x, -math.inf) for s, x in enumerate(scores)]
