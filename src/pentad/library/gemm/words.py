"""Factors as the CPU's product packs them.

Where a core multiplies pairs of bfloat16 or int16, or fours of int8, in one instruction, so many neighbours along k
form one 32-bit *word*. Packing and the micro-kernel then treat words as they would elements.

Without VNNI, x86's instruction for bytes saturates at 16 bits. There, packing widens each pair of int8 to one of int16.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import emit
from pentad.ir.types import DType, Shape, accumulator, int8, int16, int32, unsigned
from pentad.library.operands import has_stride
from pentad.runtime.target import Target
from pentad.runtime.view import View

# x86's instruction takes the left factor's bytes without a sign. These bits add 128 to each.
SIGNS = 0x80808080 - (1 << 32)


class Types(NamedTuple):
    factors: DType
    per_word: int  # Elements, or 1 where there are no words.
    shifts: bool  # Whether the bytes of `a` gain 128, for an instruction that takes them without a sign.
    in_tiles: bool = False  # Whether the core multiplies squares of words at once.

    @staticmethod
    def of(target: Target, dtype: DType) -> "Types":
        shifts = dtype is int8 and target.has("dot_unsigned")
        in_tiles = dtype is not int16 and target.has("dot_tiles")
        if target.has(f"dot_{dtype}"):
            return Types(dtype, 4 // dtype.itemsize, shifts and not in_tiles, in_tiles)
        return Types(dtype, 2 if dtype is int8 and target.has("dot_int16") else 1, False)

    @property
    def sums(self) -> DType:
        return accumulator(self.factors)

    @property
    def packed(self) -> DType:
        return int32 if self.per_word > 1 else self.sums

    @property
    def stored(self) -> DType:
        """It holds a word's elements as they lie in a factor."""
        return self.factors if self.per_word == 1 else int32 if self.per_word * self.factors.itemsize == 4 else int16

    def of_b(self, stored: pl.Value) -> pl.Value:
        if self.per_word == 1 or self.stored is int32:
            return stored
        pair = stored.to(int16).to(int32)
        return (pair << 8) & -0x10000 | (pair << 24 >> 24) & 0xFFFF

    def of_a(self, stored: pl.Value) -> pl.Value:
        return stored ^ SIGNS if self.shifts else self.of_b(stored)

    def dot(self, a: pl.Value, b: pl.Value, total: pl.Value) -> pl.Value:
        if self.per_word == 1:
            return pl.dot(a, b, total)
        return emit("dot_words", a, b, total, count=self.per_word, unsigned=self.shifts)


class Factor(NamedTuple):
    """One array or, if a word's elements do not lie together, an array for each place in a word."""

    parts: tuple[Any, ...]

    @staticmethod
    def of(target: Target, view: View, k_axis: int) -> "Factor":
        types = Types.of(target, view.dtype)
        if types.per_word == 1:
            return Factor((view,))
        if k_axis == -2:
            return Factor(tuple(part.mT for part in Factor.of(target, view.mT, -1).parts))
        count, (*outer, k) = types.per_word, view.shape
        if view.starts_aligned and view.strides[-1] == 1 and not any(n % count for n in (k, *view.strides[:-1])):
            strides = (*(stride // count for stride in view.strides[:-1]), 1)
            shape, offset = (*outer, k // count), view.offset // count
            return Factor((replace(view, dtype=types.stored, shape=shape, strides=strides, offset=offset),))
        steps, origin = [*[1] * len(outer), count], [0] * len(outer)
        return Factor(tuple(view.slice([*origin, i], (*outer, pl.cdiv(k - i, count)), steps) for i in range(count)))

    @property
    def first(self) -> Any:
        """It has the factor's shape."""
        return self.parts[0]

    def lies_along(self, axis: int) -> bool:
        return has_stride(self.first, axis, 1)

    def load(self, at: tuple[Any, ...], shape: Shape) -> pl.Value:
        words, *others = (pl.load(part, at, shape) for part in self.parts)
        if others:
            size = words.dtype.itemsize
            words, *others = (x.to(unsigned(size), bitcast=True).to(int32) for x in (words, *others))
            for i, bits in enumerate(others, 1):
                words |= bits << 8 * size * i
        return words
