"""GPT-2, with the parameter names and layouts of `transformers`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from pentad import nn
from pentad.errors import ModelError, ShapeError
from pentad.ir.types import int64
from pentad.nn import defaults, functional
from pentad.runtime.device import Device
from pentad.tensor.arguments import tensors
from pentad.tensor.creation import arange, zeros
from pentad.tensor.functions import permute_dims, reshape
from pentad.tensor.handle import Tensor

_TANH_GELU = functools.partial(functional.gelu, approximate="tanh")
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu_new": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "gelu": functional.gelu,
    "relu": functional.relu,
}
# `transformers` reads these names too, and prefers them.
_ALIASES = {
    "n_embd": "hidden_size",
    "n_positions": "max_position_embeddings",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
}


def _checked(source: str, name: str, value: Any, default: Any) -> Any:
    """A setting has the kind of its default."""
    if isinstance(default, bool):
        fits, wanted = isinstance(value, bool), "true or false"
    elif isinstance(default, int):
        fits, wanted = type(value) is int and value > 0, "a positive integer"
    elif isinstance(default, float):
        fits, wanted = type(value) in (int, float) and 0 <= value <= 1, "a number from 0 to 1"
    else:
        fits, wanted = isinstance(value, str) and value in _ACTIVATIONS, f"one of {', '.join(_ACTIVATIONS)}"
    if not fits:
        raise ModelError(f"{source}, {name} must be {wanted}, not {value!r}.")
    return value


@dataclasses.dataclass(frozen=True)
class Config:
    """The settings of config.json that make the model, with their defaults."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int = 0  # Four times n_embd.
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    initializer_range: float = 0.02
    embd_pdrop: float = 0.1
    attn_pdrop: float = 0.1
    resid_pdrop: float = 0.1
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True

    @staticmethod
    def names() -> list[str]:
        return [*(field.name for field in dataclasses.fields(Config)), *_ALIASES.values()]

    @staticmethod
    def of(settings: Mapping[str, Any], source: str = "In config.json") -> Config:
        given = {}
        for field in dataclasses.fields(Config):
            for name in (field.name, _ALIASES.get(field.name, "")):
                if name in settings and (name, settings[name]) != ("n_inner", None):
                    given[field.name] = _checked(source, name, settings[name], field.default)
        config = Config(**given)
        if config.n_embd % config.n_head:
            raise ModelError(f"{source}, n_head ({config.n_head}) must divide n_embd ({config.n_embd}).")
        return config


class Cache:
    """The keys and values of the tokens so far.

    Its capacity is fixed and its length is a tensor, so every step of decoding runs the same plan, in place.
    """

    def __init__(self, model: GPT2, capacity: int, batch: int = 1) -> None:
        config, weight = model._config, model.lm_head.weight
        shape = (batch, config.n_head, capacity, config.n_embd // config.n_head)
        make = functools.partial(zeros, shape, dtype=weight.dtype, device=weight.device)
        self.layers = [(make(), make()) for _ in range(config.n_layer)]
        self.length = zeros((), dtype=int64, device=weight.device)


class _Projection(nn.Module):
    """A linear layer whose weights are (inputs, outputs), as GPT-2's were published."""

    def __init__(self, inputs: int, outputs: int, device: Device) -> None:
        self.weight = defaults.uniform((inputs, outputs), inputs, device, None)
        self.bias = defaults.constant((outputs,), 0.0, device, None)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.T, self.bias)


