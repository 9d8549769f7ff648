"""Instructions of the thread level that Hopper adds: clusters, mbarriers, the copy engine and `wgmma`.

The copy engine (TMA) and the Tensor Cores work *asynchronously*: an instruction starts the work, and the
memory and registers that it uses are off limits until a wait says that it is done.

Both see shared memory *swizzled*. With a period of s bytes, the byte that would lie at address x lies at
x ^ ((x >> 3) & (s - 16)): the 16-byte pieces of a row change places, so that a column covers all banks.
"""

from collections.abc import Sequence

from pentad.errors import IRError
from pentad.ir.instructions.table import define, element_of, require, same
from pentad.ir.types import Pointer, TensorMap, Tile, Type, accumulator, bool_, float32, int8, int32, uint64

WARPGROUP = 128  # Threads: four warps, the first of which has a number that four divides.
WGMMA = ("wgmma", "wgmma_registers")  # The two forms of the product.
WGMMA_ROWS, WGMMA_DEPTH = 64, 16
WGMMA_SWIZZLE = 128  # Bytes.


def _barrier(pointer: Type) -> None:
    require(pointer == Pointer(uint64, "shared"), "an mbarrier, which is a uint64 in shared memory")


def _int32(*operands: Type) -> None:
    require(all(operand == Tile(int32) for operand in operands), "int32 scalars")


def _tensor_map(operand: Type) -> TensorMap:
    if not isinstance(operand, TensorMap):
        raise IRError("expected a tensor map")
    return operand


def _box(tensor: Type, pointer: Type, corner: Sequence[Type]) -> None:
    same(element_of(pointer, "shared"), Tile(tensor.dtype))
    require(len(corner) == len(_tensor_map(tensor).box), "one coordinate for each axis")
    _int32(*corner)


@define("cluster_rank", level="thread", feature="clusters")
def cluster_rank() -> Tile:
    """The block's place in its cluster."""
    return Tile(int32)


@define("sync_cluster", level="thread", effect="acts", feature="clusters")
def sync_cluster() -> None:
    """Waits for every thread of the cluster. It makes only the mbarriers that they initialised visible."""


@define("elect", level="thread", effect="acts", feature="tma")
def elect() -> Tile:
    """True in one lane of the warp, the same one each time. Every lane takes part."""
    return Tile(bool_)


@define("release_registers claim_registers", level="thread", effect="acts", feature="wgmma")
def reallocate_registers(*, count: int) -> None:
    """Lowers or raises each thread's registers to `count`. A claim waits until others have released enough.

    Every thread of the warpgroup takes part.
    """
    require(24 <= count <= 256 and count % 8 == 0, "a multiple of 8 from 24 to 256")


@define("mbarrier_init", level="thread", effect="acts", writes=(0,), feature="tma")
def mbarrier_init(barrier: Type, *, arrivals: int) -> None:
    """Starts phase 0. A phase gives way to the next once it has had `arrivals` and the bytes it expects."""
    _barrier(barrier)
    require(0 < arrivals < 1 << 20, "a positive number of arrivals")


@define("mbarrier_arrive", level="thread", effect="acts", writes=(0,), feature="tma")
def mbarrier_arrive(barrier: Type, *, expect: int) -> None:
    """Makes the current phase expect `expect` more bytes from the copy engine, and then arrives."""
    _barrier(barrier)
    require(0 <= expect < 1 << 20, "less than a mebibyte")


@define("mbarrier_arrive_at", level="thread", effect="acts", writes=(0,), feature="clusters")
def mbarrier_arrive_at(barrier: Type, rank: Type) -> None:
    """Arrives at the barrier that has the same address in block `rank`, which must still be running."""
    _barrier(barrier)
    _int32(rank)


@define("mbarrier_wait", level="thread", effect="acts", feature="tma")
def mbarrier_wait(barrier: Type, parity: Type) -> None:
    """Waits while the current phase's number has this parity. So on a new barrier, parity 1 does not wait.

    What follows comes after the copies that the last phase counted, and after what preceded its arrivals.
    """
    _barrier(barrier)
    _int32(parity)


@define("fence_async", level="thread", effect="acts", feature="tma")
def fence_async() -> None:
    """Lets the copy engine and the Tensor Cores see this thread's earlier stores to shared memory."""


@define("tma_prefetch_map", level="thread", effect="acts", feature="tma")
def tma_prefetch_map(tensor: Type) -> None:
    """A hint to bring the tensor map itself into the copy engine's cache."""
    _tensor_map(tensor)


@define("tma_load", level="thread", effect="acts", writes=(1, 2), feature="tma")
def tma_load(tensor: Type, destination: Type, barrier: Type, *corner: Type, multicast: int) -> None:
    """Starts to copy the box at `corner` to `destination`, row-major and swizzled as the map says.

    Elements outside the array are 0. When the box has landed, all its bytes count towards `barrier`. Unless
    `multicast` is 0, both happen in each block of the cluster whose bit it has set, at the same addresses.
    """
    _box(tensor, destination, corner)
    _barrier(barrier)
    require(0 <= multicast < 1 << 16, "a mask of 16 bits")


