"""The product of 16-bit floats on Tensor Cores that single warps drive: Turing's, Ampere's, and all but Hopper's since.

kernel.py     the ring of stages, the warps' fragments, and the epilogue
config.py     the sizes of tiles, and the choice among them
"""

from pentad import lang as pl
from pentad.ir.instructions.matrix import MMA_DEPTHS, mma_feature
from pentad.library import fused
from pentad.library.gemm.ampere.config import RUN, choose, configure
from pentad.library.gemm.ampere.kernel import ampere_gemm
from pentad.library.gemm.problem import Product
from pentad.library.gemm.tiles import Tiles
from pentad.library.gemm.tiling import Tiling
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


def suits(target: Target, product: Product) -> bool:
    dtype = product.dtype
    return dtype.is_half and target.has(mma_feature(dtype, MMA_DEPTHS[dtype][0])) and product.sizes[2] > 0


def schedule(target: Target, product: Product, tiling: Tiling | None = None) -> list[Launch]:
    config = configure(target, tiling or choose(target, product))
    a, a_copies = _in_runs(target, product.a)
    b, b_copies = _in_runs(target, product.b)
    tiles, work = Tiles.of(product, config), product.epilogue.argument()
    multiply = ampere_gemm.bind(target, tiles.total, a, b.mT, work, tiles, config, threads=config.threads)
    return [*a_copies, *b_copies, multiply]


def _in_runs(target: Target, view: View) -> tuple[View, list[Launch]]:
    """The factor, if its lines in memory are whole, aligned runs. Otherwise a copy that zeros make up to such."""
    if view.strides[-2] == 1 and view.strides[-1] != 1:
        transposed, launches = _in_runs(target, view.mT)
        return transposed.mT, launches
    *outer, length = view.shape
    if view.starts_aligned and view.strides[-1] == 1 and not any(n % RUN for n in (*view.strides[:-1], length)):
        return view, []
    source = view.without_repeats()
    padded = View.empty((*source.shape[:-1], pl.cdiv(length, RUN) * RUN), view.dtype)
    launches = fused.copy(target, source, padded.crop(source.shape))
    if length % RUN:
        margin = padded.slice([*[0] * len(outer), length], (*source.shape[:-1], -length % RUN))
        launches += fused.clear(target, margin)
    return padded.broadcast_to((*outer, padded.shape[-1])), launches
