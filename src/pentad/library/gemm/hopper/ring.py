"""The ring of stages in shared memory, through which the producer hands boxes to the consumers.

Each stage holds one step along k, and has two barriers. `full` ends a phase when its bytes have landed,
and `empty` when every warp that reads them is done. So each trip round the ring is one phase of each.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import DType
from pentad.lang import hopper
from pentad.library.gemm.hopper.config import BOX, Config


class Turn(NamedTuple):
    """How far a thread has come."""

    stage: Any = 0
    parity: Any = 0  # Of the number of trips.


@dataclass(frozen=True)
class Ring:
    config: Config
    a: pl.Array  # Indexed by stage, box, and the box's two axes.
    b: pl.Array
    full: hopper.Barriers
    empty: hopper.Barriers

    @staticmethod
    def allocate(config: Config, dtype: DType) -> "Ring":
        a = hopper.swizzled_shared((config.stages, config.rows // BOX, BOX, BOX), dtype)
        b = hopper.swizzled_shared((config.stages, config.columns // BOX, BOX, BOX), dtype)
        return Ring(config, a, b, *(hopper.Barriers.allocate(config.stages) for _ in range(2)))

    @pl.function
    def initialize(self) -> None:
        if pl.thread_idx.x == 0:
            self.full.initialize(arrivals=1)
            # A producer writes into every block of its cluster, so it waits for the consumers of all.
            self.empty.initialize(arrivals=self.config.consumer_warps * self.config.cluster)
            hopper.fence_async()
        if self.config.cluster > 1:
            hopper.sync_cluster()
        else:
            pl.sync_threads()

    def after(self, turn: Turn) -> Turn:
        wraps = turn.stage == self.config.stages - 1
        return Turn(pl.where(wraps, 0, turn.stage + 1), pl.where(wraps, turn.parity ^ 1, turn.parity))

    def wait_until_empty(self, turn: Turn) -> None:
        self.empty.wait(turn.stage, turn.parity ^ 1)  # For the trip before. On the first, it does not wait.

    def wait_until_full(self, turn: Turn) -> None:
        self.full.wait(turn.stage, turn.parity)

    @pl.function
    def release(self, turn: Turn) -> None:
        """Says that this warp has read the stage. Lane i tells the producer of the cluster's block i."""
        lane = pl.thread_idx.x % WARP
        if lane < self.config.cluster:
            if self.config.cluster > 1:
                self.empty.arrive_at(turn.stage, rank=lane)
            else:
                self.empty.arrive(turn.stage)
