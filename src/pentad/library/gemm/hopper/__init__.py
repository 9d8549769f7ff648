"""The product on Hopper: the copy engine feeds the Tensor Cores through shared memory.

kernel.py     the producer and the consumers
ring.py       the stages and barriers between them
factors.py    `a` and `b` as tensor maps, in any layout
epilogue.py   from sums in registers to outputs in memory
config.py     the sizes of tiles, and the choice among them
"""

import itertools
from collections.abc import Sequence
from typing import Any

from pentad.ir.types import float32, int8
from pentad.library.gemm import split
from pentad.library.gemm.hopper import factors
from pentad.library.gemm.hopper.config import Config, candidates, choose, cycles
from pentad.library.gemm.hopper.epilogue import output_map
from pentad.library.gemm.hopper.kernel import hopper_gemm
from pentad.library.gemm.problem import Product
from pentad.library.gemm.tiles import Tiles
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target

_MOST_BATCH_AXES = 3  # A tensor map has five axes,
_LONGEST_SIDE = 1 << 30  # and coordinates of 32 bits.
_CYCLES_TO_LAUNCH, _ADDED_BYTES = 4000, 20  # The second is of partial sums, by a multiprocessor in a cycle.
_LEAST_GAIN = 2  # The model was fitted on a full chip. On a half-empty one, each block loads much faster.
_LEAST_GAIN_OF_PIECES = 1.1


def suits(target: Target, product: Product) -> bool:
    return (
        target.has("wgmma")
        and (product.dtype.is_half or product.dtype in (int8, float32))  # Float32 is TF32 here.
        and len(product.batch) <= _MOST_BATCH_AXES
        and all(0 < size <= _LONGEST_SIDE for size in (*product.batch, *product.sizes))
        and bool(candidates(target, len(product.epilogue.outputs), product))
    )


def schedule(target: Target, product: Product, config: Config | None = None) -> list[Launch]:
    config = config or choose(target, product)
    a, a_copies = zip(*(factors.prepare(target, piece) for piece in product.as_pieces.a), strict=True)
    b, b_copies = zip(*(factors.prepare(target, piece.mT) for piece in product.as_pieces.b), strict=True)
    return [*itertools.chain(*a_copies, *b_copies), launch(target, product, a, b, config)]


def launch(target: Target, product: Product, a: Sequence[Any], b: Sequence[Any], config: Config) -> Launch:
    """`a` and `b` are the product's pieces as the kernel takes them."""
    work = product.epilogue.argument()
    maps = tuple(map(output_map, product.epilogue.outputs))
    tiles = Tiles.of(product, config)
    blocks = min(tiles.total, target.units // config.cluster) * config.cluster
    arguments = tuple(a), tuple(b), work, maps, tiles, product.guard, config
    return hopper_gemm.bind(target, blocks, *arguments, threads=config.threads, cluster=config.cluster)


def best_part(target: Target, product: Product) -> int | None:
    """The length of the parts into which k is best split, or None."""
    if not suits(target, product) or len(product.batch) == _MOST_BATCH_AXES:
        return None

    def time(length: int | None) -> float:
        parts, sums = split.in_parts(product, length) if length else ([product], None)
        multiplying = sum(_CYCLES_TO_LAUNCH + cycles(target, part, choose(target, part)) for part in parts)
        if sums is None:
            return multiplying
        return gain * (multiplying + _CYCLES_TO_LAUNCH + 4 * sums.size / _ADDED_BYTES / target.units)

    # The tiles of a product of pieces take so long that even a last wave is worth filling.
    largest = candidates(target, len(product.epilogue.outputs), product)[0]
    gain, waves = (_LEAST_GAIN_OF_PIECES, 4) if largest.promotes else (_LEAST_GAIN, 1)
    fills = Tiles.of(product, largest).total >= waves * target.units
    return None if fills else min([None, *split.lengths(product)], key=time)
