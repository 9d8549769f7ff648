"""Models that predict the next token, and the cache that lets them do so without reading the text again."""

from __future__ import annotations

import functools
from typing import NamedTuple

from pentad import nn
from pentad.ir.types import int64
from pentad.models.model import Model
from pentad.nn import functional
from pentad.tensor.creation import arange, zeros
from pentad.tensor.functions import permute_dims, reshape
from pentad.tensor.handle import Tensor

KeysAndValues = tuple[Tensor, Tensor]


class Extent(NamedTuple):
    layers: int
    heads: int  # Of keys and values.
    head_width: int
    positions: int


class Decoder(Model):
    lm_head: nn.Linear

    @property
    def _table(self) -> nn.Embedding:
        raise NotImplementedError

    @property
    def _extent(self) -> Extent:
        raise NotImplementedError

    def _hidden(self, tokens: Tensor, mask: Tensor | None, cache: Cache | None) -> Tensor:
        raise NotImplementedError

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """For token ids of (batch, length), the logits of each next token. The mask is 0 at padding."""
        return self.lm_head(self._hidden(input_ids, attention_mask, None))

    def _next_logits(self, tokens: Tensor, cache: Cache) -> Tensor:
        """Appends `tokens` to the cache, and gives the logits of the one token after them."""
        return self.lm_head(self._hidden(tokens, None, cache)[:, -1])


class Cache:
    """The keys and values of the tokens so far.

    Its capacity is fixed and its length is a tensor, so every step of decoding runs the same plan, in place.
    """

    def __init__(self, model: Decoder, capacity: int, batch: int = 1) -> None:
        extent, weight = model._extent, model._table.weight
        shape = (batch, extent.heads, capacity, extent.head_width)
        make = functools.partial(zeros, shape, dtype=weight.dtype, device=weight.device)
        self.layers = [(make(), make()) for _ in range(extent.layers)]
        self.length = zeros((), dtype=int64, device=weight.device)


def take_positions(tokens: Tensor, cache: Cache | None) -> Tensor:
    """The places of the tokens in their text: the next free ones of the cache."""
    positions = arange(tokens.shape[1], device=tokens.device)
    if cache:
        positions += cache.length
        cache.length += tokens.shape[1]
    return positions


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    positions: Tensor,
    visible: Tensor | None,
    cache: KeysAndValues | None,
    dropout: float,
    scale: float | None = None,
) -> Tensor:
    """Causal attention, from (batch, heads, length, width) to (batch, length, heads × width).

    There may be fewer heads of keys and values, which then each serve a group of the queries' heads.
    `visible` hides padding, of which a cache holds none.
    """
    batch, heads, length, width = q.shape
    if cache:
        cache[0][:, :, positions], cache[1][:, :, positions] = k, v
        k, v = cache
        visible = arange(k.shape[2], device=q.device) <= positions[:, None]
        if length == 1:  # A group's queries see the same keys, so as rows of one head they read the cache once.
            q = reshape(q, (batch, k.shape[1], -1, width))
    mixed = functional.scaled_dot_product_attention(
        q, k, v, visible, dropout, not cache, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
    )
    by_token = permute_dims(reshape(mixed, (batch, heads, length, width)), (0, 2, 1, 3))
    return reshape(by_token, (batch, length, heads * width))
