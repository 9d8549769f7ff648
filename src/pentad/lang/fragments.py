"""A warp's Tensor Cores, after CUDA's WMMA: declare a fragment, fill or load it, multiply, and store.

A fragment is a matrix spread over the registers of a warp. All three uses are cut into the same *cores* of 8 lines,
where a line is a row, or in `b` a column. Each lane holds one *run* of neighbours of every core:

    line 0    lane 0   1   2   3        A factor's run fills 32 bits, so a core's line is the 16 bytes that
    line 1    lane 4   5   6   7        `load_matrices` moves. An accumulator's run is two sums.
    ...

A lane keeps its runs in the row-major order of their cores.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from pentad.errors import KernelError
from pentad.ir.builder import Number, Value, as_value, emit_all
from pentad.ir.instructions.matrix import MMA_COLUMNS, MMA_DEPTHS, MMA_ROWS, mma_feature
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import DType, accumulator, as_dtype, float32, int32
from pentad.lang.array import Array, as_array, as_index, read, safe_address, space_of, static_shape, write
from pentad.lang.context import context
from pentad.lang.runs import exists, has_runs, if_aligned
from pentad.lang.threads import load_vector, store_vector
from pentad.lang.warps import lane_id

_LINES, _RUNS = 8, 4  # Of a core, and of each of its lines.
_MOST_BYTES = 1024  # For one lane: all the registers that a thread can have.


@dataclass(frozen=True, repr=False)
class Declaration:
    """What `pl.fragment` returns. It holds no elements: `fill` and `load` return a fragment that does."""

    use: str
    shape: tuple[int, int]
    dtype: DType
    _run: int

    def __repr__(self) -> str:
        return f"<declaration of {self.use}: {self.dtype}{list(self.shape)}>"

    def fill(self, value: Number) -> Fragment:
        """The fragment with `value` in every element."""
        _whole_warps("fill")
        return Fragment(self, (as_value(value, self.dtype),) * (math.prod(self.shape) // WARP))

    def load(self, x: Array, at: Sequence[Number]) -> Fragment:
        """The window of `x` that starts at the indices `at`, converted. Outside a global array, it is 0."""
        x, top, left = self._window("load", x, at)

        def singly() -> Sequence[Value]:
            return [read(x, place, exists(x, place), 0) for place in self._places(top, left)]

        def by_runs(left: Value) -> Sequence[Value]:
            firsts = self._places(top, left)[:: self._run]
            return [value for first in firsts for value in load_vector(x, first, self._run, exists(x, first))]

        width = _RUNS * self._run
        fits = width * x.dtype.itemsize == 16 and x.dtype.kind != "bool"
        as_matrices = fits and space_of(x) == "shared" and "mma" in context().features
        if as_matrices and has_runs(x, width):
            values = if_aligned(left, width, lambda left: self._load_matrices(x, top, left, False), singly)
        elif as_matrices and self._run == 2 and has_runs(x.mT, _LINES):
            values = if_aligned(top, _LINES, lambda top: self._load_matrices(x, top, left, True), singly)
        else:
            values = if_aligned(left, self._run, by_runs, singly) if has_runs(x, self._run) else singly()
        return Fragment(self, tuple(value.to(self.dtype) for value in values))

    def _window(self, name: str, x: Array, at: Sequence[Number]) -> tuple[Array, Value, Value]:
        """The matrix whose rows are this fragment's lines, and where the window starts in it."""
        _whole_warps(name)
        if as_array(name, x).ndim < 2 or not isinstance(at, tuple | list) or len(at) != x.ndim:
            raise KernelError(f"A fragment's {name} takes an array of two or more axes, and an index for each axis.")
        *batch, top, left = map(as_index, at)
        x = x[tuple(batch)] if batch else x
        return (x.mT, left, top) if self.use == "b" else (x, top, left)

    def _cores(self) -> list[tuple[int, int]]:
        """The line, and the place along it, at which each core starts."""
        lines, length = self.shape[::-1] if self.use == "b" else self.shape
        return list(itertools.product(range(0, lines, _LINES), range(0, length, _RUNS * self._run)))

    def _places(self, top: Number, left: Number) -> list[tuple[Value, Value]]:
        """The same for each of this lane's elements."""
        line, start = top + lane_id() // _RUNS, left + lane_id() % _RUNS * self._run
        return [(line + i, start + (j + k)) for i, j in self._cores() for k in range(self._run)]

    def _load_matrices(self, x: Array, top: Value, left: Value, transposed: bool) -> Sequence[Value]:
        """Each instruction loads up to two cores down by two along, and each lane gives it one address."""
        cores, width, lane = self._cores(), _RUNS * self._run, lane_id()
        down, along = (2 - len({each[axis] for each in cores}) % 2 for axis in (0, 1))

        def core(q: Any) -> tuple[Any, Any]:
            """In the order in which `mma` takes them, so that it finds them in neighbouring registers."""
            i, j = (q // along % down, q % along) if self.use == "b" else (q % down, q // down % along)
            return i * _LINES, j * width

        line, start = core(lane // _LINES)
        line, start = (line, start + lane % _LINES) if transposed else (line + lane % _LINES, start)
        runs = {}
        for i, j in cores:
            if (i, j) not in runs:
                row = safe_address(x, (top + line + i, left + start + j))
                values = iter(emit_all("load_matrices", row, count=down * along, transposed=transposed))
                for below, after in map(core, range(down * along)):
                    runs[i + below, j + after] = list(itertools.islice(values, self._run))
        return [value for each in cores for value in runs[each]]


class Fragment(NamedTuple):
    """A declared fragment's elements. As a tuple of values, it passes through run-time loops and branches."""

    declared: Declaration
    values: tuple[Value, ...]  # This lane's.

    def store(self, x: Array, at: Sequence[Number]) -> None:
        """Writes the window that `load` would read, converted to the dtype of `x`."""
        declared, run = self.declared, self.declared._run
        x, top, left = declared._window("store", x, at)

        def singly() -> Sequence[Value]:
            for place, value in zip(declared._places(top, left), self.values, strict=True):
                write(x, place, value, exists(x, place))
            return ()

        def by_runs(left: Value) -> Sequence[Value]:
            for i, first in enumerate(declared._places(top, left)[::run]):
                store_vector(x, first, self.values[i * run : (i + 1) * run], exists(x, first))
            return ()

        if has_runs(x, run):
            if_aligned(left, run, by_runs, singly)
        else:
            singly()

    def map(self, function: Callable[..., Number], *others: Fragment) -> Fragment:
        """`function` of each element, and of the same element of each of `others`, in this fragment's dtype."""
        for other in others:
            if dataclasses.replace(_declared("map", other), dtype=self.declared.dtype) != self.declared:
                raise KernelError(f"map needs fragments that are declared alike, not {self!r} and {other!r}.")
        elements = zip(self.values, *(other.values for other in others), strict=True)
        return Fragment(self.declared, tuple(as_value(function(*each), self.declared.dtype) for each in elements))

    @property
    def indices(self) -> tuple[Fragment, Fragment]:
        """Each element's row and column within the fragment, as two fragments for `map`."""
        declared = dataclasses.replace(self.declared, dtype=int32)
        lines, along = (Fragment(declared, values) for values in zip(*declared._places(0, 0), strict=True))
        return (along, lines) if declared.use == "b" else (lines, along)

    def __repr__(self) -> str:
        return repr(self.declared).replace("declaration of", "fragment")

    def __add__(self, other: Any) -> NoReturn:  # A tuple would grow longer.
        raise KernelError("A fragment has no arithmetic of its own. Use map, as in f.map(lambda x: 2 * x).")

    __radd__ = __mul__ = __rmul__ = __sub__ = __truediv__ = __add__  # type: ignore[misc]


def _whole_warps(name: str) -> None:
    threads = math.prod(context(f"A fragment's {name}", "thread").threads)
    if threads % WARP:
        raise KernelError(f"Fragments belong to whole warps, so a block needs a multiple of 32 threads, not {threads}.")


def _declared(name: str, x: Any) -> Declaration:
    if not isinstance(x, Fragment):
        hint = " Its fill and load return one." * isinstance(x, Declaration)
        raise KernelError(f"{name} takes fragments, not {x!r}.{hint}")
    return x.declared


def fragment(use: str, shape: Sequence[int], dtype: DType | str) -> Declaration:
    """Declares a matrix that a warp holds, for the `use` "a", "b" or "accumulator". It works outside kernels too.

    Factors are float16, bfloat16, int8 or "tf32", which is float32 without its last 13 bits.
    """
    if use not in ("a", "b", "accumulator"):
        raise KernelError(f'The use of a fragment is "a", "b" or "accumulator", not {use!r}.')
    is_tf32 = isinstance(dtype, str) and dtype == "tf32"
    element, sizes = float32 if is_tf32 else as_dtype(dtype), static_shape(shape)
    if use == "accumulator":
        if is_tf32 or element not in (float32, int32):
            raise KernelError(f"An accumulator is float32 or int32, not {dtype}. Its load and store convert.")
        run, steps = 2, (MMA_ROWS, MMA_COLUMNS)
    else:
        if element not in MMA_DEPTHS or (element is float32 and not is_tf32):
            raise KernelError(f'Tensor Cores multiply float16, bfloat16, int8 or the less exact "tf32", not {element}.')
        run, depth = 4 // element.itemsize, MMA_DEPTHS[element][0]
        steps = (MMA_ROWS, depth) if use == "a" else (depth, MMA_COLUMNS)
    if len(sizes) != 2 or sizes[0] % steps[0] or sizes[1] % steps[1]:
        raise KernelError(f"The shape of this fragment must be a multiple of {steps}, not {sizes}.")
    if math.prod(sizes) * element.itemsize > _MOST_BYTES * WARP:
        raise KernelError(f"A fragment of shape {sizes} does not fit in a warp's registers. Share it among warps.")
    return _declare(use, sizes, element, run)


# Equal declarations are one object, so that the arms of a branch may each make their own.
_declare = functools.cache(Declaration)


def mma_sync(a: Fragment, b: Fragment, c: Fragment) -> Fragment:
    """c + a @ b, on the Tensor Cores. Every lane of the warp must reach the same call."""
    features = context("pl.mma_sync", "thread").features
    left, right, total = (_declared("pl.mma_sync", x) for x in (a, b, c))
    (m, k), n, dtype = left.shape, right.shape[1], left.dtype
    found = [(each.use, each.shape, each.dtype) for each in (left, right, total)]
    if found != [("a", (m, k), dtype), ("b", (k, n), dtype), ("accumulator", (m, n), accumulator(dtype))]:
        raise KernelError(
            "pl.mma_sync takes a of (m, k) and b of (k, n) with one dtype, and an accumulator of (m, n), which is "
            f"int32 for int8 and float32 otherwise. It got {a!r}, {b!r} and {c!r}."
        )
    shallow, deep = MMA_DEPTHS[dtype]
    depth = deep if k % deep == 0 and mma_feature(dtype, deep) in features else shallow
    of_a, of_b, sums = map(_runs, (a, b, c))
    for start, i, j in itertools.product(range(0, k, depth), range(0, m, MMA_ROWS), range(0, n, MMA_COLUMNS)):
        along, lines = range(start, start + depth, shallow), (i, i + _LINES)
        runs = [of_a[line, at] for at in along for line in lines] + [of_b[j, at] for at in along]
        new = emit_all("mma", *itertools.chain(*runs, *(sums[line, j] for line in lines)), depth=depth)
        sums[i, j], sums[i + _LINES, j] = new[:2], new[2:]
    return Fragment(total, tuple(itertools.chain(*sums.values())))


def _runs(x: Fragment) -> dict[tuple[int, int], Sequence[Value]]:
    run = x.declared._run
    return {core: x.values[i * run : (i + 1) * run] for i, core in enumerate(x.declared._cores())}
