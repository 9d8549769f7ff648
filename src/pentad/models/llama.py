"""Llama, with the parameter names of `transformers`: RMS norms, rotary positions, grouped heads and gated layers."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from pentad import nn
from pentad.errors import ModelError
from pentad.models import rotary, settings
from pentad.models.decoder import Cache, Decoder, Extent, KeysAndValues, attend, take_positions
from pentad.models.model import Model, token_ids, visible_keys
from pentad.runtime.device import Device
from pentad.tensor.functions import permute_dims, reshape
from pentad.tensor.handle import Tensor


@dataclasses.dataclass(frozen=True)
class Config(settings.Settings):
    vocab_size: settings.Count = 32000
    hidden_size: settings.Count = 4096
    intermediate_size: settings.Count = 11008
    num_hidden_layers: settings.Count = 32
    num_attention_heads: settings.Count = 32
    num_key_value_heads: settings.OptionalCount = None
    head_dim: settings.OptionalCount = None
    hidden_act: settings.Activation = "silu"
    max_position_embeddings: settings.Count = 2048
    original_max_position_embeddings: settings.OptionalCount = None
    initializer_range: settings.Fraction = 0.02
    rms_norm_eps: settings.Fraction = 1e-6
    pad_token_id: settings.OptionalToken = None
    tie_word_embeddings: settings.Flag = False
    rope_theta: settings.Positive = 10000.0
    rope_scaling: settings.OptionalObject = None  # The older name of the next.
    rope_parameters: settings.OptionalObject = None
    attention_bias: settings.Flag = False
    attention_dropout: settings.Fraction = 0.0
    mlp_bias: settings.Flag = False

    ONLY: ClassVar[Mapping[str, Any]] = {"partial_rotary_factor": 1, "rope_interleaved": False, "sliding_window": None}

    def __post_init__(self) -> None:
        self.require_divides("num_attention_heads", "hidden_size")
        self.require_divides("num_key_value_heads", "num_attention_heads")
        if self.extent.head_width % 2:
            raise ModelError(f"head_dim must be even for rotary positions, not {self.extent.head_width}.")
        self.frequencies()

    @property
    def extent(self) -> Extent:
        heads = self.num_key_value_heads or self.num_attention_heads
        width = self.head_dim or self.hidden_size // self.num_attention_heads
        return Extent(self.num_hidden_layers, heads, width, self.max_position_embeddings)

    def frequencies(self) -> list[float]:
        rope = {"rope_theta": self.rope_theta} | (self.rope_scaling or self.rope_parameters or {})
        if rope.get("rope_type", rope.get("type")) == "llama3":
            first = "original_max_position_embeddings"
            rope[first] = self.original_max_position_embeddings or rope.get(first, self.max_position_embeddings)
        return rotary.frequencies(self.extent.head_width, rope)


class _Attention(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.width, self.dropout = config.extent.head_width, config.attention_dropout
        queries, keys = config.num_attention_heads * self.width, config.extent.heads * self.width
        self.q_proj = nn.Linear(config.hidden_size, queries, config.attention_bias, device=device)
        self.k_proj = nn.Linear(config.hidden_size, keys, config.attention_bias, device=device)
        self.v_proj = nn.Linear(config.hidden_size, keys, config.attention_bias, device=device)
        self.o_proj = nn.Linear(queries, config.hidden_size, config.attention_bias, device=device)

    def forward(
        self, x: Tensor, positions: Tensor, visible: Tensor | None, turns: rotary.Turns, cache: KeysAndValues | None
    ) -> Tensor:
        q, k, v = (
            permute_dims(reshape(y, (*y.shape[:2], y.shape[2] // self.width, self.width)), (0, 2, 1, 3))
            for y in (self.q_proj(x), self.k_proj(x), self.v_proj(x))
        )
        q, k = rotary.rotate(q, turns), rotary.rotate(k, turns)
        return self.o_proj(attend(q, k, v, positions, visible, cache, self.dropout * self.training))


class _FeedForward(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.activation = settings.ACTIVATIONS[config.hidden_act]
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, config.mlp_bias, device=device)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, config.mlp_bias, device=device)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, config.mlp_bias, device=device)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.activation(self.gate_proj(x)) * self.up_proj(x))


class _Block(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.self_attn = _Attention(config, device)
        self.mlp = _FeedForward(config, device)
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps, device=device)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps, device=device)

    def forward(
        self, x: Tensor, positions: Tensor, visible: Tensor | None, turns: rotary.Turns, cache: KeysAndValues | None
    ) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), positions, visible, turns, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class _Llama(Model):
    _SETTINGS = Config
    _BODY, _HEADS = "model.", ("lm_head.", "score.")

    @staticmethod
    def _current_name(name: str) -> str | None:
        return None if name.endswith("rotary_emb.inv_freq") else name  # It follows from the settings.


class LlamaModel(_Llama):
    _HAS_HEAD = False

    def __init__(self, config: Config, device: Device) -> None:
        super().__init__(config, device)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id, device=device)
        self.layers = nn.ModuleList(_Block(config, device) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps, device=device)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """For token ids of (batch, length), the last hidden states: (batch, length, width)."""
        return self._hidden(input_ids, attention_mask, None)

    def _hidden(self, tokens: Tensor, mask: Tensor | None, cache: Cache | None) -> Tensor:
        tokens = token_ids("Llama", tokens, self.embed_tokens, self._config.max_position_embeddings)
        x, positions = self.embed_tokens(tokens), take_positions(tokens, cache)
        turns = rotary.turns_at(positions, self._config.frequencies(), x.dtype)
        visible = visible_keys("Llama", mask, tokens)
        for layer, block in enumerate(self.layers):
            x = block(x, positions, visible, turns, cache and cache.layers[layer])
        return self.norm(x)


class LlamaForCausalLM(_Llama, Decoder):
    _TIED = "lm_head.weight", "model.embed_tokens.weight"

    def __init__(self, config: Config, device: Device) -> None:
        super().__init__(config, device)
        self.model = LlamaModel(config, device)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False, device=device)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight

    @property
    def _table(self) -> nn.Embedding:
        return self.model.embed_tokens

    @property
    def _extent(self) -> Extent:
        return self._config.extent

    def _hidden(self, tokens: Tensor, mask: Tensor | None, cache: Cache | None) -> Tensor:
        return self.model._hidden(tokens, mask, cache)
