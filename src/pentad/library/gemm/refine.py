"""A float32 product as several narrow ones on Tensor Cores. `library/precision.py` cuts the factors.

Pieces cannot stand for an infinity, whose residual is NaN. So cutting raises an alarm at such an element. Two products
follow, one of pieces and one on plain cores, and each first looks whether it is the one to run. The host never waits.
"""

import math
from dataclasses import replace

from pentad import lang as pl
from pentad.ir.instructions.matrix import mma_depth
from pentad.library import precision
from pentad.library.gemm import hopper, portable
from pentad.library.gemm.problem import Guard, Pieces, Product
from pentad.library.precision import EXACT, Method
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target

# What a multiprocessor of an H100 does in a cycle, in whole kernels.
_PLAIN_MULTIPLY_ADDS, _TENSOR_MULTIPLY_ADDS, _BYTES = 80, 1600, 11
_CYCLES_TO_LAUNCH = 20_000  # The four further kernels.
_SIDE = 64  # Of the smallest tile of either kind of product.


def suits(target: Target, product: Product, method: Method, elements: int = 0, share: float = 1) -> bool:
    """Whether Tensor Cores can run the method and, for the default, are faster than plain cores.

    A convolution has fewer `elements` to cut than its product, of whose work plain cores would do only a `share`.
    """
    if method.dtype is pl.float32:
        return hopper.suits(target, product)
    if not (mma_depth(method.dtype, target.features) and product.sizes[2]):
        return False
    return method is not EXACT or (target.has("strong_mma") and _pays(target, product, method, elements, share))


def _pays(target: Target, product: Product, method: Method, elements: int, share: float) -> bool:
    m, n, k = product.sizes
    tiles = product.batches * pl.cdiv(m, _SIDE) * pl.cdiv(n, _SIDE)
    each = math.ceil(product.batches * m * n / _SIDE**2 / target.units)
    plain = each * _SIDE**2 * k / min(_PLAIN_MULTIPLY_ADDS, 12 + 20 * each)  # Few blocks cannot hide their waits.
    multiplying = pl.cdiv(tiles, target.units) * _SIDE**2 * max(k, _SIDE) * len(method.terms) / _TENSOR_MULTIPLY_ADDS
    cutting = (elements or product.batches * (m + n) * k) * 10 / _BYTES / target.units  # Reads 4 bytes, and writes 6.
    return _CYCLES_TO_LAUNCH + cutting + multiplying < share * plain


def _sides(product: Product) -> tuple[int, int]:
    """Which of the user's operands `a` and `b` are."""
    return (1, 0) if product.is_transposed else (0, 1)


def cut(target: Target, product: Product, method: Method) -> tuple[list[Launch], Product, list[Launch]]:
    """The launches that make the pieces, their product, and the launches that stand in for it after an alarm."""
    alarm, launches = precision.new_alarm(target) if method.is_refined else (None, [])
    (left, right), last = _sides(product), [product.a.ndim - 1]
    by_rows = method.dtype is pl.float32  # `wgmma` transposes only 16-bit elements.
    a = precision.split(target, product.a, method, left, alarm, by_rows, last)
    b = precision.split(target, product.b.mT, method, right, alarm, by_rows, last)
    epilogue, of_b = product.epilogue, tuple(piece.mT for piece in b.pieces)
    if method.scales:
        epilogue = precision.scaled_back(epilogue, a.largest[0], b.largest[0].mT)
    pieces = Pieces(a.pieces, of_b, tuple((term[left], term[right]) for term in method.terms))
    narrow = Product(a.pieces[0], of_b[0], epilogue, pieces=pieces, guard=Guard(alarm, False) if alarm else None)
    otherwise = portable.schedule(target, replace(product, guard=Guard(alarm, True))) if alarm else []
    return [*launches, *a.launches, *b.launches], narrow, otherwise


def round_factors(target: Target, product: Product, method: Method) -> tuple[list[Launch], Product]:
    """For a device without the Tensor Cores, so that a method's errors can be studied anywhere."""
    (left, right), last = _sides(product), product.a.ndim - 1
    a, a_launches = precision.rounded(target, product.a, method, left, [last])
    b, b_launches = precision.rounded(target, product.b, method, right, [last - 1])
    return [*a_launches, *b_launches], replace(product, a=a, b=b)
