"""GPT-2, with the parameter names and layouts of `transformers`."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

from pentad import nn
from pentad.models.decoder import Cache, Decoder, Extent, KeysAndValues, attend, take_positions
from pentad.models.model import token_ids, visible_keys
from pentad.models.settings import ACTIVATIONS, Activation, Count, Flag, Fraction, OptionalCount, Settings
from pentad.nn import defaults, functional
from pentad.runtime.device import Device
from pentad.tensor.functions import permute_dims, reshape
from pentad.tensor.handle import Tensor


@dataclasses.dataclass(frozen=True)
class Config(Settings):
    vocab_size: Count = 50257
    n_positions: Count = 1024
    n_embd: Count = 768
    n_layer: Count = 12
    n_head: Count = 12
    n_inner: OptionalCount = None  # Four times n_embd.
    activation_function: Activation = "gelu_new"
    layer_norm_epsilon: Fraction = 1e-5
    initializer_range: Fraction = 0.02
    embd_pdrop: Fraction = 0.1
    attn_pdrop: Fraction = 0.1
    resid_pdrop: Fraction = 0.1
    scale_attn_weights: Flag = True
    scale_attn_by_inverse_layer_idx: Flag = False
    tie_word_embeddings: Flag = True

    ALIASES: ClassVar[Mapping[str, str]] = {
        "n_embd": "hidden_size",
        "n_positions": "max_position_embeddings",
        "n_head": "num_attention_heads",
        "n_layer": "num_hidden_layers",
    }

    def __post_init__(self) -> None:
        self.require_divides("n_head", "n_embd")


class Projection(nn.Module):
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
        self.c_attn = Projection(config.n_embd, 3 * config.n_embd, device)
        self.c_proj = Projection(config.n_embd, config.n_embd, device)

    def forward(self, x: Tensor, positions: Tensor, visible: Tensor | None, cache: KeysAndValues | None) -> Tensor:
        batch, length, width = (x := self.c_attn(x)).shape
        by_head = reshape(x, (batch, length, 3, self.heads, width // 3 // self.heads))
        q, k, v = permute_dims(by_head, (2, 0, 3, 1, 4))
        return self.c_proj(attend(q, k, v, positions, visible, cache, self.dropout * self.training, self.scale))


class _FeedForward(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        inner = config.n_inner or 4 * config.n_embd
        self.activation = ACTIVATIONS[config.activation_function]
        self.c_fc = Projection(config.n_embd, inner, device)
        self.c_proj = Projection(inner, config.n_embd, device)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(self.activation(self.c_fc(x)))


class _Block(nn.Module):
    def __init__(self, config: Config, layer: int, device: Device) -> None:
        self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, device=device)
        self.attn = _Attention(config, layer, device)
        self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, device=device)
        self.mlp = _FeedForward(config, device)
        self.drop = nn.Dropout(config.resid_pdrop)

    def forward(self, x: Tensor, positions: Tensor, visible: Tensor | None, cache: KeysAndValues | None) -> Tensor:
        x = x + self.drop(self.attn(self.ln_1(x), positions, visible, cache))
        return x + self.drop(self.mlp(self.ln_2(x)))


class _Transformer(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.wte = nn.Embedding(config.vocab_size, config.n_embd, device=device)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd, device=device)
        self.drop = nn.Dropout(config.embd_pdrop)
        self.h = nn.ModuleList(_Block(config, layer, device) for layer in range(config.n_layer))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon, device=device)

    def forward(self, tokens: Tensor, mask: Tensor | None = None, cache: Cache | None = None) -> Tensor:
        tokens = token_ids("GPT-2", tokens, self.wte, self.wpe.num_embeddings)
        positions, visible = take_positions(tokens, cache), visible_keys("GPT-2", mask, tokens)
        x = self.drop(self.wte(tokens) + self.wpe(positions))
        for layer, block in enumerate(self.h):
            x = block(x, positions, visible, cache and cache.layers[layer])
        return self.ln_f(x)


class GPT2(Decoder):
    _SETTINGS = Config
    _BODY, _HEADS = "transformer.", ("lm_head.", "score.", "classifier.", "qa_outputs.", "multiple_choice_head.")
    _TIED = "lm_head.weight", "transformer.wte.weight"

    def __init__(self, config: Config, device: Device) -> None:
        super().__init__(config, device)
        self.transformer = _Transformer(config, device)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False, device=device)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.transformer.wte.weight

    @property
    def _table(self) -> nn.Embedding:
        return self.transformer.wte

    @property
    def _extent(self) -> Extent:
        config = self._config
        return Extent(config.n_layer, config.n_head, config.n_embd // config.n_head, config.n_positions)

    def _hidden(self, tokens: Tensor, mask: Tensor | None, cache: Cache | None) -> Tensor:
        return self.transformer(tokens, mask, cache)

    def _spread(self, name: str) -> float:
        """The projections that add to the residual stream share one layer's variance."""
        shares = 2 * self._config.n_layer if name.endswith("c_proj.weight") else 1
        return self._config.initializer_range / shares**0.5

    @staticmethod
    def _current_name(name: str) -> str | None:
        return None if name.endswith((".attn.bias", ".attn.masked_bias")) else name  # Each layer's causal mask.