@define("tma_load_pixels", level="thread", effect="acts", writes=(1, 2), feature="tma")
def tma_load_pixels(tensor: Type, destination: Type, barrier: Type, *corner_then_offsets: Type) -> None:
    """`tma_load` of a box of pixels by channels, from an array of (images, *positions, channels).

    The pixels follow each other through the map's sweep, from row to row and from image to image. Each is read at its
    position plus the offsets, which are not negative.
    """
    same(element_of(destination, "shared"), Tile(tensor.dtype))
    axes = len(_tensor_map(tensor).sweep)
    require(axes and len(corner_then_offsets) == 2 * axes + 2, "a map with a sweep, a corner and offsets")
    _int32(*corner_then_offsets)
    _barrier(barrier)


@define("tma_store", level="thread", effect="acts", writes=(0,), feature="tma")
def tma_store(tensor: Type, source: Type, *corner: Type) -> None:
    """Starts to copy a box the other way. Elements outside the array are dropped."""
    _box(tensor, source, corner)


@define("tma_commit", level="thread", effect="acts", feature="tma")
def tma_commit() -> None:
    """Makes a group, perhaps an empty one, of the stores that this thread has started since the last."""


@define("tma_wait", level="thread", effect="acts", feature="tma")
def tma_wait(*, pending: int) -> None:
    """Waits until all this thread's groups but the latest `pending` have read their shared memory.

    Their writes to the array are certain only when the kernel has ended.
    """
    require(pending >= 0, "a number of groups")


@define("wgmma", level="thread", effect="acts", feature="wgmma")
def wgmma(a: Type, b: Type, *sums: Type, columns: int, k_major: tuple[bool, bool], panel: int) -> Sequence[Type]:
    """The warpgroup starts to compute sums + a @ b.T, for `a` of 64 × 16 and `b` of `columns` × 16.

    Those are the sizes for 16-bit floats. In bytes they are the same for int8 and for float32, which is TF32. These
    two must be `k_major`.

    Before swizzling, element (i, k) of a factor lies at 64 i + k if it is `k_major`, and otherwise at
    64 k + i % 64 + `panel` × (i // 64). Without `sums`, the product starts from zero.

    Lane l of warp w holds, as sum number s, row 16 w + l // 4 + 8 (s // 2 % 2) and column
    8 (s // 4) + 2 (l % 4) + s % 2. Until `wgmma_wait` has returned them, only `wgmma` may take the results.
    """
    dtype = same(element_of(a, "shared"), element_of(b, "shared")).dtype
    require(dtype.is_half or (dtype in (float32, int8) and all(k_major)), "16-bit floats, or rows of float32 or int8")
    require(0 < columns <= 256 and columns % 8 == 0, "a multiple of 8 columns, at most 256")
    require(len(k_major) == 2 and panel % 512 == 0, "two layouts, and panels of whole swizzle patterns")
    results = [Tile(accumulator(dtype))] * (WGMMA_ROWS * columns // WARPGROUP)
    require(not sums or list(sums) == results, f"no sums, or {len(results)} of {accumulator(dtype)}")
    return results


@define("wgmma_registers", level="thread", effect="acts", feature="wgmma")
def wgmma_registers(b: Type, *a_then_sums: Type, columns: int, k_major: bool, panel: int) -> Sequence[Type]:
    """`wgmma` with `a` in registers, eight elements a lane. They are dealt out as the sums of 16 columns are."""
    require(len(a_then_sums) >= 8, "eight elements of a")
    require(same(element_of(b, "shared"), *a_then_sums[:8]).dtype.is_half, "16-bit floats")
    return wgmma(b, b, *a_then_sums[8:], columns=columns, k_major=(True, k_major), panel=panel)


@define("wgmma_fence", level="thread", effect="acts", feature="wgmma")
def wgmma_fence(*a: Type) -> Sequence[Type]:
    """Must stand between any other use of a `wgmma`'s registers and the `wgmma`.

    It returns `a`, the elements for the `wgmma_registers` that follow, which so reach their registers before it.
    """
    require(len(a) % 8 == 0 and (not a or same(*a).dtype.is_half), "16-bit floats, eight for each product")
    return a


@define("wgmma_commit", level="thread", effect="acts", feature="wgmma")
def wgmma_commit() -> None:
    """Makes a group of the products that this warp has started since the last."""


@define("wgmma_wait", level="thread", effect="acts", feature="wgmma")
def wgmma_wait(*sums: Type, pending: int) -> Sequence[Type]:
    """Waits until all this warp's groups but the latest `pending` are done, and returns `sums`."""
    require(pending >= 0, "a number of groups")
    require(all(value in (Tile(float32), Tile(int32)) for value in sums), "sums of float32 or int32")
    return sums


@define("store_matrices", level="thread", effect="acts", writes=(0,), feature="wgmma")
def store_matrices(row: Type, *values: Type) -> None:
    """The warp stores four matrices of 8 × 8. Lane 8 q + r gives the address of row r of matrix q.

    Values 2 q and 2 q + 1 of lane l are columns 2 (l % 4) and the next of row l // 4 of matrix q.
    """
    require(len(values) == 8, "eight values")
    require(same(element_of(row, "shared"), *values).dtype.itemsize == 2, "elements of 16 bits")
