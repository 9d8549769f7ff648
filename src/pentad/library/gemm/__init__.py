"""Matrix products. `gemm` picks a schedule for the device and the shape.

thin, small, hopper, ampere, streamed, packed, portable   the schedules; an accelerator's is in ../scratchpads
refine                                                    float32 as pieces, for Tensor Cores
split                                                     the summed axis in parts
problem, tiling                                           a product; the sizes that a user may choose
tiles, sums                                               on Tensor Cores: the order of tiles, and the epilogue
words, unfolding, ending                                  on a CPU: packed factors, windows, and the epilogue
"""

from dataclasses import replace
from types import ModuleType

from pentad.ir.types import float32
from pentad.library import scratchpads
from pentad.library.gemm import ampere, hopper, packed, portable, refine, small, split, streamed, thin
from pentad.library.gemm.problem import Product
from pentad.library.gemm.tiling import Tiling
from pentad.library.operands import Fused
from pentad.library.precision import EXACT, Method
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

# In order of preference. Each has `suits(target, product)` and `schedule(target, product)`.
_SCHEDULES = (thin, small, hopper, ampere, streamed, packed, portable)
_LONGEST_SUM = 1 << 15  # Added up in one go, more terms would drift.


def gemm(
    target: Target, a: View, b: View, epilogue: Fused, tiling: Tiling | None = None, method: Method | None = EXACT
) -> list[Launch]:
    """epilogue(a @ b) for a of shape (..., m, k) and b of shape (..., k, n), with the same batch axes.

    `method` says how Tensor Cores may multiply float32. With None, they multiply nothing.
    """
    if epilogue.outputs[0].size == 0:
        return []
    product = Product(a, b, epilogue).simplified()
    if tiling:
        return _with_tiling(target, product, tiling)
    if method is None:
        return _whole(target, replace(product, on_plain_cores=True))
    if product.dtype is not float32:
        return _whole(target, product)
    if not thin.suits(target, product) and refine.suits(target, product, method):
        return _by_pieces(target, product, method)
    before, product = ([], product) if method is EXACT else refine.round_factors(target, product, method)
    return [*before, *_whole(target, replace(product, on_plain_cores=True))]


def _with_tiling(target: Target, product: Product, tiling: Tiling) -> list[Launch]:
    if product.dtype.is_half and hopper.suits(target, product):
        return hopper.schedule(target, product, hopper.choose(target, product, tiling))
    return (ampere if ampere.suits(target, product) else portable).schedule(target, product, tiling)


def _whole(target: Target, product: Product) -> list[Launch]:
    """With factors that are not cut into pieces. The summed axis may still be split."""

    def kind_of(part: Product) -> ModuleType:
        options = (thin, streamed, packed, portable) if part.on_plain_cores else _SCHEDULES
        return next(kind for kind in options if kind.suits(target, part))

    if launches := scratchpads.product(target, product):
        return launches
    kind, length = kind_of(product), None
    if kind is hopper:
        length = hopper.best_part(target, product)
    elif kind is thin and target.has("vectors"):
        length = thin.best_part(target, product)
    elif target.has("threads") and split.lengths(product):
        length = split.to_fill(target, product, kind.schedule(target, product)[-1].programs)
    if kind in (thin, portable) and product.dtype.is_float and (length or product.sizes[2]) > _LONGEST_SUM:
        length = _LONGEST_SUM // 8
    if length:
        return split.schedule(target, product, length, lambda part: kind_of(part).schedule(target, part))
    return kind.schedule(target, product)


def _by_pieces(target: Target, product: Product, method: Method) -> list[Launch]:
    def multiply(part: Product) -> list[Launch]:
        before, narrow, otherwise = refine.cut(target, part, method)
        return [*before, *(hopper if hopper.suits(target, narrow) else portable).schedule(target, narrow), *otherwise]

    length = hopper.best_part(target, refine.cut(target, product, method)[1])
    return split.schedule(target, product, length, multiply) if length else multiply(product)
