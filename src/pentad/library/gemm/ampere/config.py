"""The shape of a block's work, and the choice of one for a product."""

from dataclasses import dataclass

from pentad.ir.instructions.thread import WARP
from pentad.lang import cdiv
from pentad.library.gemm.problem import Product
from pentad.library.gemm.tiling import Tiling
from pentad.runtime.target import Target

RUN = 8  # The 16-bit elements of one copy. Lines in shared memory are padded by as many, to spread them over the banks.
SLICE = 16  # Along k, of the fragments that a warp holds at once.
_TILINGS = (Tiling(128, 128, 32), Tiling(64, 128, 32), Tiling(64, 64, 32))
_USUAL_STAGES = 4
_MOST_SUMS = 128 * 256  # Eight warps of 64 × 64, which take all of a multiprocessor's registers.
_MOST_WARPS = 16  # With more, a thread has under 128 registers.


@dataclass(frozen=True)
class Config:
    rows: int  # Of a block's tile of the result.
    columns: int
    depth: int
    stages: int
    warps: tuple[int, int]  # Down and across the tile.
    cluster = 1

    @property
    def part(self) -> tuple[int, int]:
        """The rows and columns of one warp."""
        return self.rows // self.warps[0], self.columns // self.warps[1]

    @property
    def threads(self) -> int:
        return self.warps[0] * self.warps[1] * WARP


def choose(target: Target, product: Product) -> Tiling:
    """The largest tile that gives every multiprocessor one, since large tiles load the least for each product."""
    m, n, _ = product.sizes
    for tiling in _TILINGS:
        count = product.batches * cdiv(m, tiling.rows) * cdiv(n, tiling.columns)
        if count >= target.units and 2 * m > tiling.rows and 2 * n > tiling.columns:
            break
    return tiling


def configure(target: Target, tiling: Tiling) -> Config:
    rows, columns, depth = tiling.rows, tiling.columns, tiling.depth
    if rows % 32 or columns % 32 or depth % SLICE:
        raise tiling.misfit(target, f"rows and columns must be multiples of 32, and the depth one of {SLICE}")
    # A warp's part is at most 64 × 64, and the four Tensor Cores of a multiprocessor each need a warp.
    down, across = (
        next(n for n in range(2, side) if side % (16 * n) == 0 and side <= 64 * n) for side in (rows, columns)
    )
    if rows * columns > _MOST_SUMS or down * across > _MOST_WARPS:
        raise tiling.misfit(target, "its sums do not fit in a multiprocessor's registers. Use a smaller tile")
    stage_bytes = 2 * sum(side * depth + RUN * max(side, depth) for side in (rows, columns))
    # Where copies are not asynchronous, a third stage gains nothing.
    stages = tiling.fit_stages(target, stage_bytes, 0, 1, _USUAL_STAGES if target.has("copy_async") else 2)
    return Config(rows, columns, depth, stages, (down, across))
