"""A convolution as its schedules take it, and the units of the cost model that picks one."""

import math
from dataclasses import astuple
from typing import NamedTuple

from pentad.library.conv.windows import Windows
from pentad.library.operands import Fused
from pentad.runtime.target import Target
from pentad.runtime.view import View


def as_images(view: View, groups: int) -> View:
    """(batch, channels, *positions) as (group, batch, *positions, channels)."""
    batch, channels, *positions = view.shape
    return view.reshape((batch, groups, channels // groups, *positions)).permute([1, 0, *range(3, view.ndim + 1), 2])


def as_filters(view: View, groups: int) -> View:
    """(outputs, inputs, *taps) as (group, *taps, inputs, outputs)."""
    outputs, *rest = view.shape
    return view.reshape((groups, outputs // groups, *rest)).permute([0, *range(3, view.ndim + 1), 2, 1])


class Correlation(NamedTuple):
    """`x` and the epilogue's views are images."""

    x: View
    filters: View
    windows: Windows
    epilogue: Fused

    @property
    def shape(self) -> tuple[int, ...]:
        return self.epilogue.outputs[0].shape

    @property
    def multiplications(self) -> int:
        return math.prod(self.shape) * math.prod(self.filters.shape[1:-1])

    def with_taps_running(self, direction: int) -> "Correlation":
        """The same sum, with taps reversed where needed to give every dilation the sign of `direction`."""
        taps, stride, padding, dilation = astuple(self.windows)
        steps = [-1 if d * direction < 0 else 1 for d in dilation]
        firsts = [k - 1 if step < 0 else 0 for k, step in zip(taps, steps, strict=True)]
        filters = self.filters.slice([0, *firsts, 0, 0], self.filters.shape, [1, *steps, 1, 1])
        padding = tuple(p - first * d for p, first, d in zip(padding, firsts, dilation, strict=True))
        windows = Windows(taps, stride, padding, tuple(direction * abs(d) for d in dilation))
        return self._replace(filters=filters, windows=windows)


def cost(target: Target, multiplications: float, moved: float = 0, launches: int = 1) -> float:
    """A time, counted in the multiply-adds of a large product on plain cores. `moved` counts elements."""
    move, launch = (32, 500_000 * target.units) if target.has("threads") else (target.lanes, 20_000 * target.lanes)
    return multiplications + move * moved + launch * launches
