"""The tile scheduler: which tiles of the result a block computes, and in what order.

Hopper's grid is persistent: each multiprocessor's one block takes tile after tile, so that the loads for the
next tile run under the epilogue of the last. Tiles are numbered down the columns of one band after another:

    0  2  4  6      The tiles that are in work at one time then form a square, not a long row,
    1  3  5  7      and share the most rows of `a` and columns of `b` in the second-level cache.
    8 10 12 14
    9 11 13 15
"""

import math
from typing import Any, NamedTuple, Protocol

from pentad import lang as pl
from pentad.ir.builder import Number
from pentad.lang import hopper
from pentad.lang.scalars import unravel
from pentad.library.gemm.problem import Product

_BAND_ROWS = 2048  # Of the result: about the side of the square that one wave of the largest tiles covers.


class Config(Protocol):
    """A block's tile, the depth of its steps, and how many blocks, one below the other, form a cluster."""

    @property
    def rows(self) -> int: ...
    @property
    def columns(self) -> int: ...
    @property
    def depth(self) -> int: ...
    @property
    def cluster(self) -> int: ...


class Corner(NamedTuple):
    """The place of an element of the result."""

    batch: list[pl.Value]
    row: pl.Value
    column: Any


class Tiles(NamedTuple):
    """The result, cut into the tiles of whole clusters. In the kernel, the numbers are run-time values."""

    batch: tuple[Any, ...]
    down: Any
    across: Any
    steps: Any  # Along k, for each tile.

    @staticmethod
    def of(product: Product, config: Config) -> "Tiles":
        m, n, k = product.sizes
        down = pl.cdiv(m, config.rows * config.cluster)
        across = pl.cdiv(n, config.columns)
        return Tiles(product.batch, down, across, pl.cdiv(k, config.depth))

    @property
    def total(self) -> Any:
        return math.prod(self.batch) * self.down * self.across

    def share(self, config: Config) -> tuple[Any, Any, Any]:
        """The start, stop and step of the numbers of this cluster's tiles."""
        return pl.block_idx.x // config.cluster, self.total, pl.grid_dim.x // config.cluster

    def corner(self, number: Number, config: Config) -> Corner:
        """Where this block's part of a tile starts. That may be below the result's last row."""
        band_height = _BAND_ROWS // (config.rows * config.cluster)
        *batch, in_matrix = unravel(number, (*self.batch, self.down * self.across))
        band, in_band = unravel(in_matrix, (None, band_height * self.across))
        top = band * band_height
        across, down = unravel(in_band, (None, pl.minimum(band_height, self.down - top)))
        rank = hopper.cluster_rank() if config.cluster > 1 else 0
        return Corner(batch, ((top + down) * config.cluster + rank) * config.rows, across * config.columns)
