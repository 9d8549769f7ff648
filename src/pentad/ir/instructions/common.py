"""Instructions of both levels: arithmetic, scalar memory access and control flow.

Elementwise instructions take operands of one type. Promotion and broadcasting are spelled out.
"""

from collections.abc import Sequence

from pentad.ir.instructions.table import define, element_of, integers, predicate, require, same
from pentad.ir.types import DType, Pointer, Tile, Type, bool_, float32, int32, uint64

MATH = ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos")
NUMBERS = "int uint float"
# The ways in which an atomic combines, and the kinds of element that each takes.
ATOMICS = dict.fromkeys(("add", "min", "max", "exchange", "compare_exchange"), tuple(NUMBERS.split()))
ATOMICS |= dict.fromkeys(("and", "or", "xor"), ("int", "uint"))


def neutral(combine: str, dtype: DType) -> float:
    """The element that a reduction by `combine` may take in without a change."""
    return {"add": 0, "mul": 1, "min": dtype.limits[1], "max": dtype.limits[0]}[combine]


@define("const")
def const(*, value: float, dtype: DType) -> Tile:
    """A scalar known at compile time."""
    if dtype.is_float:
        require(isinstance(value, float), "a float")
    else:
        require(isinstance(value, int) and dtype.limits[0] <= value <= dtype.limits[1], f"a number that {dtype} holds")
    return Tile(dtype)


@define("add sub mul", elementwise=True)
def arithmetic(a: Type, b: Type) -> Tile:
    """Integers wrap. Floats round to nearest, and are never reassociated or contracted."""
    return same(a, b, kinds=NUMBERS)


@define("min max", elementwise=True)
def extreme(a: Type, b: Type) -> Tile:
    """NaN if either operand is."""
    return same(a, b)


@define("div pow copysign", elementwise=True)
def float_binary(a: Type, b: Type) -> Tile:
    """As in C."""
    return same(a, b, kinds="float")


@define("quot rem shl shr", elementwise=True)
def integer_binary(a: Type, b: Type) -> Tile:
    """As in C, and undefined where C is: the operators of `Value` guard those cases."""
    return same(a, b, kinds="int uint")


@define("and or xor", elementwise=True)
def bitwise(a: Type, b: Type) -> Tile:
    return same(a, b, kinds="bool int uint")


@define("rough_exp2", elementwise=True)
def rough_exp2(a: Type) -> Tile:
    """2 to the power `a`, within 2⁻²¹ of it. A subnormal result may be 0."""
    require(same(a).dtype is float32, "float32")
    return same(a)


@define("rough_reciprocal", elementwise=True)
def rough_reciprocal(a: Type) -> Tile:
    """1 / `a`, within 2⁻²² of it. A subnormal operand or result may count as 0."""
    return rough_exp2(a)


@define("neg abs", elementwise=True)
def sign(a: Type) -> Tile:
    return same(a, kinds=NUMBERS)


@define("sqrt floor ceil trunc round " + " ".join(MATH), elementwise=True)
def float_unary(a: Type) -> Tile:
    """As in C; `round` sends halves to even. `expand` rewrites those that hardware lacks."""
    return same(a, kinds="float")


@define("fma", elementwise=True)
def fma(a: Type, b: Type, c: Type) -> Tile:
    """a × b + c, rounded once on targets with the feature `fma` and twice on others."""
    return same(a, b, c, kinds="float")


@define("lt le eq ne", elementwise=True)
def compare(a: Type, b: Type) -> Tile:
    """Only `ne` holds for NaN."""
    return Tile(bool_, same(a, b).shape)


@define("select", elementwise=True)
def select(condition: Type, a: Type, b: Type) -> Tile:
    require(same(condition, kinds="bool").shape == same(a, b).shape, "operands of one shape")
    return same(a)


@define("cast", elementwise=True)
def cast(a: Type, *, dtype: DType) -> Tile:
    """To a float it rounds to nearest. To an integer it truncates, and out of range gives any value."""
    return Tile(dtype, same(a).shape)


@define("bitcast", elementwise=True)
def bitcast(a: Type, *, dtype: DType) -> Tile:
    source = same(a, kinds=NUMBERS)
    require(source.dtype.itemsize == dtype.itemsize and dtype is not bool_, "numbers of one size")
    return Tile(dtype, source.shape)


@define("multiple_of")
def multiple_of(a: Type, *, factor: int) -> Type:
    """`a` itself, with the promise that it is a multiple of `factor`: for a pointer, of so many elements."""
    require(factor > 0, "a positive factor")
    if not isinstance(a, Pointer):
        integers(a)
    return a


