"""Attention on Hopper, after FlashAttention-3 (Shah et al., 2024).

forward.py    the result
backward.py   the gradients
jobs.py       which tiles each block of the persistent grid takes
channel.py    the stages through which the copy engine hands an operand to the Tensor Cores
products.py   the two kinds of product

Float32 operands are cut into pieces, as in `gemm/refine.py`, and a portable kernel stands by in the same way.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from pentad import lang as pl
from pentad.ir.instructions.hopper import WGMMA_ROWS
from pentad.library import precision
from pentad.library.attention.hopper.backward import hopper_attention_gradient
from pentad.library.attention.hopper.channel import Pieces
from pentad.library.attention.hopper.forward import hopper_attention
from pentad.library.attention.hopper.jobs import OWN, Jobs
from pentad.library.attention.hopper.products import Masks
from pentad.library.attention.scores import Operands
from pentad.library.gemm.hopper import factors
from pentad.library.gemm.hopper.config import BOX, BOX_BYTES, Config
from pentad.library.gemm.hopper.epilogue import output_map
from pentad.library.gemm.problem import Guard
from pentad.library.operands import Fused
from pentad.library.precision import EXACT
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

Portable = Callable[[Operands], list[Launch]]
_FEWEST_SCORES_TO_CUT = 1 << 14  # For each multiprocessor. With fewer, the launches that cut cost more than they save.
_WIDEST_GRADIENT = 2 * BOX  # The sums of two wider ones would not fit in registers.
_SPARE_BYTES = 22 << 10  # Of shared memory, beside the gradients' channels: slabs, barriers and the queries' numbers.


def suits(target: Target, x: Operands, g: View | None = None) -> bool:
    """For the result or, given its gradient `g`, for the operands' gradients."""
    head = max(x.q.shape[-1], x.v.shape[-1])
    by_rows = all(view.strides[-1] == 1 for view in (x.q, x.k, x.v))
    by_rows &= all(view.strides[-2] != 1 for view in (x.q, x.k, x.v, g) if view)
    is_plain = x.scale.value > 0 and len(x.batch) <= 3 and x.guard is None
    if not (target.has("wgmma") and by_rows and is_plain and x.queries > WGMMA_ROWS):
        return False
    if x.q.dtype is pl.float32:  # Three pieces of a wider head would not fit in shared memory.
        return head <= BOX and math.prod(x.batch) * x.queries * x.keys >= _FEWEST_SCORES_TO_CUT * target.units
    return x.q.dtype.is_half and (g is None or head <= (BOX if x.mask else _WIDEST_GRADIENT))


def attend(target: Target, x: Operands, out: View, logs: View, portable: Portable) -> list[Launch]:
    before, maps, alarm = _prepare(target, (x.q, x.k, x.v))
    depth, width = _padded_heads(x)
    jobs = Jobs.of(target, x, x.queries, x.keys, alarm)
    config = _config(x, width, stages=2, slabs=2)
    step = 128 if max(depth, width) <= 128 and not (config.promotes or x.mask) else 64
    sizes = config, depth, step
    masks = Masks(x.mask, x.dropout)
    arguments = maps, Fused.store(out).argument(), (output_map(out),), logs, jobs, x.scale, masks, sizes
    launch = hopper_attention.bind(target, jobs.blocks(target), *arguments, threads=config.threads)
    return [*before, launch, *_standing_by(x, alarm, portable)]


def gradients(
    target: Target, x: Operands, g: View, logs: View, overlaps: View, outs: Sequence[View], portable: Portable
) -> list[Launch]:
    """`outs` are the gradient of the queries, or those of the keys and the values."""
    before, (q, k, v, of_g), alarm = _prepare(target, (x.q, x.k, x.v, g))
    by_keys, heads = len(outs) == 2, _padded_heads(x)
    own, moving = ((k, v), (q, of_g)) if by_keys else ((q, of_g), (k, v))
    jobs = Jobs.of(target, x, *((x.keys, x.queries) if by_keys else (x.queries, x.keys)), alarm)
    # A step takes one unit of shared memory, and an own tile two. A second one of those loads while the first is used.
    units = (target.near_bytes - _SPARE_BYTES) // (len(q) * sum(heads) // BOX * BOX_BYTES)
    own_stages = 2 if units >= 7 else 1
    config = _config(x, heads[0], stages=min(4, units - 2 * own_stages), slabs=1)
    stores = tuple((Fused.store(out).argument(), (output_map(out),)) for out in outs)
    masks = Masks(x.mask.mT if x.mask and by_keys else x.mask, x.dropout)
    arguments = own, moving, stores, logs, overlaps, jobs, x.scale, masks, (config, heads, own_stages)
    launch = hopper_attention_gradient.bind(target, jobs.blocks(target), *arguments, threads=config.threads)
    return [*before, launch, *_standing_by(x, alarm, portable)]


def _padded_heads(x: Operands) -> tuple[int, int]:
    return pl.cdiv(x.q.shape[-1], BOX) * BOX, pl.cdiv(x.v.shape[-1], BOX) * BOX


def _config(x: Operands, columns: int, stages: int, slabs: int) -> Config:
    config = Config(OWN, columns, cluster=1, teams=1, stages=stages, slabs=slabs)
    return config if x.q.dtype.is_half else replace(config, terms=EXACT.terms)


def _prepare(target: Target, views: Sequence[View]) -> tuple[list[Launch], tuple[Pieces, ...], View | None]:
    """The launches that come first, each view as the copy engine takes it, and the alarm if the views were cut."""
    alarm, launches = (None, []) if views[0].dtype.is_half else precision.new_alarm(target)
    maps = []
    for view in views:
        pieces: Sequence[View] = (view,)
        if alarm:
            pieces, _, cutting = precision.split(target, view, EXACT, side=0, alarm=alarm, by_rows=True, axes=())
            launches += cutting
        prepared = [factors.prepare(target, piece) for piece in pieces]
        launches += [launch for _, copies in prepared for launch in copies]
        maps.append(tuple(factor for factor, _ in prepared))
    return launches, tuple(maps), alarm


def _standing_by(x: Operands, alarm: View | None, portable: Portable) -> list[Launch]:
    return portable(x._replace(guard=Guard(alarm, True))) if alarm else []
