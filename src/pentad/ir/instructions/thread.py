"""Instructions of the thread level, where a program is one thread of a block, and values are scalars.

A block's threads are numbered with x the fastest, and each 32 in that order are the lanes of a warp. Where an
instruction takes `members`, it has a bit for each lane that takes part. Each of those that exists and has not
finished must run the same instruction with the same members.
"""

from collections.abc import Sequence

from pentad.ir.instructions.table import define, element_of, integers, predicate, require, same
from pentad.ir.types import DType, Tile, Type, bool_, int32, uint32

WARP = 32
ALL_LANES = (1 << WARP) - 1
# The instructions at which threads wait for each other: those of a warp, and those of a warp or a block.
WARP_MEETINGS = ("sync_warp", "shuffle", "ballot")
MEETINGS = ("sync_threads", *WARP_MEETINGS)


def _lanes(members: Type) -> None:
    require(members == Tile(uint32), "a uint32 mask of lanes")


@define("thread_id", level="thread")
def thread_id(*, axis: int) -> Tile:
    """The thread's place in its block."""
    require(axis in (0, 1, 2), "axis 0, 1 or 2")
    return Tile(int32)


@define("sync_threads", level="thread", effect="acts")
def sync_threads() -> None:
    """Waits for every thread of the block, and orders their earlier accesses before their later ones."""


@define("sync_warp", level="thread", effect="acts")
def sync_warp(members: Type) -> None:
    """The same among the members."""
    _lanes(members)


@define("fence", level="thread", effect="acts")
def fence() -> None:
    """Makes atomics order other accesses.

    If one thread runs a fence and then an atomic, and another sees that atomic's value and then runs a fence,
    what came before the first fence comes before what follows the second.
    """


@define("shuffle", level="thread", effect="acts")
def shuffle(value: Type, lane: Type, members: Type, *, mode: str) -> Tile:
    """`value` as another member holds it: lane number `lane`, or this one's xor, minus or plus it.

    `lane` counts modulo 32. Where the other lane would lie outside the warp, a lane gets its own value, and
    where it is no member, any value. It orders no memory.
    """
    require(mode in ("index", "xor", "up", "down"), "mode index, xor, up or down")
    require(lane == Tile(int32), "an int32 lane")
    _lanes(members)
    return same(value)


@define("ballot", level="thread", effect="acts")
def ballot(condition: Type, members: Type) -> Tile:
    """A bit for each member whose condition holds."""
    predicate(condition)
    _lanes(members)
    return Tile(uint32)


@define("bounds", level="thread", effect="acts")
def bounds(pointer: Type, mask: Type, *indices_then_sizes: Type) -> Tile:
    """`mask`, for the access that follows, where each index is below its size. Elsewhere `mask` is a failure."""
    element_of(pointer)
    predicate(mask)
    integers(*indices_then_sizes)
    require(len(indices_then_sizes) % 2 == 0, "a size for each index")
    return Tile(bool_)


@define("inline_ptx", level="thread", effect="acts", feature="ptx")
def inline_ptx(*inputs: Type, text: str, outputs: tuple[DType, ...]) -> Sequence[Type]:
    """NVIDIA's assembly, in which %0, %1 ... are the outputs and then the inputs."""
    types = [*map(same, inputs), *map(Tile, outputs)]
    require(all(each.dtype is bool_ or each.dtype.itemsize > 1 for each in types), "no 8-bit numbers")
    return types[len(inputs) :]
