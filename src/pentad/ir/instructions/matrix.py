"""Instructions of the thread level for a warp's Tensor Cores, and the copies that feed them.

Every lane of the warp takes part in `mma` and `load_matrices`. Both deal a matrix's elements out to the lanes in
32-bit words. Below, a word holds e elements, g = lane // 4 and t = lane % 4.
"""

from collections.abc import Sequence

from pentad.ir.instructions.table import define, element_of, predicate, require, same
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import DType, Tile, Type, accumulator, bfloat16, float16, float32, int8

MMA_ROWS, MMA_COLUMNS = 16, 8
# The depths that each dtype has. The feature `mma` gives the first of float16, and `mma_ampere` the rest.
MMA_DEPTHS: dict[DType, tuple[int, ...]] = {float16: (8, 16), bfloat16: (8, 16), float32: (4, 8), int8: (16, 32)}


def mma_counts(depth: int) -> tuple[int, int, int]:
    """How many elements of a, b and the sums each lane holds."""
    return MMA_ROWS * depth // WARP, depth * MMA_COLUMNS // WARP, MMA_ROWS * MMA_COLUMNS // WARP


def mma_feature(dtype: DType, depth: int) -> str:
    return "mma" if (dtype, depth) == (float16, 8) else "mma_ampere"


def mma_depth(dtype: DType, features: frozenset[str]) -> int:
    """The greatest depth at which a target with these features multiplies `dtype` exactly, or 0 if it cannot."""
    depths = () if dtype is float32 else MMA_DEPTHS.get(dtype, ())
    return max((depth for depth in depths if mma_feature(dtype, depth) in features), default=0)


@define("mma", level="thread", effect="acts", feature="mma")
def mma(*elements: Type, depth: int) -> Sequence[Type]:
    """sums + a @ b, for `a` of 16 × `depth` and `b` of `depth` × 8. It takes a lane's elements of a, b and the sums.

        a      word w starts at row g + 8 (w % 2), column e t + 4 e (w // 2), and runs along the row
        b      word w starts at row e t + 4 e w, column g, and runs down the column
        sums   number s is row g + 8 (s // 2), column 2 t + s % 2

    Float32 factors are TF32: the last 13 bits of each are ignored.
    """
    require(elements and depth in MMA_DEPTHS.get(elements[0].dtype, ()), "a dtype and depth of the Tensor Cores")
    left, right, count = mma_counts(depth)
    sums = [Tile(accumulator(same(*elements[: left + right]).dtype))] * count
    require(list(elements[left + right :]) == sums, f"{left} and {right} factors, and {count} sums")
    return sums


@define("load_matrices", level="thread", effect="acts", feature="mma")
def load_matrices(row: Type, *, count: int, transposed: bool) -> Sequence[Type]:
    """The warp loads `count` matrices of 8 rows of 16 aligned bytes. Lane 8 q + r gives row r of matrix q.

    A lane gets word t of row g of each matrix or, if `transposed`, rows 2 t and 2 t + 1 of column g.
    """
    element = element_of(row, "shared")
    require(count in (1, 2, 4), "one, two or four matrices")
    require(element.dtype.itemsize in ((2,) if transposed else (1, 2, 4)), "elements that fit a word")
    return [element] * (count * 4 // element.dtype.itemsize)


@define("copy_async", level="thread", effect="acts", writes=(0,), feature="copy_async")
def copy_async(destination: Type, source: Type, mask: Type, *, count: int) -> None:
    """Starts to copy `count` neighbours, aligned as a whole, to shared memory; or zeros, if `mask` is false."""
    element = same(element_of(destination, "shared"), element_of(source, "global"))
    predicate(mask)
    require(count * element.dtype.itemsize in (4, 8, 16), "4, 8 or 16 bytes")


@define("copy_commit", level="thread", effect="acts", feature="copy_async")
def copy_commit() -> None:
    """Makes a group, perhaps an empty one, of the copies that this thread has started since the last."""


@define("copy_wait", level="thread", effect="acts", feature="copy_async")
def copy_wait(*, pending: int) -> None:
    """Waits for all this thread's groups but the latest `pending`. They then count as the thread's own stores."""
    require(pending >= 0, "a number of groups")
