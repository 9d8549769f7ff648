"""The geometry of sliding windows, which convolution and pooling share.

For one tap, the inputs that a box of outputs reads are a strided view of the input, so they are one tile
load, and the padding is that load's ragged edge. Nothing is unfolded into memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pentad import lang as pl
from pentad.ir.builder import as_value
from pentad.ir.types import Shape
from pentad.lang.array import inside, restride
from pentad.library.operands import positions
from pentad.runtime.view import View


def channels_last(rank: int) -> tuple[int, ...]:
    """The order of axes in memory that suits these kernels."""
    return (0, *range(2, rank), 1)


@dataclass(frozen=True)
class Windows:
    """Along each axis, tap k of output o reads the input at o × stride + k × dilation - padding."""

    taps: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @property
    def is_pointwise(self) -> bool:
        """Whether each output reads just the input at its own place."""
        return {*self.taps, *self.stride} == {1} and not any(self.padding)

    def output_shape(self, sizes: Sequence[int]) -> Shape:
        axes = zip(sizes, self.taps, self.stride, self.padding, self.dilation, strict=True)
        return tuple((size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes)

    def argument(self) -> Sliding:
        return Sliding(_Stride(self.stride), self.taps, self.padding, self.dilation)

    def phases(self, sizes: Sequence[int]) -> Iterator[Phase]:
        """Running the windows backwards, from outputs to inputs of shape `sizes`, as windows of stride 1.

        Inputs whose positions differ by multiples of the stride are reached by the same taps. Taking them
        together multiplies no zeros, which spreading the outputs apart would.
        """
        for firsts in itertools.product(*(range(min(s, n)) for s, n in zip(self.stride, sizes, strict=True))):
            axes = []
            for first, k, s, p, d in zip(firsts, self.taps, self.stride, self.padding, self.dilation, strict=True):
                reaching = [tap for tap in range(k) if (first + p - tap * d) % s == 0]
                tap, step = reaching[0] if reaching else 0, s // math.gcd(s, d)
                axes.append((tap, step, len(reaching), (tap * d - first - p) // s, -d * step // s))
            first_taps, tap_steps, taps, padding, dilation = zip(*axes, strict=True)
            counts = tuple(pl.cdiv(n - first, s) for n, first, s in zip(sizes, firsts, self.stride, strict=True))
            windows = Windows(taps, (1,) * len(taps), padding, dilation)
            yield Phase(windows, (firsts, counts, self.stride), (first_taps, taps, tap_steps))


class Phase(NamedTuple):
    windows: Windows
    inputs: tuple[Shape, Shape, Shape]  # Starts, counts and steps.
    taps: tuple[Shape, Shape, Shape]

    def of_inputs(self, view: View) -> View:
        return _slice_last(view, *self.inputs)

    def of_taps(self, view: View) -> View:
        return _slice_last(view, *self.taps)


def _slice_last(view: View, starts: Shape, counts: Shape, steps: Shape) -> View:
    rest = view.ndim - len(starts)
    return view.slice((0,) * rest + starts, view.shape[:rest] + counts, (1,) * rest + steps)


@dataclass(frozen=True)
class _Stride:
    """Keeps the strides at compile time, where dividing by them is cheap."""

    steps: Shape


class Sliding(NamedTuple):
    """`Windows` as a kernel's argument. Its arrays are (..., batch, *positions, channels)."""

    stride: _Stride
    taps: tuple[Any, ...]
    padding: tuple[Any, ...]
    dilation: tuple[Any, ...]

    def under(self, x: pl.Array, tap: Sequence[Any], at: Sequence[Any]) -> tuple[pl.Array, list[Any]]:
        """A view of `x` and a place in it, from which a tile holds what `tap` reads for the outputs from `at` on."""
        starts, shape, steps, at = [0] * x.ndim, list(x.shape), [1] * x.ndim, list(at)
        for i, step in enumerate(self.stride.steps):
            axis = x.ndim - 1 - len(tap) + i
            offset = tap[i] * self.dilation[i] - self.padding[i]
            starts[axis], steps[axis] = offset % step, step
            shape[axis] = pl.cdiv(shape[axis] - starts[axis], step)
            at[axis] = at[axis] + offset // step
        return restride(x, starts, shape, steps), at


def covers(sizes: Sequence[Any], corner: Sequence[Any], box: Shape) -> pl.Value:
    """Which places of a box lie within `sizes`, as a tile with one more axis, for the channels."""
    result = as_value(True)
    for axis, (size, start) in enumerate(zip(sizes, corner, strict=True)):
        result = result & inside(positions((*box, 1), axis, start), size)
    return result
