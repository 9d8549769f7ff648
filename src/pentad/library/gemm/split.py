"""Split-K: a result with too few tiles to fill a GPU shares out the summed axis too, as does a CPU's thin product.

The parts of k become a batch of products, whose sums a last kernel adds up in a fixed order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.library import fused
from pentad.library.gemm.problem import Product
from pentad.library.operands import Function, Fused, unchanged
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_STEP = 64  # A part is a multiple of this long, which keeps the factors aligned.
_SHORTEST, _MOST_PARTS = 512, 256
_MOST_FUSED = 8  # More parts are reduced by a kernel of their own.


def lengths(product: Product) -> list[int]:
    """The lengths of a part that are worth trying, from the longest."""
    k = product.sizes[2]
    counts = [*range(2, 17), *range(20, _MOST_PARTS + 1, 4)]
    return list(dict.fromkeys(pl.cdiv(k, count * _STEP) * _STEP for count in counts if k >= count * _SHORTEST))


def to_fill(target: Target, product: Product, programs: int) -> int | None:
    """A length for a kernel of which a multiprocessor runs several `programs` at once, or None if they suffice."""
    k, wanted = product.sizes[2], 4 * target.units // programs
    fitting = [length for length in lengths(product) if pl.cdiv(k, length) <= wanted]
    return fitting[-1] if fitting and programs <= target.units else None


def in_parts(product: Product, length: int) -> tuple[list[Product], View]:
    """A batch of whole parts, and perhaps a shorter last one; and their sums, with the part as the first axis."""
    out, k = product.epilogue.outputs[0], product.sizes[2]
    sums = View.empty((pl.cdiv(k, length), *out.shape), accumulator(product.dtype))

    def parts(first: int, count: int, size: int) -> Product:
        def of_a(a: View) -> View:
            step, shape = a.strides[-1] * length, (count, *a.shape[:-1], size)
            return replace(a, shape=shape, strides=(step, *a.strides), offset=a.offset + first * step)

        own = Fused.store(sums.slice([first, *[0] * out.ndim], (count, *out.shape)))
        return replace(product.map_factors(of_a, lambda b: of_a(b.mT).mT), epilogue=own)

    whole, rest = divmod(k, length)
    return [parts(0, whole, length), *([parts(whole, 1, rest)] if rest else [])], sums


@dataclass(frozen=True)
class _AfterAdding:
    """An epilogue whose first `count` inputs are the parts of its sum."""

    count: int
    function: Function

    def __call__(self, first: pl.Value, *inputs: pl.Value) -> Sequence[pl.Value]:
        return self.function(sum(inputs[: self.count - 1], first), *inputs[self.count - 1 :])


def schedule(
    target: Target, product: Product, length: int, multiply: Callable[[Product], list[Launch]]
) -> list[Launch]:
    products, sums = in_parts(product, length)
    launches = [launch for part in products for launch in multiply(part)]
    epilogue = product.epilogue
    if sums.shape[0] > _MOST_FUSED:
        many, sums = sums, View.empty((1, *sums.shape[1:]), sums.dtype)
        launches += fused.reduce(target, Fused(unchanged, (many,), (sums,)), [0], "add")
    work = Fused(_AfterAdding(sums.shape[0], epilogue.function), (*sums.unstack(), *epilogue.inputs), epilogue.outputs)
    return [*launches, *fused.elementwise(target, work)]
