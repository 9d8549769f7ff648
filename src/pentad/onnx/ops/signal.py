"""Fourier transforms. ONNX keeps a complex number's two parts along a last axis."""

import pentad as pt
from pentad.errors import ShapeError
from pentad.graph.elementwise import make_complex
from pentad.graph.promotion import resolve_axis
from pentad.onnx.elements import dtype_of
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.arithmetic import cast, widened
from pentad.onnx.registry import op
from pentad.tensor.handle import Tensor, apply


def _numbers(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ShapeError(f"A signal's last axis holds its real part, or both parts, but the shape is {x.shape}.")
    parts = pt.unstack(widened(x), axis=-1)
    return apply(make_complex, parts) if parts[1:] else parts[0]


def _parts(z: Tensor, like: Tensor) -> Tensor:
    return cast(pt.stack((pt.real(z), pt.imag(z)) if z.dtype.is_complex else (z,), axis=-1), like.dtype)


def _spectrum(signal: Tensor, size: int, axis: int, onesided: bool) -> Tensor:
    z = (pt.fft.rfft if onesided else pt.fft.fft)(signal, n=size, axis=axis)
    if signal.dtype.is_complex:
        return z
    # A real signal's frequencies 0 and size / 2 are real. The transform leaves its rounding errors beside them.
    frequencies = pt.reshape(pt.arange(z.shape[axis]), (-1, *[1] * (z.ndim - axis - 1)))
    return apply(make_complex, (pt.real(z), pt.where(2 * frequencies % size == 0, 0, pt.imag(z))))


@op("DFT", host=(1, 2), were_attributes={"axis": 2})
def fourier(node: Node, x: Tensor, length: HostArray | None = None, along: HostArray | None = None) -> Tensor:
    if (axis := resolve_axis(node.op, -2 if along is None else along.item(), x.shape)) == x.ndim - 1:
        raise ShapeError("The last axis holds the parts of complex numbers, and cannot be transformed.")
    if not node["inverse"]:
        size = x.shape[axis] if length is None else length.item()
        return _parts(_spectrum(_numbers(x), size, axis, node["onesided"]), x)
    transform = pt.fft.irfft if node["onesided"] else pt.fft.ifft
    return _parts(transform(_numbers(x), n=None if length is None else length.item(), axis=axis), x)


@op("STFT", host=(1, 3))
def short_time_fourier(
    node: Node, x: Tensor, step: HostArray, window: Tensor | None = None, length: HostArray | None = None
) -> Tensor:
    signal = _numbers(x[..., None] if x.ndim == 2 else x)  # PyTorch leaves out the axis of the parts.
    size = length.item() if length is not None else signal.shape[1] if window is None else window.size
    if step.item() < 1 or not 0 < size <= signal.shape[1] or (window is not None and window.shape != (size,)):
        raise ShapeError(f"Frames of {size} at steps of {step.item()} do not fit the signal {x.shape} or the window.")
    frames = signal[:, pt.arange(0, signal.shape[1] - size + 1, step.item())[:, None] + pt.arange(size)]
    return _parts(_spectrum(frames if window is None else frames * widened(window), size, 2, node["onesided"]), x)


@op("MelWeightMatrix", host=(0, 1))
def mel_weights(
    node: Node, bands: HostArray, length: HostArray, rate: Tensor, lowest: Tensor, highest: Tensor
) -> Tensor:
    """A triangle for each band, whose corners are whole bins at even steps of the mel scale."""
    count, (low, high) = bands.item() + 2, (pt.log1p(cast(hertz, pt.float64) / 700) for hertz in (lowest, highest))
    hertz = 700 * pt.expm1(low + pt.arange(count, dtype=pt.float64) * ((high - low) / count))
    corners, bins = pt.floor((length.item() + 1) * hertz / rate), pt.arange(length.item() // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = pt.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return cast(pt.where(bins == peak, 1, pt.maximum(slopes, 0)), dtype_of(node["output_datatype"]))
