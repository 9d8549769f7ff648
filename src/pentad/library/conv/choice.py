"""Picks the schedule of a convolution.

The matrix product's kernels take it where they can. Otherwise a cost model weighs the direct sum against Winograd's
and Fourier's transforms. If one of those meets numbers that it cannot handle, it raises an alarm, and the direct
sum, which is queued behind it, does the work again.
"""

import math
from types import ModuleType

from pentad.ir.types import float32
from pentad.library import precision, scratchpads
from pentad.library.conv import depthwise, fourier, hopper, portable, unfolded, winograd
from pentad.library.conv.problem import Correlation, as_filters, as_images, cost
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
    """Each phase of the inputs is a convolution of the gradient, with inputs and outputs exchanged."""
    launches = []
    for phase in windows.phases(epilogue.outputs[0].shape[2:]):
        filters = as_filters(phase.of_taps(weight), groups).mT
        launches += _correlate(target, gradient, filters, phase.windows, epilogue.map(phase.of_inputs), method)
    return launches


def conv_weight_gradient(
    target: Target, x: View, gradient: View, windows: Windows, groups: int, out: View, method: Method | None
) -> list[Launch]:
    if out.size == 0:
        return []
    before: list[Launch] = []
    if x.dtype is float32 and method and method is not EXACT and x.size:
        x, of_x = precision.rounded(target, x, method, 0, range(x.ndim))
        gradient, of_gradient = precision.rounded(target, gradient, method, 1, range(x.ndim))
        before = [*of_x, *of_gradient]
    x = as_images(x, groups)
    gradient = as_images(gradient, groups)
    out = as_filters(out, groups)
    return [*before, *_direct(target, out).weight_gradient(target, x, gradient, windows, out)]


def _direct(target: Target, filters: View) -> ModuleType:
    """The faster of the two schedules that every device has."""
    return min((portable, depthwise), key=lambda kind: kind.slowness(target, filters))


def _direct_cost(target: Target, task: Correlation) -> float:
    slowness = _direct(target, task.filters).slowness(target, task.filters)
    if _unfolds(target, task):
        slowness = min(slowness, unfolded.slowness(target, task.filters))
    return cost(target, slowness * task.multiplications, task.x.size + math.prod(task.shape))


def _unfolds(target: Target, task: Correlation) -> bool:
    x, filters, _, epilogue = task
    return filters.shape[0] == 1 and unfolded.suits(target, x, filters, epilogue)


def _only_group(view: View) -> View:
    return view.reshape(view.shape[1:])


def _correlate(
    target: Target, x: View, filters: View, windows: Windows, epilogue: Fused, method: Method | None
) -> list[Launch]:
    if epilogue.outputs[0].size == 0:
        return []
    groups = filters.shape[0]
    task = Correlation(as_images(x, groups), filters, windows, epilogue.map(lambda view: as_images(view, groups)))
    if groups == 1 and filters.size and (launches := _as_product(target, task, method)):
        return launches
    if not (x.size and filters.size and method) or x.dtype.is_half:
        return _directly(target, task)
    if x.dtype is float32 and method is not EXACT:
        x, of_x = precision.rounded(target, task.x, method, 0, range(task.x.ndim))
        filters, of_filters = precision.rounded(target, filters, method, 1, range(1, filters.ndim - 1))
        return [*of_x, *of_filters, *_directly(target, task._replace(x=x, filters=filters))]
    best = min((winograd, fourier), key=lambda kind: kind.cost(target, task))
    if target.has("scratchpads") or best.cost(target, task) >= _direct_cost(target, task):
        return _directly(target, task)
    alarm, launches = precision.new_alarm(target)
    otherwise = _direct(target, filters).schedule(target, task, Guard(alarm, True))
    return [*launches, *best.schedule(target, task, alarm), *otherwise]


def _directly(target: Target, task: Correlation) -> list[Launch]:
    groups, *_, inputs, outputs = task.filters.shape
    if _unfolds(target, task):
        x, filters, windows, epilogue = task.with_taps_running(1)
        return unfolded.schedule(target, _only_group(x), _only_group(filters), windows, epilogue.map(_only_group))
    if target.has("scratchpads") and groups > 1 and inputs == outputs == 1:
        x, filters, windows, epilogue = task.with_taps_running(1)
        weights = _groups_last(filters.reshape(filters.shape[:-1]))
        launches = scratchpads.slide(target, _groups_last(x), weights, windows, "add", epilogue.map(_groups_last))
    else:
        launches = scratchpads.correlation(target, task) if target.has("scratchpads") else []
    return launches or _direct(target, task.filters).schedule(target, task)


def _groups_last(view: View) -> View:
    """Where each has one channel, the groups take its place."""
    return view.reshape(view.shape[:-1]).permute([*range(1, view.ndim - 1), 0])


def _as_product(target: Target, task: Correlation, method: Method | None) -> list[Launch]:
    """By the matrix product's kernels, or nothing if they cannot do it."""
    images, epilogue = _only_group(task.x), task.epilogue.map(_only_group)
    if launches := _pointwise(target, images, _only_group(task.filters), task.windows, epilogue, method):
        return launches
    _, filters, windows, _ = task.with_taps_running(1)
    weights = _only_group(filters).permute([filters.ndim - 2, *range(filters.ndim - 2)])  # (outputs, *taps, inputs)
    if not (method and hopper.suits(target, images, weights, windows, epilogue)):
        return []
    if images.dtype is not float32:
        return hopper.schedule(target, Pieces((images,), (weights,), ((0, 0),)), windows, epilogue, None)
    product = hopper.product_of(images, weights, hopper.as_matrices(epilogue) or epilogue)
    if not refine.suits(target, product, method, images.size + weights.size, weights.size / product.b.size):
        return []
    launches, alarm = _by_pieces(target, images, weights, windows, epilogue, method)
    return [*launches, *(portable.schedule(target, task, Guard(alarm, True)) if alarm else ())]


def _pointwise(
    target: Target, x: View, filters: View, windows: Windows, epilogue: Fused, method: Method | None
) -> list[Launch]:
    """One tap on every pixel is a plain matrix product, if strides can express its operands."""
    is_product = windows.is_pointwise and x.shape[:-1] == epilogue.outputs[0].shape[:-1]
    matrices = hopper.as_matrices(epilogue) if is_product else None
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
    pieces = Pieces(a.pieces, b.pieces, method.terms)
    guard = Guard(alarm, False) if alarm else None
    return [*launches, *a.launches, *b.launches, *hopper.schedule(target, pieces, windows, epilogue, guard)], alarm