class _Attention(nn.Module):
    def __init__(self, config: Config, layer: int, device: Device) -> None:
        self.heads, self.dropout = config.n_head, config.attn_pdrop
        self.scale = (config.n_embd // config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
        self.scale /= layer + 1 if config.scale_attn_by_inverse_layer_idx else 1
        self.c_attn = _Projection(config.n_embd, 3 * config.n_embd, device)
        self.c_proj = _Projection(config.n_embd, config.n_embd, device)

    def forward(self, x: Tensor, positions: Tensor, cache: tuple[Tensor, Tensor] | None) -> Tensor:
        batch, length, width = x.shape
        by_head = reshape(self.c_attn(x), (batch, length, 3, self.heads, width // self.heads))
        q, k, v = permute_dims(by_head, (2, 0, 3, 1, 4))
        visible = None
        if cache:
            cache[0][:, :, positions], cache[1][:, :, positions] = k, v
            k, v = cache
            visible = arange(k.shape[2], device=x.device) <= positions[:, None]
        dropout = self.dropout * self.training
        mixed = functional.scaled_dot_product_attention(q, k, v, visible, dropout, not cache, scale=self.scale)
        return self.c_proj(reshape(permute_dims(mixed, (0, 2, 1, 3)), x.shape))


class _FeedForward(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        inner = config.n_inner or 4 * config.n_embd
        self.activation = _ACTIVATIONS[config.activation_function]
        self.c_fc = _Projection(config.n_embd, inner, device)
        self.c_proj = _Projection(inner, config.n_embd, device)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(self.activation(self.c_fc(x)))


class _Block(nn.Module):
    def __init__(self, config: Config, layer: int, device: Device) -> None:
        self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, device=device)
        self.attn = _Attention(config, layer, device)
        self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, device=device)
        self.mlp = _FeedForward(config, device)
        self.drop = nn.Dropout(config.resid_pdrop)

    def forward(self, x: Tensor, positions: Tensor, cache: tuple[Tensor, Tensor] | None) -> Tensor:
        x = x + self.drop(self.attn(self.ln_1(x), positions, cache))
        return x + self.drop(self.mlp(self.ln_2(x)))


class _Transformer(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.wte = nn.Embedding(config.vocab_size, config.n_embd, device=device)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd, device=device)
        self.drop = nn.Dropout(config.embd_pdrop)
        self.h = nn.ModuleList(_Block(config, layer, device) for layer in range(config.n_layer))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, device=device)

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        if tokens.ndim != 2 or tokens.shape[1] > self.wpe.num_embeddings:
            raise ShapeError(
                f"GPT-2 takes token ids of (batch, length), with a length of at most {self.wpe.num_embeddings}, "
                f"not the shape {tokens.shape}."
            )
        positions = arange(tokens.shape[1], device=tokens.device)
        if cache:
            positions += cache.length
            cache.length += tokens.shape[1]
        x = self.drop(self.wte(tokens) + self.wpe(positions))
        for layer, block in enumerate(self.h):
            x = block(x, positions, cache and cache.layers[layer])
        return self.ln_f(x)


class GPT2(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self._config = config
        self.transformer = _Transformer(config, device)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False, device=device)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.transformer.wte.weight

    def forward(self, input_ids: Tensor) -> Tensor:
        """For token ids of (batch, length), the logits of each next token: (batch, length, vocabulary)."""
        tokens, _ = tensors("GPT-2", input_ids, self.lm_head.weight)
        return self.lm_head(self.transformer(tokens))

    def _next_logits(self, tokens: Tensor, cache: Cache) -> Tensor:
        """Appends `tokens` to the cache, and gives the logits of the one token after them."""
        return self.lm_head(self.transformer(tokens, cache)[:, -1])

    def _draw_weights(self) -> None:
        """As GPT-2's were drawn. The projections that add to the residual stream share one layer's variance."""
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:
                shares = 2 * self._config.n_layer if name.endswith("c_proj.weight") else 1
                nn.init.normal_(parameter, std=self._config.initializer_range / shares**0.5)

    @staticmethod
    def _renamed(weights: Mapping[str, Any]) -> dict[str, Any]:
        """Older files hold each layer's causal mask, and those saved without the head lack the prefix."""
        return {
            name if name.startswith(("transformer.", "lm_head.")) else f"transformer.{name}": array
            for name, array in weights.items()
            if not name.endswith((".attn.bias", ".attn.masked_bias"))
        }
