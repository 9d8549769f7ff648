"""Picks the kernel of a convolution. It may be a plain product, Hopper's, or the portable one."""

from dataclasses import replace

from pentad.ir.types import float32
from pentad.library import precision
from pentad.library.conv import hopper, portable
from pentad.library.conv.portable import as_filters, as_images
from pentad.library.conv.windows import Windows
from pentad.library.gemm import gemm, refine
from pentad.library.gemm.problem import Guard, Pieces
from pentad.library.operands import Fused
from pentad.library.precision import EXACT, Method
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


def conv(
    target: Target, x: View, weight: View, windows: Windows, groups: int, epilogue: Fused, method: Method | None
) -> list[Launch]:
    return _correlate(target, x, as_filters(weight, groups), windows, epilogue, method)


def conv_input_gradient(
    target: Target, gradient: View, weight: View, windows: Windows, groups: int, epilogue: Fused, method: Method | None
) -> list[Launch]:
    launches = []
    for phase in windows.phases(epilogue.outputs[0].shape[2:]):
        filters = as_filters(phase.of_taps(weight), groups).mT
        launches += _correlate(target, gradient, filters, phase.windows, epilogue.map(phase.of_inputs), method)
    return launches


def conv_weight_gradient(
    target: Target, x: View, gradient: View, windows: Windows, groups: int, out: View, method: Method | None
) -> list[Launch]:
    before: list[Launch] = []
    if x.dtype is float32 and method and method is not EXACT and x.size:
        x, of_x = precision.rounded(target, x, method, 0, range(x.ndim))
        gradient, of_gradient = precision.rounded(target, gradient, method, 1, range(x.ndim))
        before = [*of_x, *of_gradient]
    return [*before, *portable.weight_gradient(target, x, gradient, windows, groups, out)]


def _only_group(view: View) -> View:
    return view.reshape(view.shape[1:])


def _forwards(filters: View, windows: Windows) -> tuple[View, Windows]:
    """The filters as (outputs, *taps, inputs), with the taps turned round along each axis that runs backwards."""
    filters = _only_group(filters).permute([filters.ndim - 2, *range(filters.ndim - 2)])
    reaches = [min(d, 0) * (taps - 1) for d, taps in zip(windows.dilation, windows.taps, strict=True)]
    starts = [0, *(taps - 1 if d < 0 else 0 for d, taps in zip(windows.dilation, windows.taps, strict=True)), 0]
    padding = tuple(pad - reach for pad, reach in zip(windows.padding, reaches, strict=True))
    turned = filters.slice(starts, filters.shape, [1, *(-1 if d < 0 else 1 for d in windows.dilation), 1])
    return turned, replace(windows, padding=padding, dilation=tuple(map(abs, windows.dilation)))


def _correlate(
    target: Target, x: View, filters: View, windows: Windows, epilogue: Fused, method: Method | None
) -> list[Launch]:
    if epilogue.outputs[0].size == 0:
        return []
    groups = filters.shape[0]
    x, epilogue = as_images(x, groups), epilogue.map(lambda view: as_images(view, groups))
    if groups == 1 and filters.size:
        images, own = _only_group(x), epilogue.map(_only_group)
        if launches := _pointwise(target, images, _only_group(filters), windows, own, method):
            return launches
        weights, forwards = _forwards(filters, windows)
        if method and hopper.suits(target, images, weights, forwards, own):
            if x.dtype is not float32:
                return hopper.schedule(target, Pieces((images,), (weights,), ((0, 0),)), forwards, own, None)
            if refine.suits(target, hopper.product_of(images, weights, hopper.as_matrices(own) or own), method):
                launches, alarm = _by_pieces(target, images, weights, forwards, own, method)
                guard = Guard(alarm, True)
                return [*launches, *(portable.correlate(target, x, filters, windows, epilogue, guard) if alarm else ())]
    before: list[Launch] = []
    if x.dtype is float32 and method and method is not EXACT and x.size and filters.size:
        x, of_x = precision.rounded(target, x, method, 0, range(x.ndim))
        filters, of_filters = precision.rounded(target, filters, method, 1, range(1, filters.ndim - 1))
        before = [*of_x, *of_filters]
    return [*before, *portable.correlate(target, x, filters, windows, epilogue)]


def _pointwise(
    target: Target, x: View, filters: View, windows: Windows, epilogue: Fused, method: Method | None
) -> list[Launch]:
    """One tap on every pixel is a plain matrix product, if strides can express its operands."""
    is_pointwise = {*windows.taps, *windows.stride} == {1} and not any(windows.padding)
    matrices = hopper.as_matrices(epilogue) if is_pointwise and x.shape[:-1] == epilogue.outputs[0].shape[:-1] else None
    pixels = matrices and x.try_reshape((*matrices.outputs[0].shape[:-1], x.shape[-1]))
    if not (matrices and pixels):
        return []
    weights = filters.reshape(filters.shape[-2:]).broadcast_to((*pixels.shape[:-2], *filters.shape[-2:]))
    return gemm(target, pixels, weights, matrices, method=method)


def _by_pieces(
    target: Target, x: View, weights: View, windows: Windows, epilogue: Fused, method: Method
) -> tuple[list[Launch], View | None]:
    """As `gemm/refine.py` does for a product. All the images share one scale, and each filter has its own."""
    alarm, launches = precision.new_alarm(target) if method.is_refined else (None, [])
    a = precision.split(target, x, method, 0, alarm, True, range(x.ndim))
    b = precision.split(target, weights, method, 1, alarm, True, range(1, x.ndim))
    if method.scales:
        epilogue = precision.scaled_back(epilogue, a.largest[0], b.largest[0].reshape(weights.shape[:1]))
    pieces, guard = Pieces(a.pieces, b.pieces, method.terms), Guard(alarm, False) if alarm else None
    return [*launches, *a.launches, *b.launches, *hopper.schedule(target, pieces, windows, epilogue, guard)], alarm
