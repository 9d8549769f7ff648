"""The tiles of the attention kernels."""

from typing import NamedTuple

from pentad.ir.instructions.matrix import mma_depth
from pentad.library.attention.scores import Operands
from pentad.library.sizes import covering
from pentad.runtime.target import Target

LARGEST_HEAD = 256
_HEADS = (16, 32, 48, 64, 80, 96, 128, 160, 192, LARGEST_HEAD)
# A GPU takes the first `own` and `step` that fit in its shared memory.
_ON_TENSOR_CORES = ((64, 64), (64, 32), (64, 16), (32, 16), (16, 16))
_ON_PLAIN_CORES = ((64, 32), (32, 32), (16, 16), (8, 8), (4, 4))
_FACTORS = {"forward": (1, 2), "queries": (2, 3), "keys": (2, 4)}  # Those that stay there, and those of each step.
_SPARE_BYTES = 2048  # For reductions.


class Sizes(NamedTuple):
    own: int  # The queries, or the keys, that a program keeps.
    step: int  # Those of the other kind that it takes at a time.
    depth: int  # Of a query,
    width: int  # and of a value.
    threads: int
    stages: int


def sizes(target: Target, x: Operands, kernel: str) -> Sizes:
    """For the kernel "forward", "queries" or "keys"."""
    depth, width = (next(size for size in _HEADS if size >= view.shape[-1]) for view in (x.q, x.v))
    head, count = max(depth, width), x.keys if kernel == "keys" else x.queries
    if target.has("vectors"):
        is_decoding = count < x.keys and count <= 24
        if count > 1 and not is_decoding:
            # One size for short and long texts, so no new length compiles. An encoder's are often very short.
            is_encoding = kernel == "forward" and not x.causal
            own, step = (36, max(4 * target.lanes, 32)) if is_encoding else (64, 64)
            return Sizes(own, step, depth, width, 128, 0)
        return Sizes(covering(count, 96, 1), 128, depth, width, 128, 0)
    on_tensor_cores = mma_depth(x.q.dtype, target.features) > 0
    stages = 2 if on_tensor_cores and target.has("copy_async") else 1
    options: tuple[tuple[int, int], ...] = _ON_TENSOR_CORES if on_tensor_cores else _ON_PLAIN_CORES
    if on_tensor_cores and target.has("wgmma") and head > 64 and count > 64:
        options = ((128, 64), (128, 32), *options)  # Two warpgroups, since shared memory holds only one block.
    kept, moving = _FACTORS[kernel]
    row_bytes = head * (2 if on_tensor_cores else max(4, x.q.dtype.itemsize))
    for own, step in options:
        if (kept * own + moving * step * stages) * row_bytes + 4 * own * step <= target.near_bytes - _SPARE_BYTES:
            break
    own = covering(count, own, 16 if on_tensor_cores else 8)
    return Sizes(own, step, depth, width, 256 if own == 128 else 128, stages)
