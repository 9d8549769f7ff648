"""The shape of a block's work, and the choice of one for a product, by a model of its cycles."""

from dataclasses import dataclass, replace

from pentad.ir.instructions.hopper import WARPGROUP, WGMMA_ROWS
from pentad.ir.instructions.thread import WARP
from pentad.lang import cdiv
from pentad.library.gemm.problem import Product
from pentad.library.gemm.tiling import Tiling
from pentad.runtime.target import Target

# Factors move in boxes of 64 rows. A row, such as 64 elements of 16 bits, is one period of the widest swizzle.
BOX = 64
BOX_BYTES = 2 * BOX * BOX
# Results move in slabs: the 16 rows that a warp holds, by at most one period.
SLAB_ROWS = 16
SLAB_BYTES = SLAB_ROWS * 128
GROUP_WARPS = WARPGROUP // WARP

# Rows, columns, blocks of a cluster, and teams.
_SHAPES = (
    (128, 256, 2, 1),
    (128, 256, 1, 1),
    (128, 192, 2, 1),
    (128, 192, 1, 1),
    (128, 128, 2, 2),
    (128, 128, 1, 2),
    (128, 128, 2, 1),
    (128, 128, 1, 1),
    (64, 192, 1, 1),
    (64, 128, 1, 1),
    (128, 64, 1, 1),
    (64, 64, 1, 1),
)
_BARRIER_BYTES = 1024
_MOST_STAGES = 8
_FEWEST_STAGES = 3
_MOST_PROMOTED_COLUMNS = 128

# What one multiprocessor does in a cycle. The first is the hardware's; the rest were fitted on an H100.
_MULTIPLY_ADDS = 2048
_LOADED_BYTES = 64
_EPILOGUE_BYTES = 64
# Even loads that are hidden draw power, which lowers the clock: so many bytes cost a cycle.
_HIDDEN_BYTES = 300
_CYCLES_TO_START_CLUSTER = 500


@dataclass(frozen=True)
class Config:
    rows: int  # Of a block's tile of the result.
    columns: int
    cluster: int  # How many blocks, one below the other, share their loads of `b`.
    teams: int  # With 1, the consumers share each tile. With 2, each takes every other tile alone.
    stages: int  # How many steps along k fit in shared memory.
    slabs: int  # How many slabs each warp has for each output.
    depth: int = BOX  # The elements in a box's row.
    terms: tuple[tuple[int, int], ...] = ((0, 0),)  # Which pieces of `a` and `b` are multiplied.

    def pieces(self, side: int) -> int:
        return 1 + max(term[side] for term in self.terms)

    @property
    def promotes(self) -> bool:
        """Whether each step's sums are added up outside the Tensor Cores, which takes twice the registers."""
        return len(self.terms) > 2

    @property
    def consumers(self) -> int:
        """The number of warpgroups that multiply."""
        return self.rows // WGMMA_ROWS if self.teams == 1 else self.teams

    @property
    def strips(self) -> int:
        """How many strips of 64 rows a consumer has in a tile."""
        return self.rows // WGMMA_ROWS * self.teams // self.consumers

    @property
    def consumer_warps(self) -> int:
        return self.consumers * GROUP_WARPS

    @property
    def threads(self) -> int:
        return (self.consumers + 1) * WARPGROUP

    @property
    def stage_bytes(self) -> int:
        return (self.pieces(0) * self.rows + self.pieces(1) * self.columns) // BOX * BOX_BYTES


def candidates(target: Target, outputs: int, product: Product | None = None) -> list[Config]:
    """Every configuration that fits, the larger tiles first. Without a product, for one of 16-bit floats."""
    found = []
    for shape in _SHAPES:
        config = Config(*shape, stages=_MOST_STAGES, slabs=max(1, 2 // outputs))
        if product:
            config = replace(config, depth=2 * BOX // product.dtype.itemsize, terms=product.as_pieces.terms)
        stages = min((target.near_bytes - _beside_stages(config, outputs)) // config.stage_bytes, _MOST_STAGES)
        has_registers = not config.promotes or config.strips * config.columns <= _MOST_PROMOTED_COLUMNS
        if has_registers and stages >= _FEWEST_STAGES - config.promotes:  # Such a step is long, and frees its stage.
            found.append(replace(config, stages=stages))
    return found


def _beside_stages(config: Config, outputs: int) -> int:
    return _BARRIER_BYTES + outputs * config.slabs * config.consumer_warps * SLAB_BYTES


def _with_tiling(target: Target, tiling: Tiling, outputs: int) -> list[Config]:
    """The configurations that have a user's sizes. Clusters and teams are still ours to choose."""
    tile = tiling.rows, tiling.columns
    if tiling.rows not in (64, 128) or tiling.columns not in (64, 128, 192, 256) or tiling.depth != BOX:
        raise tiling.misfit(target, "its kernel takes 64 or 128 rows, 64, 128, 192 or 256 columns, and a depth of 64")
    found = []
    for shape in [shape for shape in _SHAPES if shape[:2] == tile] or [(*tile, 1, 1)]:
        config = Config(*shape, stages=_MOST_STAGES, slabs=max(1, 2 // outputs))
        # A consumer takes the next stage before it releases the last, so the ring needs two.
        stages = tiling.fit_stages(target, config.stage_bytes, _beside_stages(config, outputs), 2, _MOST_STAGES)
        found.append(replace(config, stages=stages))
    return found


def choose(target: Target, product: Product, tiling: Tiling | None = None) -> Config:
    outputs = len(product.epilogue.outputs)
    options = _with_tiling(target, tiling, outputs) if tiling else candidates(target, outputs, product)
    return min(options, key=lambda config: cycles(target, product, config))


def cycles(target: Target, product: Product, config: Config) -> float:
    """Large tiles move the fewest bytes for each product, but idle more of the chip in the last wave."""
    m, n, k = product.sizes
    rows = config.rows
    columns = config.columns
    tiles = product.batches * cdiv(m, rows * config.cluster) * cdiv(n, columns)
    waves = cdiv(tiles, target.units // config.cluster)
    loaded = (config.pieces(0) * rows + config.pieces(1) * columns / config.cluster) / BOX * BOX_BYTES
    step = (
        max(len(config.terms) * rows * columns * BOX / _MULTIPLY_ADDS, loaded / _LOADED_BYTES) + loaded / _HIDDEN_BYTES
    )
    multiplying = cdiv(k, config.depth) * step
    matrices = [view for view in product.epilogue.views if view.in_memory and all(view.strides[-2:])]
    moved = sum(view.dtype.itemsize for view in matrices)
    finishing = rows * columns * moved * config.teams / _EPILOGUE_BYTES
    # The Tensor Cores take every tile in turn, and a team takes its own from start to finish.
    total = max(waves * multiplying + finishing, cdiv(waves, config.teams) * (multiplying + finishing))
    return total + (config.cluster > 1) * _CYCLES_TO_START_CLUSTER
