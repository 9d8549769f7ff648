"""Instructions of the tile level for an accelerator, whose programs manage its scratchpads.

A core's `local` memory is its NRAM and its `weights` its WRAM. The cores of a cluster share `shared`. Copies and
products run in the background, and their own program sees them as if each had finished at once.
A window has four numbers an axis: its count of elements, and the stride, the start and the extent of `load_tile`.
"""

from pentad.ir.instructions.table import define, element_of, integers, predicate, require, same
from pentad.ir.types import DType, Pointer, Tile, Type, accumulator, int8, int32

_ACTS = {"level": "tile", "feature": "scratchpads", "effect": "acts"}


def _window(numbers: tuple[Type, ...]) -> None:
    require(numbers and len(numbers) % 4 == 0, "a count, a stride, a start and an extent for each axis")
    integers(*numbers)


@define("core_place", level="tile", feature="scratchpads")
def core_place(*, what: str) -> Tile:
    """The `core`'s number in its cluster, the `cluster`'s, or how many `cores` and `clusters` there are."""
    require(what in ("core", "cluster", "cores", "clusters"), "core, cluster, cores or clusters")
    return Tile(int32)


@define("reinterpret", level="tile", feature="scratchpads")
def reinterpret(pointer: Type, *, dtype: DType) -> Pointer:
    """The same address in a core's own memory, as one of other elements."""
    element_of(pointer, "local")
    return Pointer(dtype, "local")


@define("sync_cores", **_ACTS)
def sync_cores(barrier: Type, count: Type) -> None:
    """Waits until `count` cores are at the barrier with that number, and orders their accesses around it."""
    integers(barrier, count)


@define("copy_in", writes=(0,), **_ACTS)
def copy_in(buffer: Type, array: Type, fill: Type, multicast: Type, *window: Type) -> None:
    """Fills dense memory with a window. With `multicast`, every core of the cluster asks for the same one."""
    same(element_of(buffer), element_of(array), fill)
    predicate(multicast)
    _window(window)


@define("copy_out", writes=(0,), **_ACTS)
def copy_out(array: Type, buffer: Type, *window: Type) -> None:
    """Writes dense memory to the part of a window that lies inside the array."""
    same(element_of(array), element_of(buffer))
    _window(window)


@define("copy_to_cluster", writes=(0,), **_ACTS)
def copy_to_cluster(there: Type, here: Type, count: Type, cluster: Type) -> None:
    """Copies from this cluster's shared memory into another's."""
    same(element_of(there, "shared"), element_of(here, "shared"))
    integers(count, cluster)


@define("multiply", writes=(0,), **_ACTS)
def multiply(sums: Type, a: Type, b: Type, adds: Type, n: Type, *window: Type, row_axes: int, int4: bool) -> None:
    """sums = a @ b, or += if it `adds`. Those of the window's axes that are not rows of `a` make up its depth.

    `b` and the sums are dense, with `n` columns. With `int4`, a byte holds two neighbours along the depth.
    """
    dtype = same(element_of(a, "local"), element_of(b, "weights"), kinds="int uint float").dtype
    require(element_of(sums, "local").dtype is accumulator(dtype), "sums of the accumulator's type")
    require(0 <= row_axes <= len(window) // 4 and (dtype is int8 or not int4), "rows among the axes, and int4 in int8")
    predicate(adds)
    integers(n)
    _window(window)
