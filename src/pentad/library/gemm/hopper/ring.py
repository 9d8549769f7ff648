"""The ring of stages in shared memory, through which the producer hands boxes to the consumers.

Each stage holds one step along k, and has two barriers. `full` ends a phase when its bytes have landed,
and `empty` when every warp that reads them is done. So each trip round the ring is one phase of each.

Two teams of consumers read the ring in turns, a tile's steps at a time, and pass a baton between them.
A barrier tells only odd phases from even ones, so a team that looked a trip ahead would take old boxes.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import Number
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import DType
from pentad.lang import hopper
from pentad.lang.scalars import unravel
from pentad.library.gemm.hopper.config import BOX, Config


class Place(NamedTuple):
    """How far round the ring a thread has come."""

    stage: Any = 0
    parity: Any = 0  # Of the number of trips.


@dataclass(frozen=True)
class Ring:
    config: Config
    a: pl.Array  # Indexed by stage, piece, box, and the box's two axes.
    b: pl.Array
    full: hopper.Barriers
    empty: hopper.Barriers
    baton: hopper.Barriers  # Each team's ends a phase when the other has started its last step of a tile.

    @staticmethod
    def allocate(config: Config, dtype: DType) -> "Ring":
        a = hopper.swizzled_shared((config.stages, config.pieces(0), config.rows // BOX, BOX, config.depth), dtype)
        b = hopper.swizzled_shared((config.stages, config.pieces(1), config.columns // BOX, BOX, config.depth), dtype)
        return Ring(config, a, b, *map(hopper.Barriers.allocate, (config.stages, config.stages, config.teams)))

    @pl.function
    def initialize(self) -> None:
        team_warps = self.config.consumer_warps // self.config.teams
        if pl.thread_idx.x == 0:
            self.full.initialize(arrivals=1)
            # A producer writes into every block of its cluster, so it waits for the consumers of all.
            self.empty.initialize(arrivals=team_warps * self.config.cluster)
            self.baton.initialize(arrivals=team_warps)
            hopper.fence_async()
        if self.config.cluster > 1:
            hopper.sync_cluster()
        else:
            pl.sync_threads()

    def after(self, place: Place) -> Place:
        wraps = place.stage == self.config.stages - 1
        return Place(pl.where(wraps, 0, place.stage + 1), pl.where(wraps, place.parity ^ 1, place.parity))

    def skip(self, place: Place, steps: pl.Value) -> Place:
        trips, stage = unravel(place.stage + steps, (None, self.config.stages))
        return Place(stage, (place.parity + trips) % 2)

    def wait_until_empty(self, place: Place) -> None:
        self.empty.wait(place.stage, place.parity ^ 1)  # For the trip before. On the first, it does not wait.

    def wait_until_full(self, place: Place) -> None:
        self.full.wait(place.stage, place.parity)

    @pl.function
    def release(self, place: Place) -> None:
        """Says that this warp has read the stage. Lane i tells the producer of the cluster's block i."""
        lane = pl.thread_idx.x % WARP
        if lane < self.config.cluster:
            if self.config.cluster > 1:
                self.empty.arrive_at(place.stage, rank=lane)
            else:
                self.empty.arrive(place.stage)

    def take_baton(self, team: Number, tiles_done: Number) -> None:
        """Team 0 starts with it."""
        if self.config.teams > 1:
            self.baton.wait(team, (tiles_done + team + 1) % 2)

    @pl.function
    def pass_baton(self, team: Number) -> None:
        if self.config.teams > 1 and hopper.elect():
            self.baton.arrive(1 - team)
