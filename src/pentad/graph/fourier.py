"""Discrete Fourier transforms. One op does them all, and its derivative is itself."""

from collections.abc import Sequence

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph.elementwise import astype, equal, where
from pentad.graph.indexing import take
from pentad.graph.node import Gradients, LibraryOp, Node, Result, op
from pentad.graph.promotion import resolve_axes
from pentad.graph.sources import Iota, Number
from pentad.graph.views import Slice, resized
from pentad.ir.types import DType, Shape, accumulator, complex_of, float64, int64
from pentad.library import fft
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

NORMS = {"backward": 0, "ortho": 0.5, "forward": 1}  # A forward transform of n points is divided by this power of n.


@op
class Fourier(LibraryOp):
    """scale × Σ x[j] exp(sign × 2πi j k / length) along `axis`, for k below `kept`. The input may be real or short."""

    axis: int
    length: int
    sign: int
    scale: float
    kept: int
    real: bool  # Gives only the real part.
    takes_epilogue = False
    takes_complex = True

    def infer(self, x: Node) -> Result:
        return resized(x.shape, self.axis, self.kept), x.dtype.part if self.real else complex_of(x.dtype.part)

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        x, out = inputs[0].parts, epilogue.outputs
        return fft.transform(target, x, out, self.axis, self.length, self.sign, self.scale)

    def flops(self, node: Node) -> int:
        return node.size // self.kept * fft.flops(self.length)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        (x,) = node.inputs
        return [Fourier(self.axis, self.length, -self.sign, self.scale, x.shape[self.axis], x.dtype.is_float)(gradient)]


def _cropped(x: Node, axis: int, size: int) -> Node:
    return x if x.shape[axis] <= size else Slice((0,) * x.ndim, resized(x.shape, axis, size), (1,) * x.ndim)(x)


def _doubled(x: Node, axis: int, length: int) -> Node:
    """Each frequency of a real signal's spectrum stands for its mirror image too, unless it is its own."""
    k = Iota(resized((1,) * x.ndim, axis, x.shape[axis]), int64)()
    return where(equal(k, 0) | equal(2 * k, length), x, x + x)


def transform(x: Node, name: str, lengths: Shape | None, axes: Shape | None, norm: str) -> Node:
    """The function `name` of `pentad.fft`. A length of -1 is the input's own."""
    inverse = name.startswith("i")
    from_real, to_real = name.startswith(("rfft", "ihfft")), name.startswith(("irfft", "hfft"))
    if from_real and x.dtype.is_complex:
        raise DTypeError(f"{name} takes real numbers, not {x.dtype}.")
    x = x if x.dtype.is_complex else astype(x, accumulator(x.dtype) if x.dtype.is_float else float64)
    axes = tuple(range(-len(lengths), 0)) if axes is None and lengths is not None else axes
    if lengths is not None and len(axes or ()) != len(lengths):
        raise ArgumentError(f"{name} needs one of `axes` for each of the lengths {lengths}.")
    if not (axes := resolve_axes(name, axes, x.shape)):
        raise ShapeError(f"{name} needs at least one axis.")
    sizes = [x.shape[axis] if n == -1 else n for axis, n in zip(axes, lengths or [-1] * len(axes), strict=True)]
    if to_real and lengths is None:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if min(sizes) < 1:
        raise ArgumentError(f"{name} cannot transform {min(sizes)} points of a tensor of shape {x.shape}.")
    # Half a spectrum lies along the last axis, so that one comes next to the real signal.
    for axis, n in list(zip(axes, sizes, strict=True))[:: 1 if to_real else -1]:
        is_half, half = axis == axes[-1], n // 2 + 1
        x = _doubled(_cropped(x, axis, half), axis, n) if is_half and to_real else _cropped(x, axis, n)
        scale = n ** -(1 - NORMS[norm] if inverse else NORMS[norm])
        x = Fourier(axis, n, 1 if inverse else -1, scale, half if is_half and from_real else n, is_half and to_real)(x)
    return x


def frequencies(spacing: Number, n: int, half: bool, dtype: DType) -> Node:
    k = Iota((n // 2 + 1 if half else n,), int64)()
    return astype(astype(k if half else where(2 * k < n, k, k - n), float64) / n / spacing, dtype)


def shifted(x: Node, name: str, axes: Shape | None) -> Node:
    for axis in resolve_axes(name, axes, x.shape):
        if n := x.shape[axis]:
            x = take(x, Iota((n,), int64, -(n // 2) if name == "fftshift" else n // 2 - n)(), axis)
    return x