@define("program_id num_programs")
def grid(*, axis: int) -> Tile:
    """The place in the grid of this program or block of threads, and the grid's size."""
    require(axis in (0, 1, 2), "axis 0, 1 or 2")
    return Tile(int32)


@define("advance")
def advance(pointer: Type, offset: Type) -> Type:
    """A pointer `offset` elements further on."""
    element_of(pointer)
    integers(offset)
    return pointer


@define("load", effect="reads")
def load(pointer: Type, mask: Type, fill: Type, *, count: int) -> Sequence[Type]:
    """`count` neighbouring elements, aligned as a whole; or as many of `fill` if `mask` is false."""
    predicate(mask)
    require(count in (1, 2, 4, 8, 16), "a count that is a power of two, at most 16")
    return [same(element_of(pointer), fill)] * count


@define("store", effect="acts", writes=(0,))
def store(pointer: Type, mask: Type, *values: Type) -> None:
    """Writes neighbouring elements, aligned as a whole, if `mask` is true."""
    predicate(mask)
    require(len(values) in (1, 2, 4, 8, 16), "a count that is a power of two, at most 16")
    same(element_of(pointer), *values)


@define("atomic", effect="acts", writes=(0,))
def atomic(pointer: Type, mask: Type, *values: Type, combine: str) -> Tile:
    """If `mask` is true, combines the element with a value in one step, and gives its old value; else gives 0.

    `compare_exchange` takes two values, and stores the second if the element has the bits of the first. A thread's
    atomic orders no other access. A tile program's has a `fence` before and after it, for the whole program.
    """
    predicate(mask)
    element = same(element_of(pointer), *values)
    require(len(values) == 1 + (combine == "compare_exchange"), "one value, or two to compare and exchange")
    require(element.dtype.kind in ATOMICS.get(combine, ()) and element.dtype.itemsize >= 4, "an atomic that exists")
    return element


@define("prefetch", effect="acts")
def prefetch(pointer: Type) -> None:
    """A hint to bring the address into the cache. It never faults."""
    element_of(pointer)


@define("allocate", effect="reads")
def allocate(*, dtype: DType, size: int, space: str, alignment: int) -> Pointer:
    """Uninitialised memory of one block (`shared`) or of one program or thread (`local`, or its `weights`)."""
    require(space in ("shared", "local", "weights") and size > 0, "a positive size of shared or local memory")
    require(alignment >= dtype.itemsize and alignment.bit_count() == 1, "an alignment that is a power of two")
    return Pointer(dtype, space)


@define("constant")
def constant(*, values: tuple[float, ...], dtype: DType) -> Pointer:
    """Memory that holds `values`, and is never written."""
    require(values and [const(value=value, dtype=dtype) for value in values], "one or more values")
    return Pointer(dtype, "constant")


@define("report")
def report() -> Pointer:
    """The words through which kernels speak to the host. `ir.printing` has their layout."""
    return Pointer(uint64)


@define("print", effect="acts")
def print_(*values: Type, pieces: tuple[str, ...], formats: tuple[str, ...], explains_failure: bool) -> None:
    """Has the host print `pieces` with the values between them or, with `explains_failure`, raise that text."""
    require(len([same(value) for value in values]) == len(formats) == len(pieces) - 1, "a place for each value")


@define("check", effect="acts")
def check(condition: Type, *, message: str, error: str) -> None:
    """Unless `condition` holds everywhere, the host raises `error` afterwards. The program may end here or go on."""
    same(condition, kinds="bool")
    require(error in ("KernelError", "IndexingError", "ParallelError"), "KernelError, IndexingError or ParallelError")


@define("for", effect="acts")
def for_(start: Type, stop: Type, step: Type, *initial: Type) -> Sequence[Type]:
    """Runs over Python's `range`. Its block takes the index and the carried values, and yields the next."""
    integers(same(start, stop, step))
    return [same(carried) for carried in initial]


@define("while", effect="acts")
def while_(*initial: Type) -> Sequence[Type]:
    """Two blocks take the carried values. The first yields whether to go on, the second the next values."""
    return [same(carried) for carried in initial]


@define("if", effect="acts")
def if_(condition: Type) -> None:
    """Runs the first of two blocks or the second. Its results are what that block yields."""
    predicate(condition)


@define("yield", effect="acts")
def yield_(*values: Type) -> None:
    """Ends a nested block."""
    for value in values:
        same(value)
