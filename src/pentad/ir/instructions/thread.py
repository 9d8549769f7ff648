"""Instructions of the thread level, where a program is one thread of a block, and values are scalars."""

from pentad.ir.instructions.table import define, require, same
from pentad.ir.types import Tile, Type, int32

WARP = 32


@define("thread_id", level="thread")
def thread_id(*, axis: int) -> Tile:
    """The thread's place in its block."""
    require(axis in (0, 1, 2), "axis 0, 1 or 2")
    return Tile(int32)


@define("sync_threads sync_warp", level="thread", effect="acts")
def synchronize() -> None:
    """Waits for every thread of the block or warp, and makes their earlier stores visible."""


@define("shuffle", level="thread", effect="acts")
def shuffle(value: Type, lane: Type, *, mode: str) -> Tile:
    """`value` as another lane of the warp holds it: lane number `lane`, or this one's xor, minus or plus it.

    Every lane takes part. Where the other lane would lie outside the warp, a lane gets its own value.
    """
    require(mode in ("index", "xor", "up", "down"), "mode index, xor, up or down")
    require(lane == Tile(int32), "an int32 lane")
    return same(value)
