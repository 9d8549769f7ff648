"""When a run of neighbours in an array may move in one access. Internal, for fragments, copies and epilogues."""

from collections.abc import Callable, Sequence

from pentad.ir.analysis import known_factor
from pentad.ir.builder import Value, as_value, emit
from pentad.ir.control import branch
from pentad.lang.array import Array, as_index, inside, space_of


def exists(x: Array, place: Sequence[Value]) -> Value:
    """Whether to touch an element. A window may hang over a global array's edge, and must stay inside any other."""
    found = as_value(True)
    if space_of(x) == "global":
        for index, size in zip(place, x.shape, strict=True):
            found &= inside(index, size)
    return found


def has_runs(x: Array, count: int) -> bool:
    """Whether each row of `x` is known to consist of aligned runs of `count` elements, none of them cut short."""
    *outer, last = map(as_index, x.strides)
    numbers = [x._pointer, *outer]
    if space_of(x) == "global":
        numbers.append(as_index(x.shape[-1]))
    return last.constant == 1 and count * x.dtype.itemsize <= 16 and not any(known_factor(n) % count for n in numbers)


def if_aligned(
    start: Value, count: int, whole: Callable[[Value], Sequence[Value]], singly: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """`whole(start)` if `count` divides `start`. Where that is tested, as of a loop's index, LLVM often decides it."""
    if known_factor(start) % count == 0:
        return whole(start)
    if start.constant is not None:
        return singly()
    return branch(start % count == 0, lambda: whole(emit("multiple_of", start, factor=count)), singly)
