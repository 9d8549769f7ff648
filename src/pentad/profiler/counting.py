"""Counts a kernel's FLOPs and bytes from its IR, without running it.

Only control matters: loop bounds, conditions and masks. They are evaluated on demand with NumPy, for all programs
and threads at once. A value is an array whose first two axes are the program and the thread, each of size 1 where
it does not vary; or None where it depends on data. Then only what is certain to run is counted.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pentad.ir import Instruction, Kernel, Pointer, TensorMap, Value
from pentad.ir.analysis import Window
from pentad.ir.instructions.hopper import WARPGROUP, WGMMA, WGMMA_DEPTH, WGMMA_ROWS
from pentad.ir.instructions.matrix import MMA_COLUMNS, MMA_ROWS
from pentad.ir.instructions.thread import WARP
from pentad.ir.program import Block, root_of
from pentad.runtime.launch import Launch
from pentad.runtime.view import Scalar

_MOST_LANES = 1 << 20
_BUDGET = 100_000_000  # Elements evaluated in one attempt, which is some tenths of a second.
_CALL_COST = 2000  # A call of NumPy, in elements.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne", "xor")},
    **{"and": operator.and_, "or": operator.or_, "shl": operator.lshift, "shr": operator.rshift},
    **{"min": np.minimum, "max": np.maximum, "select": np.where, "rem": np.fmod, "div": np.divide},
    "quot": lambda a, b: (a - np.fmod(a, b)) // b,
    "multiple_of": lambda a: a,
    "cast": lambda a: a,
}
# For each access of global memory: the position of its pointer and its mask, and what it does.
_ACCESSES = {
    **dict.fromkeys(("load_tile", "tma_load", "tma_load_pixels"), (0, None, "r")),
    **dict.fromkeys(("store_tile", "tma_store"), (0, None, "w")),
    **{"load": (0, 1, "r"), "store": (0, 1, "w"), "atomic": (0, 1, "rw"), "copy_async": (1, 2, "r")},
    **{"gather": (0, 2, "r"), "scatter": (0, 2, "w"), "scatter_atomic": (0, 2, "rw")},
    **{"copy_in": (1, None, "r"), "copy_out": (0, None, "w")},
}
FLOPS, BYTES = "flops", "bytes"


class Counts(NamedTuple):
    amounts: Counter[Any]  # Under FLOPS, and under ("r" or "w", a parameter's position) in bytes.
    bounds: dict[str, str]  # For FLOPS and BYTES: "exact", "about" or "at least".
    used: tuple[int, ...]  # The positions of the scalar parameters that all this depends on.


def flops_of(instruction: Instruction) -> int:
    """For one program or thread. A function such as `exp` counts as one. For `multiply`, it is for each pair."""
    op, first = instruction.op, next(iter(instruction.operands), None)
    if first is not None and op == "multiply":
        return 2 * first.dtype.is_float
    if first is None or not instruction.results or not instruction.results[0].dtype.is_float:
        return 0
    if op == "dot":
        return 2 * math.prod(instruction.result.shape) * first.shape[1]
    if op == "mma":
        return 2 * MMA_ROWS * MMA_COLUMNS * instruction["depth"] // WARP
    if op in WGMMA:
        return 2 * WGMMA_ROWS * instruction["columns"] * (2 * WGMMA_DEPTH // first.dtype.itemsize) // WARPGROUP
    if op in ("reduce", "scan") or (instruction.definition.elementwise and op not in ("select", "cast", "bitcast")):
        return math.prod(first.shape) * (2 if op == "fma" else 1)
    return 1 if op == "atomic" else math.prod(instruction.result.shape) if op == "scatter_atomic" else 0


def accesses(kernel: Kernel, instruction: Instruction) -> list[tuple[str, int]]:
    """Which parameter it reads ("r") or writes ("w"), by position."""
    pointer, _, kinds = _ACCESSES.get(instruction.op, (0, None, ""))
    root = root_of(instruction.operands[pointer]) if kinds else None
    return [(kind, i) for i, parameter in enumerate(kernel.parameters) if parameter is root for kind in kinds]


def _number(scalar: Scalar, bits: int | None) -> Any:
    dtype = scalar.dtype
    return scalar.value if bits is None else np.uint64(bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)


def count(launch: Launch, given: Mapping[int, int], zeroed: Collection[int] = ()) -> Counts:
    """`given` has the bits of the scalar arguments that come with each run, by position.

    The arguments at the positions `zeroed` hold zeros.
    If following every program would take long, a sample stands for them all.
    """
    kernel, grid, programs = launch.kernel, launch.grid, launch.programs
    scalars = {i: _number(x, given.get(i)) for i, x in enumerate(launch.arguments) if isinstance(x, Scalar)}
    scalars = {i: number for i, number in scalars.items() if number is not None}
    threads = math.prod(kernel.threads) if kernel.level == "thread" else 1
    taken = programs if programs * threads <= _MOST_LANES else _MOST_LANES // threads
    while True:
        sample = np.arange(programs) if taken == programs else np.random.default_rng(0).integers(programs, size=taken)
        walk = _Walk(kernel, grid, scalars, sample, threads, zeroed)
        try:
            with np.errstate(all="ignore"):
                amounts = walk.block(kernel.body, np.ones((1, 1)))
        except _TooLong:
            if taken == 1:
                return Counts(Counter(), {FLOPS: "at least", BYTES: "at least"}, tuple(walk.used))
            taken = max(taken // 32, 1)
            continue
        sure = "about" if taken < programs and walk.tells_programs_apart else "exact"
        bounds = {kind: "at least" if kind in walk.unsure else sure for kind in (FLOPS, BYTES)}
        totals = Counter({key: round(amount * programs * threads) for key, amount in amounts.items()})
        return Counts(totals, bounds, tuple(walk.used))


class _TooLong(Exception):
    pass


class _Varies(Exception):
    """Control asked for a value that changes from one turn of a loop to the next."""


class _Walk:
    """Amounts are means over the lanes. A `weight` says how often each lane runs a block."""

    def __init__(
        self,
        kernel: Kernel,
        grid: Sequence[int],
        scalars: Mapping[int, float],
        sample: Any,
        threads: int,
        zeroed: Collection[int],
    ) -> None:
        self.unsure: set[str] = set()
        self.used: list[int] = []
        self.tells_programs_apart = False
        self._kernel, self._grid, self._budget = kernel, grid, _BUDGET
        self._scalars = {kernel.parameters[i]: (i, number) for i, number in scalars.items()}
        self._programs = sample.reshape(-1, 1)
        self._threads = np.arange(threads).reshape(1, -1)
        self._known: dict[Value, Any] = {}
        self._accesses = {each: accesses(kernel, each) for each in kernel.body.walk() if each.op in _ACCESSES}
        self._zeroed = {each for each, keys in self._accesses.items() if any(i in zeroed for _, i in keys)}

    # Values

    def value(self, x: Value) -> Any:
        if x not in self._known:
            found = self._evaluate(x, x.producer) if x.producer else self._parameter(x)
            self._spend(0 if found is None else np.size(found))
            self._known[x] = None if found is None else np.asarray(found).astype(x.dtype.numpy, copy=False)
        if isinstance(known := self._known[x], Block):
            raise _Varies(known)
        return known

    def _spend(self, elements: int) -> None:
        self._budget -= elements + _CALL_COST
        if self._budget < 0 or elements > 16 * _MOST_LANES:
            raise _TooLong

    def _parameter(self, x: Value) -> Any:
        if x not in self._scalars:
            return None
        self.used.append(self._scalars[x][0])
        return [[self._scalars[x][1]]]

    def _evaluate(self, x: Value, instruction: Instruction) -> Any:
        op, operands = instruction.op, instruction.operands
        if instruction in self._zeroed:
            return np.zeros((1, 1, *x.shape))
        match op:
            case "const":
                return [[instruction["value"]]]
            case "num_programs":
                return [[self._grid[instruction["axis"]]]]
            case "program_id" | "thread_id":
                self.tells_programs_apart |= op == "program_id"
                ids, sizes = (
                    (self._programs, self._grid) if op == "program_id" else (self._threads, self._kernel.threads)
                )
                return ids // math.prod(sizes[: instruction["axis"]]) % sizes[instruction["axis"]]
            case "iota":
                return np.indices(x.shape)[instruction["axis"]][None, None]
            case "bounds":
                return self.value(operands[1])
            case "if":
                place = next(i for i, result in enumerate(instruction.results) if result is x)
                op = "select"
                operands = (*operands, *(block.yielded[place] for block in instruction.blocks))
        if op not in (*_FUNCTIONS, "broadcast", "reshape", "permute") or isinstance(x.type, Pointer | TensorMap):
            return None
        values = [self.value(operand) for operand in operands]
        if any(value is None for value in values):
            return None
        # A scalar beside tiles gets their rank.
        values = [v.reshape(v.shape + (1,) * (2 + len(x.shape) - v.ndim)) for v in values]
        if op == "reshape":
            return values[0].reshape(values[0].shape[:2] + x.shape)
        if op == "broadcast":
            return np.broadcast_to(values[0], values[0].shape[:2] + x.shape)
        if op == "permute":
            return values[0].transpose(0, 1, *(2 + axis for axis in instruction["order"]))
        self._spend(np.broadcast(*values).size)
        return _FUNCTIONS[op](*values)

    # Amounts

    def block(self, block: Block, weight: Any) -> Counter[Any]:
        amounts: Any = Counter()  # Of floats.
        times = float(weight.mean())
        self._spend(weight.size + 100 * len(block.instructions))
        for instruction in block.instructions if times else ():
            if instruction.blocks:
                amounts += {"if": self._if, "for": self._loop, "while": self._loop}[instruction.op](instruction, weight)
                continue
            often = self._pairs(instruction, weight) if instruction.op == "multiply" else times
            amounts[FLOPS] += flops_of(instruction) * often
            for key in self._accesses.get(instruction, ()):
                if (elements := self._elements(instruction)) is None:
                    self.unsure.add(BYTES)
                else:
                    amounts[key] += float((weight * elements).mean()) * self._kernel.parameters[key[1]].dtype.itemsize
        return amounts

    def _pairs(self, multiply: Instruction, weight: Any) -> float:
        columns, *window = multiply.operands[4:]
        sizes = [self.value(size) for size in (columns, *window[::4])]
        if any(size is None for size in sizes):
            self.unsure.add(FLOPS)
            return 0
        return float(math.prod(sizes, start=weight).mean())

    def _elements(self, access: Instruction) -> Any:
        """How many each lane moves."""
        op, operands = access.op, access.operands
        if isinstance(operands[0].type, TensorMap):
            return math.prod(operands[0].type.box)
        if (mask := _ACCESSES[op][1]) is not None:
            width = len(operands) - 2 if op == "store" else access.attributes.get("count", 1)
            found = self.value(operands[mask])
            return None if found is None else found.sum(axis=tuple(range(2, found.ndim))) * width
        if op in ("copy_in", "copy_out"):
            numbers = operands[4 if op == "copy_in" else 2 :]
            axes = zip(map(self.value, numbers[::4]), numbers[2::4], numbers[3::4], itertools.repeat(True))
        else:
            window = Window.of(access)
            shape = access["shape"] if op == "load_tile" else operands[1].shape
            axes = zip(shape, window.starts, window.extents, window.ragged, strict=True)
        elements: Any = 1.0
        for size, start, extent, ragged in axes:
            first, end = (self.value(start), self.value(extent)) if ragged else (0, size)
            if first is None or end is None or size is None:
                return None
            elements = elements * np.maximum(np.minimum(first + size, end) - np.maximum(first, 0), 0)
        return elements

    def _doubt(self, amounts: Counter[Any]) -> None:
        self.unsure |= {FLOPS if key == FLOPS else BYTES for key in +amounts}

    def _if(self, instruction: Instruction, weight: Any) -> Counter[Any]:
        then, otherwise = instruction.blocks
        if (condition := self.value(instruction.operands[0])) is not None:
            return self.block(then, weight * condition) + self.block(otherwise, weight * ~condition)
        first, second = self.block(then, weight), self.block(otherwise, weight)
        self._doubt((first | second) - (first & second))
        return first & second

    def _bind(self, loop: Instruction, values: Sequence[Any]) -> None:
        """Starts a turn: forgets what the last one computed."""
        for instruction in loop.inside():
            for result in instruction.results:
                self._known.pop(result, None)
        for block in loop.blocks:
            self._known.update(zip(block.arguments, values, strict=True))

    def _loop(self, loop: Instruction, weight: Any) -> Counter[Any]:
        body = loop.blocks[-1]
        if loop.op == "while":
            return self._turn_by_turn(loop, weight, loop.operands, lambda _: self.value(loop.blocks[0].yielded[0]))
        start, stop, step = map(self.value, loop.operands[:3])
        if start is None or stop is None or step is None:
            return self._turn_by_turn(loop, weight, loop.operands[3:], lambda _: None, lambda _: [None])
        turns = np.maximum(-((start.astype(np.int64) - stop) // step), 0)
        try:  # Most loops do the same in every turn.
            self._bind(loop, [None if x.dtype.is_float else body for x in body.arguments])
            amounts = self.block(body, weight * turns)
            self._known.update(dict.fromkeys(loop.results))
            return amounts
        except _Varies as varies:
            if varies.args[0] is not body:
                raise
        return self._turn_by_turn(loop, weight, loop.operands[3:], lambda i: i < turns, lambda i: [start + i * step])

    def _turn_by_turn(
        self,
        loop: Instruction,
        weight: Any,
        initial: Sequence[Value],
        goes_on: Callable[[int], Any],
        index: Callable[[int], list[Any]] = lambda _: [],
    ) -> Counter[Any]:
        def carry(values: Sequence[Value]) -> list[Any]:
            return [None if x.dtype.is_float or x.shape else self.value(x) for x in values]

        amounts: Counter[Any] = Counter()
        carried, body, turn = carry(initial), loop.blocks[-1], 0
        while True:
            self._bind(loop, [*index(turn), *carried])
            amounts += self.block(loop.blocks[0], weight) if loop.op == "while" else Counter()
            if (going := goes_on(turn)) is None:
                carried = [None] * len(carried)
                self._bind(loop, [None] * len(body.arguments))
                self._doubt(self.block(body, weight))
                break
            if not (weight := weight * going).any():
                break
            amounts += self.block(body, weight)
            pairs = zip(carry(body.yielded), carried, strict=True)
            carried = [None if new is None or old is None else np.where(weight > 0, new, old) for new, old in pairs]
            turn += 1
        self._known.update(zip(loop.results, carried, strict=True))
        return amounts
