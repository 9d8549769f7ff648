"""Multi-head attention: projections around `scaled_dot_product_attention`."""

import functools
import math
import operator

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph import attention
from pentad.ir.types import DType, Shape, bool_
from pentad.nn import defaults, functional, init
from pentad.nn.activations import chunks
from pentad.nn.layers import Linear, fraction
from pentad.nn.module import Module, Parameter
from pentad.tensor.arguments import tensors
from pentad.tensor.creation import DeviceLike, arange, astype, zeros
from pentad.tensor.functions import broadcast_to, concat, mean, permute_dims, reshape, where
from pentad.tensor.handle import Tensor, apply

_NAME = "MultiheadAttention"


def _addend(what: str, mask: Tensor | None, shapes: list[Shape]) -> Tensor | None:
    """A mask as what it adds to the scores."""
    if mask is None:
        return None
    if mask.shape not in shapes:
        raise ShapeError(f"{_NAME}: {what} has the shape {' or '.join(map(str, shapes))}, not {mask.shape}.")
    if mask.dtype is not bool_ and not mask.dtype.is_float:
        raise DTypeError(f"{_NAME}: {what} holds bools, or floats to add, not {mask.dtype}.")
    return where(mask, -math.inf, 0.0) if mask.dtype is bool_ else mask


class MultiheadAttention(Module):
    """Attention over (length, batch, features), in several heads that each take a part of the features."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ArgumentError(f"{_NAME}: {num_heads} heads do not divide {embed_dim} features.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout = fraction(_NAME, "dropout", dropout)
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first

        def blank(*shape: int) -> Parameter:
            return defaults.constant(shape, 0.0, device, dtype)

        is_packed = self.kdim == self.vdim == embed_dim
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_packed else init.xavier_uniform_(blank(embed_dim, size))
            for size in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_weight = init.xavier_uniform_(blank(3 * embed_dim, embed_dim)) if is_packed else None
        self.in_proj_bias = blank(3 * embed_dim) if bias else None
        self.bias_k, self.bias_v = (init.xavier_normal_(blank(1, 1, embed_dim)) if add_bias_kv else None for _ in "kv")
        self.out_proj = Linear(embed_dim, embed_dim, False, device=device, dtype=dtype)
        self.out_proj.bias = blank(embed_dim) if bias else None

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and with `need_weights` the weights of (batch, queries, keys). True in a mask hides a key.

        `is_causal` hides later keys. If there is an `attn_mask` too, it says that the mask does just that.
        """
        *inputs, _, padding, mask = tensors(
            _NAME, query, key, value, self.out_proj.weight, optional=[key_padding_mask, attn_mask]
        )
        self._check(*inputs)
        is_batched = inputs[0].ndim == 3
        order = (0, 1, 2) if self.batch_first or not is_batched else (1, 0, 2)
        q, k, v = (permute_dims(x if is_batched else x[None], order) for x in self._projected(*inputs))
        batch, queries, keys = *q.shape[:2], k.shape[1]
        mask = _addend("attn_mask", mask, [(queries, keys), (batch * self.num_heads, queries, keys)])
        padding = _addend("key_padding_mask", padding, [(batch, keys) if is_batched else (keys,)])

        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        added, addends = k.shape[1] - keys, []
        if is_causal and added:  # Every query sees the keys that were added, though they come last.
            later = arange(queries, device=q.device)[:, None] < arange(keys, device=q.device)
            mask, is_causal = where(later, -math.inf, 0.0), False
        if mask is not None and not is_causal:
            addends.append(reshape(mask, (batch, self.num_heads, queries, keys)) if mask.ndim == 3 else mask)
        if padding is not None:
            addends.append(reshape(padding, (batch, 1, 1, keys)))
        addend = functools.reduce(operator.add, addends) if addends else None
        if addend is not None and added:
            addend = concat([addend, zeros((*addend.shape[:-1], added), dtype=addend.dtype, device=q.device)], axis=-1)

        by_head = self.num_heads, self.head_dim
        q, k, v = (permute_dims(reshape(x, (*x.shape[:2], *by_head)), (0, 2, 1, 3)) for x in (q, k, v))
        mixed, weights = self._attend(q, k, v, addend, is_causal, need_weights)
        result = self.out_proj(reshape(permute_dims(mixed, (0, 2, 1, 3)), (batch, queries, self.embed_dim)))
        if weights is not None:
            weights = mean(weights, axis=1) if average_attn_weights else weights
            weights = weights if is_batched else weights[0]
        return permute_dims(result, order) if is_batched else result[0], weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        widths, batch_axis = (self.embed_dim, self.kdim, self.vdim), int(not self.batch_first)
        if not (
            query.ndim in (2, 3)
            and query.ndim == key.ndim
            and key.shape[:-1] == value.shape[:-1]
            and (query.shape[-1], key.shape[-1], value.shape[-1]) == widths
            and (query.ndim == 2 or query.shape[batch_axis] == key.shape[batch_axis])
        ):
            raise ShapeError(
                f"{_NAME} takes ({'batch, length' if self.batch_first else 'length, batch'}, features), with {widths} "
                f"features and as many keys as values, not {query.shape}, {key.shape} and {value.shape}."
            )

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias, size = self.in_proj_weight, self.in_proj_bias, self.embed_dim
        if packed is not None and query is key is value:
            return chunks(functional.linear(query, packed, bias), 3)
        thirds = [slice(i * size, (i + 1) * size) for i in range(3)]
        weights = [getattr(self, f"{kind}_proj_weight") for kind in "qkv"]
        return [
            functional.linear(x, weight if packed is None else packed[third], None if bias is None else bias[third])
            for x, weight, third in zip((query, key, value), weights, thirds, strict=True)
        ]

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """With the learned position and the one of zeros, if there are such."""
        more = [] if learned is None else [astype(learned, x.dtype)]
        more += [zeros((), dtype=x.dtype, device=x.device)] if self.add_zero_attn else []
        return concat([x, *(broadcast_to(y, (len(x), 1, self.embed_dim)) for y in more)], axis=1) if more else x

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, addend: Tensor | None, is_causal: bool, need_weights: bool
    ) -> tuple[Tensor, Tensor | None]:
        dropout = self.dropout * self.training
        if not need_weights:
            return functional.scaled_dot_product_attention(q, k, v, addend, dropout, is_causal), None
        weights = apply(attention.attention_weights, (q, k, addend), self.head_dim**-0.5, bool(is_causal))
        weights = astype(functional.dropout(weights, dropout), v.dtype)
        # Without dropout, the result need not come from the weights. Then `jit` computes them only if they are used.
        return weights @ v if dropout else self._attend(q, k, v, addend, is_causal, False)[0], weights
