"""A matrix product as a user would write it with warp-level fragments. It uses only the public language."""

from typing import Any

import pentad as pt
from pentad import lang as pl

_TILE, _PART, _DEPTH = 128, 64, 32  # Four warps each take a part of the block's tile, in steps along k.
_THREADS, _STAGES = 128, 3
_RUN = 8  # The elements of one copy. Rows in shared memory are as much longer, so that a column meets every bank.


def _fetch(ring: pl.Array, stage: Any, x: pl.Array, top: Any, left: Any) -> None:
    """The block starts to copy a window of `x`, with neighbouring threads on neighbouring runs."""
    rows, runs = ring.shape[1], ring.shape[2] // _RUN - 1
    for first in range(0, rows, _THREADS // runs):
        row, column = first + pl.thread_idx.x // runs, pl.thread_idx.x % runs * _RUN
        pl.memcpy_async(ring, (stage, row, column), x, (top + row, left + column), _RUN)


@pl.thread_kernel
def _multiply(a: pl.Array, b: pl.Array, out: pl.Array) -> None:
    of_a = pl.shared((_STAGES, _TILE, _DEPTH + _RUN), a.dtype)
    of_b = pl.shared((_STAGES, _DEPTH, _TILE + _RUN), a.dtype)
    top, left, warp = pl.block_idx.y * _TILE, pl.block_idx.x * _TILE, pl.thread_idx.x // pl.warp_size
    row, column = warp // 2 * _PART, warp % 2 * _PART

    def fetch(step: int, stage: int) -> None:
        _fetch(of_a, stage, a, top, step * _DEPTH)
        _fetch(of_b, stage, b, step * _DEPTH, left)
        pl.pipeline_commit()

    for step in pl.static_range(_STAGES - 1):
        fetch(step, step)
    total = pl.fragment("accumulator", (_PART, _PART), pl.float32).fill(0)
    for step in range(pl.cdiv(a.shape[1], _DEPTH)):
        pl.pipeline_wait_prior(_STAGES - 2)
        pl.sync_threads()
        fetch(step + _STAGES - 1, (step + _STAGES - 1) % _STAGES)
        for k in pl.static_range(0, _DEPTH, 16):
            x = pl.fragment("a", (_PART, 16), a.dtype).load(of_a, (step % _STAGES, row, k))
            y = pl.fragment("b", (16, _PART), a.dtype).load(of_b, (step % _STAGES, k, column))
            total = pl.mma_sync(x, y, total)
    pl.pipeline_wait_prior(0)  # The last copies, of zeros from beyond the edge, are never read.
    total.store(out, (top + row, left + column))


def multiply(a: pt.Tensor, b: pt.Tensor) -> pt.Tensor:
    """a @ b, for 16-bit floats."""
    out = pt.empty((a.shape[0], b.shape[1]), dtype=a.dtype, device=a.device)
    _multiply[(pl.cdiv(b.shape[1], _TILE), pl.cdiv(a.shape[0], _TILE)), (_THREADS,)](a, b, out)
    return out
