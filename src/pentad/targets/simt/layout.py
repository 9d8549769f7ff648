"""Layouts: which thread holds which elements of a tile, and in which registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from pentad.ir import Value
from pentad.ir.builder import as_value
from pentad.ir.instructions.thread import WARP
from pentad.ir.lazy import lazy
from pentad.ir.types import Shape

Offset: TypeAlias = tuple[int, ...]


class Factor(NamedTuple):
    """One digit of an index. It counts a thread's registers, or is (thread // `thread_step`) % `size`."""

    size: int
    thread_step: int = 0


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


@dataclass(frozen=True)
class Layout:
    """Each axis's index as digits, the most significant first.

    A row of 1,000 elements over 128 threads, four neighbours at a time, is

        Layout(shape=(1000,), digits=((Factor(2), Factor(128, thread_step=1), Factor(4)),))

    Thread 5 holds elements 20 to 23 and 532 to 535. The digits reach 1,024, so the last registers of threads
    122 to 127 are padding. Threads that differ only in bits that no digit uses hold copies of each other.
    """

    shape: Shape
    digits: tuple[tuple[Factor, ...], ...]

    @staticmethod
    def of(shape: Shape, digits: Sequence[Sequence[Factor]]) -> Layout:
        return Layout(shape, tuple(tuple(f for f in factors if f.size > 1) for factors in digits))

    @staticmethod
    def blocked(shape: Shape, threads: int, fastest: int, run: int) -> Layout:
        """Neighbouring threads hold neighbouring runs along the axis `fastest`, so that accesses coalesce."""
        run = math.gcd(run, shape[fastest], next_power_of_two(-(-math.prod(shape) // threads)))
        digits: list[list[Factor]] = [[] for _ in shape]
        step = 1
        for axis in [fastest, *(axis for axis in reversed(range(len(shape))) if axis != fastest)]:
            room, width = threads // step, run if axis == fastest else 1
            if axis == fastest:  # Where there are rows enough, each stays within a warp and reduces by shuffles.
                room = min(room, max(WARP, threads // next_power_of_two(math.prod(shape) // shape[axis])))
            count = min(room, next_power_of_two(shape[axis] // width))
            digits[axis] = [Factor(-(-shape[axis] // (count * width))), Factor(count, step), Factor(width)]
            step *= count
        return Layout.of(shape, digits)

    def _places(self, axis: int) -> list[tuple[Factor, int]]:
        """Each digit of an axis, with what it is multiplied by."""
        factors = self.digits[axis]
        return [(factor, math.prod(f.size for f in factors[i + 1 :])) for i, factor in enumerate(factors)]

    def extent(self, axis: int) -> int:
        """The axis's size with its padding."""
        return math.prod(factor.size for factor in self.digits[axis])

    def axis_offsets(self, axis: int) -> list[int]:
        steps = [range(0, f.size * place, place) for f, place in self._places(axis) if not f.thread_step]
        return [sum(choice) for choice in itertools.product(*steps)]

    @lazy
    def offsets(self) -> list[Offset]:
        """For each register, how far its element lies from the thread's first."""
        return list(itertools.product(*map(self.axis_offsets, range(len(self.shape)))))

    def first(self, thread: Value, axis: int) -> Value:
        """The index along `axis` of the thread's first element."""
        digits = [thread // f.thread_step % f.size * place for f, place in self._places(axis) if f.thread_step]
        return sum(digits, as_value(0))

    def firsts(self, thread: Value) -> list[Value]:
        return [self.first(thread, axis) for axis in range(len(self.shape))]

    def exists(self, thread: Value, offset: Offset, axes: Sequence[int] | None = None) -> Value:
        """Whether a register holds an element and not padding."""
        result = as_value(True)
        for axis in range(len(offset)) if axes is None else axes:
            furthest = self.extent(axis) - 1 - max(self.axis_offsets(axis))
            if furthest + offset[axis] >= self.shape[axis]:
                result = result & (self.first(thread, axis) < self.shape[axis] - offset[axis])
        return result

    def thread_bits(self, axis: int | None = None) -> int:
        """The bits of a thread's number that choose its place along one axis, or along any."""
        factors = itertools.chain(*self.digits) if axis is None else self.digits[axis]
        return sum((factor.size - 1) * factor.thread_step for factor in factors)

    def run(self, axis: int) -> int:
        """How many neighbours along `axis` a thread holds together."""
        last = self.digits[axis][-1] if self.digits[axis] else Factor(1)
        return 1 if last.thread_step else math.gcd(last.size, self.shape[axis], 16)

    def runs(self, axis: int | None, longest: int) -> list[list[Offset]]:
        """The registers, in groups of up to `longest` neighbours along `axis`."""
        width = 1 if axis is None else math.gcd(longest, self.run(axis))
        heads = [offset for offset in self.offsets if axis is None or offset[axis] % width == 0]
        return [[tuple(o + j * (i == axis) for i, o in enumerate(head)) for j in range(width)] for head in heads]

    def span(self, axis: int) -> int:
        """How many neighbours along `axis` a warp holds in one run of each thread."""
        lanes = [(f.size, place) for f, place in self._places(axis) if 0 < f.thread_step < WARP]
        return next((size * place for size, place in lanes if place == self.run(axis)), self.run(axis))

    @property
    def fastest(self) -> int | None:
        """The axis along which neighbouring threads lie."""
        return next((i for i, factors in enumerate(self.digits) if any(f.thread_step == 1 for f in factors)), None)

    def follow(self, shape: Shape, axes: Sequence[int | None]) -> Layout:
        """The layout of a tile whose axis i is this one's axes[i], or has size 1 where that is None."""
        return Layout(shape, tuple(() if axis is None else self.digits[axis] for axis in axes))


Registers: TypeAlias = dict[Offset, Value]


class Spread(NamedTuple):
    """One thread's part of a tile."""

    layout: Layout
    registers: Registers
