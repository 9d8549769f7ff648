"""What the 32 lanes of a warp do together: shuffles and votes, with CUDA's names and order of arguments.

`mask` has a bit for each lane that takes part, and all of those must reach the same call.
"""

from pentad.errors import KernelError
from pentad.ir.builder import Number, Value, as_value, common_dtype, emit, emit_all, where
from pentad.ir.instructions.thread import ALL_LANES, WARP
from pentad.ir.types import bool_, int32, uint32, unsigned
from pentad.lang.context import context

warp_size = WARP


def _members(name: str, mask: Number) -> Value:
    context(name, "thread")
    if not common_dtype(mask).is_integer:
        raise KernelError(f"The first argument of {name} is a mask of lanes, such as 0xFFFFFFFF, not {mask!r}.")
    return as_value(mask, uint32)


def lane_id() -> Value:
    """This thread's place in its warp."""
    width, height, depth = context("pl.lane_id", "thread").threads
    x, y, z = (emit("thread_id", axis=axis) for axis in range(3))
    return (x + y * (width * (height > 1)) + z * (width * height * (depth > 1))) % WARP


def sync_warp(mask: Number = ALL_LANES) -> None:
    """Waits for the lanes in `mask`, and makes their earlier writes visible to each other."""
    emit_all("sync_warp", _members("pl.sync_warp", mask))


def _shuffle(name: str, mode: str, mask: Number, value: Number, lane: Number, width: int) -> Value:
    members = _members(name, mask)
    if not isinstance(width, int) or width not in (1, 2, 4, 8, 16, 32):
        raise KernelError(f"The width of {name} is a power of two up to 32, known at compile time.")
    if not common_dtype(lane).is_integer:
        raise KernelError(f"{name} takes an integer lane or distance, not {lane!r}.")
    source = as_value(lane, int32)
    if width < WARP:  # Each group of `width` lanes acts as a warp. As in CUDA, xor may reach an earlier group.
        own, step = lane_id(), source % WARP
        first = own & -width
        other = {"index": first + step % width, "xor": own ^ step, "up": own - step, "down": own + step}[mode]
        source = where(other >= first if mode == "up" else other < first + width, other, own)
        mode = "index"
    return emit("shuffle", as_value(value), source, members, mode=mode)


def shfl_sync(mask: Number, value: Number, src_lane: Number, width: int = WARP) -> Value:
    """`value` as lane `src_lane` holds it. `mask` has a bit for each lane that takes part."""
    return _shuffle("pl.shfl_sync", "index", mask, value, src_lane, width)


def shfl_up_sync(mask: Number, value: Number, delta: Number, width: int = WARP) -> Value:
    """`value` as the lane `delta` before this one holds it. The first lanes keep their own."""
    return _shuffle("pl.shfl_up_sync", "up", mask, value, delta, width)


def shfl_down_sync(mask: Number, value: Number, delta: Number, width: int = WARP) -> Value:
    """`value` as the lane `delta` after this one holds it. The last lanes keep their own."""
    return _shuffle("pl.shfl_down_sync", "down", mask, value, delta, width)


def shfl_xor_sync(mask: Number, value: Number, lane_mask: Number, width: int = WARP) -> Value:
    """`value` as the lane holds it whose number is this one's xor `lane_mask`."""
    return _shuffle("pl.shfl_xor_sync", "xor", mask, value, lane_mask, width)


def _ballot(name: str, mask: Number, condition: Value) -> Value:
    return emit("ballot", condition, _members(name, mask))


def ballot_sync(mask: Number, predicate: Number) -> Value:
    """A uint32 with a bit for each lane in `mask` whose predicate holds."""
    return _ballot("pl.ballot_sync", mask, as_value(predicate, bool_))


def any_sync(mask: Number, predicate: Number) -> Value:
    """Whether the predicate holds in any lane of `mask`."""
    return _ballot("pl.any_sync", mask, as_value(predicate, bool_)) != 0


def all_sync(mask: Number, predicate: Number) -> Value:
    """Whether the predicate holds in every lane of `mask`."""
    return _ballot("pl.all_sync", mask, ~as_value(predicate, bool_)) == 0


def _bits(name: str, x: Number) -> Value:
    if not (dtype := common_dtype(x)).is_integer:
        raise KernelError(f"{name} takes integers, not {dtype}.")
    return as_value(x, unsigned(dtype.itemsize)).to(unsigned(max(dtype.itemsize, 4)))


def popc(x: Number) -> Value:
    """How many bits are set."""
    # LLVM knows this sum by pairs, fours and bytes, and uses one instruction.
    bits = _bits("pl.popc", x)
    ones = (1 << bits.dtype.bits) - 1
    bits = bits - ((bits >> 1) & ones // 3)
    bits = (bits & ones // 5) + ((bits >> 2) & ones // 5)
    bits = (bits + (bits >> 4)) & ones // 17
    return ((bits * (ones // 255)) >> (bits.dtype.bits - 8)).to(int32)


def ffs(x: Number) -> Value:
    """The place of the lowest set bit, counted from 1, or 0 if there is none."""
    bits = _bits("pl.ffs", x)
    return where(bits == 0, 0, popc(bits ^ (bits - 1)))
