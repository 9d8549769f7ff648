"""The sizes that a user of the product's template chooses, where the library would otherwise."""

from dataclasses import dataclass

from pentad.errors import KernelError
from pentad.runtime.target import Target


@dataclass(frozen=True)
class Tiling:
    rows: int  # Of a block's tile of the result.
    columns: int
    depth: int  # Of one step along k.
    stages: int | None = None  # How many steps shared memory holds at once. With None, the schedule decides.

    def misfit(self, target: Target, reason: str) -> KernelError:
        tile = (self.rows, self.columns, self.depth)
        stages = f" with {self.stages} stages" * (self.stages is not None)
        return KernelError(f"The tile {tile}{stages} does not suit {target.instruction_set}: {reason}.")

    def fit_stages(self, target: Target, stage_bytes: int, other_bytes: int, fewest: int, usual: int) -> int:
        """The stages that were asked for or, if none were, as near to `usual` as fits."""
        room = (target.near_bytes - other_bytes) // stage_bytes
        stages = self.stages or max(fewest, min(room, usual))
        if stages < fewest:
            raise self.misfit(target, f"its kernel needs at least {fewest} stages")
        if stages > room:
            advice = f"Use a smaller tile{f', or at most {room} stages' * (room >= fewest)}"
            needed = stages * stage_bytes + other_bytes
            raise self.misfit(
                target, f"it needs {needed:,} bytes of shared memory, and a block has {target.near_bytes:,}. {advice}"
            )
        return stages
