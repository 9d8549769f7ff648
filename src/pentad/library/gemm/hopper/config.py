"""The shape of a block's work, and the choice of one for a product, by a model of its cycles."""

from dataclasses import dataclass

from pentad.ir.instructions.hopper import WARPGROUP, WGMMA_ROWS
from pentad.ir.instructions.thread import WARP
from pentad.lang import cdiv
from pentad.library.gemm.problem import Product
from pentad.runtime.target import Target

# Factors move in square boxes. A row of 64 16-bit elements is one period of the widest swizzle.
BOX = 64
BOX_BYTES = 2 * BOX * BOX
# Results move in slabs: the 16 rows that a warp holds, by at most one period.
SLAB_ROWS = 16
SLAB_BYTES = SLAB_ROWS * 128

_TILES = ((128, 256), (128, 192), (128, 128), (128, 64), (64, 128), (64, 64))
_BARRIER_BYTES = 1024
_MOST_STAGES = 8
_FEWEST_STAGES = 3

# What one multiprocessor does in a cycle.
_MULTIPLY_ADDS = 2048
_SHARED_BYTES = 128
_CACHE_BYTES = 40
_RESULTS = 24
_CYCLES_BETWEEN_TILES = 400


@dataclass(frozen=True)
class Config:
    rows: int  # Of a block's tile of the result.
    columns: int
    cluster: int  # How many blocks, one below the other, share their loads of `b`.
    stages: int  # How many steps along k fit in shared memory.
    slabs: int  # How many slabs each warp has for each output.

    @property
    def consumers(self) -> int:
        """The number of warpgroups that multiply."""
        return self.rows // WGMMA_ROWS

    @property
    def consumer_warps(self) -> int:
        return self.consumers * WARPGROUP // WARP

    @property
    def threads(self) -> int:
        return (self.consumers + 1) * WARPGROUP

    @property
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) // BOX * BOX_BYTES


def candidates(target: Target, outputs: int) -> list[Config]:
    """Every configuration that fits in shared memory, the larger tiles first."""
    found = []
    for rows, columns in _TILES:
        slabs = max(1, 2 // outputs)
        room = target.near_bytes - _BARRIER_BYTES - outputs * slabs * rows // SLAB_ROWS * SLAB_BYTES
        stages = min(room // ((rows + columns) // BOX * BOX_BYTES), _MOST_STAGES)
        if stages >= _FEWEST_STAGES:
            clusters = (1, 2) if columns > BOX else (1,)
            found += [Config(rows, columns, cluster, stages, slabs) for cluster in clusters]
    return found


def choose(target: Target, product: Product) -> Config:
    options = candidates(target, len(product.epilogue.outputs))
    return min(options, key=lambda config: _cycles(target, product, config))


def _cycles(target: Target, product: Product, config: Config) -> float:
    """Large tiles move the fewest bytes for each product, but idle more of the chip in the last wave."""
    (m, n, k), rows, columns = product.sizes, config.rows, config.columns
    tiles = product.batches * cdiv(m, rows * config.cluster) * cdiv(n, columns)
    waves = cdiv(tiles, target.units // config.cluster)
    multiplying = rows * columns * BOX / _MULTIPLY_ADDS
    reading = config.consumers * (WGMMA_ROWS + columns) * BOX * 2 / _SHARED_BYTES  # Each reads all of `b`.
    loading = (rows + columns / config.cluster) * BOX * 2 / _CACHE_BYTES
    step = max(multiplying, reading, loading)
    return waves * (cdiv(k, BOX) * step + rows * columns / _RESULTS + _CYCLES_BETWEEN_TILES)
