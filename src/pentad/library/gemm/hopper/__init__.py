"""The product of 16-bit floats on Hopper: the copy engine feeds the Tensor Cores through shared memory.

kernel.py     the producer and the consumers
ring.py       the stages and barriers between them
factors.py    `a` and `b` as tensor maps, in any layout
epilogue.py   from sums in registers to outputs in memory
config.py     the sizes of tiles, and the choice among them
"""

from pentad.library.gemm.hopper import factors
from pentad.library.gemm.hopper.config import Config, candidates, choose
from pentad.library.gemm.hopper.epilogue import output_map
from pentad.library.gemm.hopper.kernel import hopper_gemm
from pentad.library.gemm.problem import Product
from pentad.library.gemm.tiles import Tiles
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target

_MOST_BATCH_AXES = 3  # A tensor map has five axes,
_LONGEST_SIDE = 1 << 30  # and coordinates of 32 bits.


def suits(target: Target, product: Product) -> bool:
    return (
        target.has("wgmma")
        and product.dtype.is_half
        and len(product.batch) <= _MOST_BATCH_AXES
        and all(0 < size <= _LONGEST_SIDE for size in (*product.batch, *product.sizes))
        and bool(candidates(target, len(product.epilogue.outputs)))
    )


def schedule(target: Target, product: Product, config: Config | None = None) -> list[Launch]:
    config = config or choose(target, product)
    a, a_copies = factors.prepare(target, product.a)
    b, b_copies = factors.prepare(target, product.b.mT)
    work, maps = product.epilogue.argument(), tuple(map(output_map, product.epilogue.outputs))
    tiles = Tiles.of(product, config)
    blocks = min(tiles.total, target.units // config.cluster) * config.cluster
    multiply = hopper_gemm.bind(
        target, blocks, a, b, work, maps, tiles, config, threads=config.threads, cluster=config.cluster
    )
    return [*a_copies, *b_copies, multiply]
