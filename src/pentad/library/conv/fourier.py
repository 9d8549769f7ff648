"""Long filters by the convolution theorem: transform images and filters, multiply, and transform back.

A transform spreads its rounding error evenly over an image, which would drown a quiet stretch beside a loud one. Such
an image raises the alarm, as does a result that is not finite.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pentad import lang as pl
from pentad.library import fft, fused
from pentad.library.conv import problem
from pentad.library.conv.problem import Correlation
from pentad.library.fft import signals
from pentad.library.fft.signals import Signal
from pentad.library.operands import Function, Fused
from pentad.library.precision import magnitude
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_FEWEST_TAPS = 32
_WIDEST_RANGE = 64  # Between the largest magnitudes of an image and of its quietest stretch.
_MOST_SCRATCH = 1 << 26  # Elements, beyond a few copies of the images.


def _lengths(task: Correlation) -> list[int]:
    """With its taps running backwards, output o is point o × stride - padding of the whole convolution.

    A transform convolves in a circle. These lengths are enough that what wraps round misses the outputs.
    """
    w = task.windows
    axes = zip(task.x.shape[2:-1], task.shape[2:-1], w.taps, w.stride, w.padding, strict=True)
    return [fft.fast_length(max(size + k - 1 + p, (count - 1) * s - p + 1, size, k)) for size, count, k, s, p in axes]


def cost(target: Target, task: Correlation) -> float:
    task = task.with_taps_running(-1)
    windows = task.windows
    groups, batch, *_, inputs = task.x.shape
    outputs = task.shape[-1]
    if math.prod(windows.taps) < _FEWEST_TAPS or set(windows.dilation) != {-1} or max(windows.padding) > 0:
        return math.inf
    points, axes = groups * math.prod(_lengths(task)), len(windows.taps)
    if points * inputs * outputs > _MOST_SCRATCH + 4 * task.x.size:
        return math.inf
    transformed = points * (batch * (inputs + outputs) + inputs * outputs)
    multiplications = 10 * transformed * math.log2(points / groups) + 32 * points * batch * inputs * outputs
    return problem.cost(target, multiplications, (4 + 2 * axes) * transformed, 8 + 6 * axes)


def _spectrum(target: Target, x: View, lengths: Sequence[int], launches: list[Launch]) -> Signal:
    """Along the last axes. That of real numbers is symmetric, so half of the last axis is enough."""
    signal: Signal = (x,)
    for axis in range(-1, -1 - len(lengths), -1):
        shape = list(signal[0].shape)
        shape[axis] = lengths[axis] // 2 + 1 if axis == -1 else lengths[axis]
        transformed = signals.empty(shape, x.dtype)
        launches += fft.transform(target, signal, transformed, axis, lengths[axis], -1)
        signal = transformed
    return signal


@dataclass(frozen=True)
class _Product:
    imaginary: bool

    def __call__(self, a: pl.Value, b: pl.Value, c: pl.Value, d: pl.Value, k: pl.Value, n: pl.Value) -> list[pl.Value]:
        part = pl.fma(a, d, b * c) if self.imaginary else pl.fma(a, c, -(b * d))
        return [pl.where((k == 0) | (2 * k == n), part, part + part)]  # A frequency stands for its mirror image too.


@dataclass(frozen=True)
class _Checked:
    """An epilogue, and whether the sum is not finite."""

    function: Function

    def __call__(self, total: pl.Value, *inputs: pl.Value) -> Sequence[pl.Value]:
        return [*self.function(total, *inputs), ~(abs(total) < math.inf)]


def _is_quiet(stretch: pl.Value, image: pl.Value) -> Sequence[pl.Value]:
    return [stretch, stretch * _WIDEST_RANGE < image]


def _check_range(target: Target, x: View, taps: Sequence[int], alarm: View) -> list[Launch]:
    """`x` is (group, batch, channel, *positions). Every window inside it holds a whole stretch."""
    sides = [min(pl.cdiv(k, 2), size) for k, size in zip(taps, x.shape[3:], strict=True)]
    cuts = [(size // side, side) for size, side in zip(x.shape[3:], sides, strict=True)]
    whole = x.crop((*x.shape[:3], *map(math.prod, cuts))).reshape(sum(cuts, x.shape[:3]))
    stretches = View.empty(sum(((count, 1) for count, _ in cuts), x.shape[:3]), x.dtype)
    images = View.empty((*x.shape[:3], *[1] * len(cuts)), x.dtype)
    repeated = images.reshape((*images.shape, *[1] * len(cuts))).broadcast_to(stretches.shape)
    return [
        *fused.reduce(target, Fused(magnitude, (whole,), (stretches,)), range(4, whole.ndim, 2), "max"),
        *fused.reduce(target, Fused(magnitude, (x,), (images,)), range(3, x.ndim), "max"),
        *fused.elementwise(target, Fused(_is_quiet, (stretches, repeated), (stretches,)), alarm),
    ]


def schedule(target: Target, task: Correlation, alarm: View) -> list[Launch]:
    task = task.with_taps_running(-1)
    x, filters, windows, epilogue = task
    groups, batch, *_, inputs = x.shape
    outputs = task.shape[-1]
    lengths = _lengths(task)
    last = x.ndim - 1
    x = x.permute([0, 1, last, *range(2, last)])
    filters = filters.permute([0, last, last - 1, *range(1, last - 1)])
    epilogue = epilogue.map(lambda view: view.permute([0, 1, last, *range(2, last)]))
    launches = _check_range(target, x, windows.taps, alarm)
    of_x, of_filters = (_spectrum(target, view, lengths, launches) for view in (x, filters))

    frequencies = of_x[0].shape[3:]
    shape = (groups, batch, outputs, inputs, *frequencies)
    factors = [part.reshape((groups, batch, 1, inputs, *frequencies)).broadcast_to(shape) for part in of_x]
    factors += [part.reshape((groups, 1, outputs, inputs, *frequencies)).broadcast_to(shape) for part in of_filters]
    operands = (*factors, signals.counter(shape, -1), signals.number(shape, lengths[-1]))
    signal = signals.empty((groups, batch, outputs, *frequencies), x.dtype)
    for i, part in enumerate(signal):
        work = Fused(_Product(i == 1), operands, (part.reshape((groups, batch, outputs, 1, *frequencies)),))
        launches += fused.reduce(target, work, [3], "add") if inputs > 1 else fused.elementwise(target, work)

    counts = epilogue.outputs[0].shape
    for axis, (n, step, padding) in enumerate(zip(lengths, windows.stride, windows.padding, strict=True), 3):
        sizes = list(signal[0].shape)
        sizes[axis] = (counts[axis] - 1) * step - padding + 1
        result = signals.empty(sizes, x.dtype)[: 1 if axis == last else 2]
        launches += fft.transform(target, signal, result, axis, n, 1, 1 / n)
        starts, steps = [0] * x.ndim, [1] * x.ndim
        starts[axis], sizes[axis], steps[axis] = -padding, counts[axis], step
        signal = signals.each(result, lambda view: view.slice(starts, sizes, steps))
    finish = Fused(_Checked(epilogue.function), (*signal, *epilogue.inputs), epilogue.outputs)
    return [*launches, *fused.elementwise(target, finish, alarm)]
