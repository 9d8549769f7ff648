"""PyTorch's four fused attentions, onto ours.

Each passes its backward op something private: logarithms, padded in its own way, and its generator's state. So while
tracing, both directions become two ops of our own, which pass our logarithms and the dropout's seeds in those places.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from pentad.graph.attention import Attention, FusedAttention, fits_kernels
from pentad.graph.neural import require_probability
from pentad.graph.node import Node
from pentad.graph.products import sum_to
from pentad.graph.views import broadcast_to, full, reshape
from pentad.ir.types import accumulator
from pentad.torch.ops.random import new_seeds
from pentad.torch.ops.table import decomposes, lowers
from pentad.torch.values import memory_order

_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seeds, float p, bool causal, float? scale, int[] order"
_RESULTS = "Tensor out, Tensor logs, Tensor gradient"
# The order in memory of (batch, heads, length, width) that a linear layer gives and takes.
HEADS_INSIDE = (0, 2, 1, 3)

torch.library.define("pentad::attention", f"({_OPERANDS}) -> (Tensor, Tensor)")
torch.library.define("pentad::attention_backward", f"({_RESULTS}, {_OPERANDS}) -> (Tensor, Tensor, Tensor, Tensor?)")


def _empty(shape: Sequence[Any], like: Any, order: Sequence[int]) -> Any:
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


def _fake_forward(q: Any, k: Any, v: Any, *more: Any) -> Any:
    logs = q.new_empty((*q.shape[:-1], 2), dtype=torch.promote_types(q.dtype, torch.float32))
    return _empty((*q.shape[:-1], v.shape[-1]), q, more[-1]), logs


def _fake_backward(out: Any, logs: Any, gradient: Any, q: Any, k: Any, v: Any, mask: Any, *more: Any) -> Any:
    return *(_empty(x.shape, x, more[-1]) for x in (q, k, v)), None if mask is None else mask.new_empty(mask.shape)


torch.library.register_fake("pentad::attention", _fake_forward)
torch.library.register_fake("pentad::attention_backward", _fake_backward)


def _prepared(
    q: Node,
    k: Node,
    v: Node,
    mask: Node | None,
    seeds: Node | None,
    p: float,
    causal: bool,
    scale: float | None,
    order: Sequence[int],
) -> tuple[FusedAttention, list[Node], bool]:
    """The op, its operands, and whether its kernels take them.

    Where a head of keys serves a group of queries' heads, the group is one more axis.
    """
    heads, groups = q.shape[1], k.shape[1]

    def grouped(x: Node) -> Node:
        if heads == groups or x.ndim < 3:
            return x
        pair = (groups, heads // groups) if x.shape[-3] == heads else (x.shape[-3], 1)
        return reshape(x, (*x.shape[:-3], *pair, *x.shape[-2:]))

    operands = [broadcast_to(grouped(x), (*grouped(q).shape[:-2], *x.shape[-2:])) for x in (q, k, v)]
    operands += [grouped(x) for x in (mask, seeds) if x is not None]
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    definition = Attention(scale, causal, p)
    fused = FusedAttention(definition, mask is not None, tuple(order) == HEADS_INSIDE)
    return fused, operands, fits_kernels(q, k, v)


@lowers("pentad.attention")
def attention(q: Node, *more: Any) -> list[Node]:
    fused, operands, fits = _prepared(q, *more)
    if fits:
        results = fused.results(*operands)
    else:
        results = [fused.definition(*operands), full((*q.shape[:-1], 2), 0, accumulator(q.dtype))]
    return [reshape(x, (*q.shape[:-1], x.shape[-1])) for x in results]


@lowers("pentad.attention_backward")
def attention_gradients(out: Node, logs: Node, gradient: Node, *arguments: Any) -> list[Node | None]:
    fused, operands, fits = _prepared(*arguments)
    out, logs, gradient = (reshape(x, (*operands[0].shape[:-1], x.shape[-1])) for x in (out, logs, gradient))
    shares = fused.by_definition(operands, gradient)  # Of these, what nothing uses is pruned.
    if fits:
        shares[:3] = fused.shares(operands, out, logs, gradient)
    for i in (1, 2) if operands[0].ndim > 4 else ():
        shares[i] = sum_to(shares[i], reshape(arguments[i], (*arguments[i].shape[:2], 1, *arguments[i].shape[2:])))
    return [x and reshape(share, x.shape) for share, x in zip([*shares, gradient], arguments[:4], strict=False)]


# PyTorch's ops


def _forward(q: Any, k: Any, v: Any, mask: Any, p: float, causal: bool, scale: Any, order: Sequence[int]) -> Any:
    """The result, its logarithms, and the seeds of its dropout or else an empty tensor."""
    require_probability(p)
    seeds = new_seeds((*q.shape[:-2], 1, 1), q.device) if p else None
    results = torch.ops.pentad.attention(q, k, v, mask, seeds, p, causal, scale, order)
    return *results, seeds if p else q.new_empty(0)


def _backward(*given: Any) -> Any:
    gradient, q, k, v, mask, out, logs, seeds, p, causal, scale = given
    options = seeds if p else None, p, causal, scale, memory_order(out)
    return torch.ops.pentad.attention_backward(out, logs, gradient, q, k, v, mask, *options)


@decomposes("_scaled_dot_product_flash_attention_for_cpu")
def cpu_flash(
    q: Any, k: Any, v: Any, dropout_p: float = 0.0, is_causal: bool = False, *, attn_mask: Any = None, scale: Any = None
) -> Any:
    if dropout_p:  # PyTorch's own raises the error.
        return NotImplemented
    return _forward(q, k, v, attn_mask, 0.0, is_causal, scale, memory_order(q))[:2]


@decomposes("_scaled_dot_product_flash_attention_for_cpu_backward")
def cpu_flash_backward(*given: Any, attn_mask: Any = None, scale: Any = None) -> Any:
    gradient, q, k, v, out, logs, _, causal = given
    return _backward(gradient, q, k, v, attn_mask, out, logs, None, 0.0, causal, scale)[:3]


def _flash_mask(q: Any, k: Any, causal: bool) -> tuple[Any, bool]:
    """Alone of the four, its causal mask ends in the bottom right corner."""
    queries, keys = q.shape[-2], k.shape[-2]
    if not causal or queries == keys:
        return None, causal
    return torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries), False


@decomposes("_scaled_dot_product_flash_attention")
def flash(
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: Any = None,
) -> Any:
    mask, causal = _flash_mask(q, k, is_causal)
    out, logs, seeds = _forward(q, k, v, mask, dropout_p, causal, scale, memory_order(q))
    return out, logs, None, None, q.shape[-2], k.shape[-2], seeds, q.new_empty(0), q.new_empty(0)


@decomposes("_scaled_dot_product_flash_attention_backward")
def flash_backward(*given: Any, scale: Any = None) -> Any:
    gradient, q, k, v, out, logs, _, _, _, _, p, is_causal, seeds, _ = given
    mask, causal = _flash_mask(q, k, is_causal)
    return _backward(gradient, q, k, v, mask, out, logs, seeds, p, causal, scale)[:3]


@decomposes("_scaled_dot_product_efficient_attention")
def efficient(
    q: Any, k: Any, v: Any, bias: Any, _: bool, dropout_p: float = 0.0, is_causal: bool = False, *, scale: Any = None
) -> Any:
    return *_forward(q, k, v, bias, dropout_p, is_causal, scale, HEADS_INSIDE), q.new_empty(0)


@decomposes("_scaled_dot_product_efficient_attention_backward")
def efficient_backward(*given: Any, scale: Any = None) -> Any:
    gradient, q, k, v, bias, out, logs, seeds, _, p, wanted, *causal = given
    *shares, of_bias = _backward(gradient, q, k, v, bias, out, logs, seeds, p, any(causal), scale)
    return *shares, of_bias if wanted[3] else None


@decomposes("_scaled_dot_product_cudnn_attention")
def cudnn(
    q: Any,
    k: Any,
    v: Any,
    bias: Any,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: Any = None,
) -> Any:
    out, logs, seeds = _forward(q, k, v, bias, dropout_p, is_causal, scale, memory_order(q))
    return out, logs, None, None, q.shape[-2], k.shape[-2], seeds, q.new_empty(0), None


@decomposes("_scaled_dot_product_cudnn_attention_backward")
def cudnn_backward(*given: Any, scale: Any = None) -> Any:
    gradient, q, k, v, out, logs, seeds, _, bias, _, _, _, _, p, causal = given
    return _backward(gradient, q, k, v, bias, out, logs, seeds, p, causal, scale)[:3]
