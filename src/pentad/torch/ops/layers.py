"""The whole layers that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` run as one op in inference."""

import math
from typing import Any

import torch
from torch.nn import functional

from pentad.torch.ops.attention import HEADS_INSIDE
from pentad.torch.ops.table import decomposes

_HIDES_KEYS = 1  # The kind of mask whose shape is (batch, keys).


@decomposes("_native_multi_head_attention")
def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    gives_weights: bool = True,
    averages: bool = True,
    kind: int | None = None,
) -> Any:
    """Whatever the mask's dtype, an element that is not zero hides its key."""
    if query.is_nested:
        return NotImplemented
    q, k, v = (
        functional.linear(*operands).unflatten(-1, (heads, -1)).transpose(1, 2)
        for operands in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    seen = None if mask is None else (mask[:, None, None] if kind == _HIDES_KEYS else mask) == 0
    if gives_weights:
        scores = q @ k.mT / math.sqrt(width // heads)
        weights = (scores if seen is None else scores.where(seen, -math.inf)).softmax(-1)
        out, shown = weights @ v, weights.mean(1) if averages else weights
    else:
        out, shown = torch.ops.pentad.attention(q, k, v, seen, None, 0.0, False, None, HEADS_INSIDE)[0], None
    return functional.linear(out.transpose(1, 2).flatten(2), out_weight, out_bias), shown


@decomposes("_transformer_encoder_layer_fwd")
def encoder_layer(x: Any, *given: Any) -> Any:
    if x.is_nested:
        return NotImplemented
    attention, (gelu, norm_first, eps), norms, dense = given[:6], given[6:9], given[9:13], given[13:17]
    mask, kind = (*given[17:], None, None)[:2]

    def attend(y: Any) -> Any:
        arguments: list[Any] = [y, y, y, *attention, mask, False, False, kind]
        return multi_head_attention(*arguments)[0]

    def feed_forward(y: Any) -> Any:
        hidden = functional.linear(y, *dense[:2])
        return functional.linear(functional.gelu(hidden) if gelu else hidden.relu(), *dense[2:])

    for block, (weight, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], weight, bias, eps)
    return x.contiguous()
