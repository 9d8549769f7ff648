"""Stages of shared memory that one operand passes through. Both sides count the tiles that have passed."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pentad import lang as pl
from pentad.ir.builder import Number
from pentad.lang import hopper
from pentad.library.attention.hopper.jobs import WARPS
from pentad.library.gemm.hopper.config import BOX, BOX_BYTES
from pentad.library.gemm.hopper.factors import Factor

Pieces = tuple[Factor, ...]  # An operand of 16 bits is its own only piece.


@dataclass(frozen=True)
class Channel:
    pieces: Pieces
    boxes: pl.Array  # Indexed by stage, piece, panel of 64 columns, box down the panel, and the box's two axes.
    full: hopper.Barriers
    empty: hopper.Barriers

    @staticmethod
    def allocate(pieces: Pieces, stages: int, rows: int, columns: int) -> "Channel":
        shape = (stages, len(pieces), columns // BOX, rows // BOX, BOX, BOX)
        boxes = hopper.swizzled_shared(shape, pieces[0].tensor.dtype)
        return Channel(pieces, boxes, hopper.Barriers.allocate(stages), hopper.Barriers.allocate(stages))

    def initialize(self) -> None:
        self.full.initialize(arrivals=1)
        self.empty.initialize(arrivals=WARPS)

    def place(self, count: Any) -> tuple[Any, Any]:
        """The stage, and the parity of the trips through all of them."""
        return count % self.boxes.shape[0], count // self.boxes.shape[0] % 2

    def wait_until_empty(self, count: Number) -> Any:
        stage, parity = self.place(count)
        self.empty.wait(stage, parity ^ 1)
        return stage

    def fill(self, count: Number, batch: Sequence[Number], row: Number) -> None:
        stage = self.wait_until_empty(count)
        places = list(itertools.product(*map(range, self.boxes.shape[1:4])))
        self.full.arrive(stage, expect=len(places) * BOX_BYTES)
        for p, panel, i in places:
            corner = self.pieces[p].corner(batch, row + i * BOX, panel * BOX)
            hopper.tma_load(self.pieces[p].tensor, corner, self.boxes[stage, p, panel, i], self.full.address(stage))

    def take(self, count: Number) -> pl.Array:
        self.full.wait(*(place := self.place(count)))
        return self.boxes[place[0]]

    @pl.function
    def release(self, count: Number) -> None:
        if pl.lane_id() == 0:
            self.empty.arrive(self.place(count)[0])
