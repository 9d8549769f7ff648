"""Factors as the CPU's product packs them.

Where a core multiplies pairs of bfloat16, or fours of int8, in one instruction, so many neighbours along k form one
32-bit *word*. Packing and the micro-kernel then treat words as they would elements.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.types import DType, Shape, int32, unsigned
from pentad.runtime.target import Target
from pentad.runtime.view import View

# x86's instruction takes the left factor's bytes without a sign. These bits add 128 to each.
SIGNS = 0x80808080 - (1 << 32)


def has_words(target: Target, dtype: DType) -> bool:
    return target.has(f"dot_{dtype}")


class Factor(NamedTuple):
    """One array or, if a word's elements do not lie together, an array for each place in a word."""

    parts: tuple[Any, ...]

    @staticmethod
    def of(target: Target, view: View, k_axis: int) -> "Factor":
        if not has_words(target, view.dtype):
            return Factor((view,))
        if k_axis == -2:
            return Factor(tuple(part.mT for part in Factor.of(target, view.mT, -1).parts))
        count, (*outer, k) = 4 // view.dtype.itemsize, view.shape
        if view.starts_aligned and view.strides[-1] == 1 and not any(n % count for n in (k, *view.strides[:-1])):
            strides = (*(stride // count for stride in view.strides[:-1]), 1)
            return Factor(
                (replace(view, dtype=int32, shape=(*outer, k // count), strides=strides, offset=view.offset // count),)
            )
        steps, origin = [*[1] * len(outer), count], [0] * len(outer)
        return Factor(tuple(view.slice([*origin, i], (*outer, pl.cdiv(k - i, count)), steps) for i in range(count)))

    @property
    def first(self) -> Any:
        """It has the factor's shape."""
        return self.parts[0]

    def lies_along(self, axis: int) -> bool:
        return isinstance(self.first.strides[axis], int) and self.first.strides[axis] == 1

    def load(self, at: tuple[Any, ...], shape: Shape) -> pl.Value:
        words, *others = (pl.load(part, at, shape) for part in self.parts)
        if others:
            size = words.dtype.itemsize
            words, *others = (x.to(unsigned(size), bitcast=True).to(int32) for x in (words, *others))
            for i, bits in enumerate(others, 1):
                words |= bits << 8 * size * i
        return words
