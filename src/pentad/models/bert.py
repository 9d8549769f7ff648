"""BERT and its heads, with the parameter names of `transformers`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from pentad import nn
from pentad.models import settings
from pentad.models.model import Features, Model, for_each_token, token_ids, visible_keys
from pentad.nn import defaults, functional
from pentad.runtime.device import Device
from pentad.tensor.functions import permute_dims, reshape
from pentad.tensor.handle import Tensor


@dataclasses.dataclass(frozen=True)
class Config(settings.WithLabels):
    vocab_size: settings.Count = 30522
    hidden_size: settings.Count = 768
    num_hidden_layers: settings.Count = 12
    num_attention_heads: settings.Count = 12
    intermediate_size: settings.Count = 3072
    hidden_act: settings.Activation = "gelu"
    hidden_dropout_prob: settings.Fraction = 0.1
    attention_probs_dropout_prob: settings.Fraction = 0.1
    classifier_dropout: settings.OptionalFraction = None  # That of the hidden layers.
    max_position_embeddings: settings.Count = 512
    type_vocab_size: settings.Count = 2
    initializer_range: settings.Fraction = 0.02
    layer_norm_eps: settings.Fraction = 1e-12
    pad_token_id: settings.OptionalToken = 0
    tie_word_embeddings: settings.Flag = True

    ONLY: ClassVar[Mapping[str, Any]] = {"position_embedding_type": "absolute", "is_decoder": False}

    def __post_init__(self) -> None:
        self.require_divides("num_attention_heads", "hidden_size")


class _Embeddings(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id, device=device)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size, device=device)
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, config.hidden_size, device=device)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps, device=device)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, tokens: Tensor, types: Tensor | None) -> Tensor:
        of_type = self.token_type_embeddings.weight[0] if types is None else self.token_type_embeddings(types)
        x = self.word_embeddings(tokens) + of_type + self.position_embeddings.weight[: tokens.shape[1]]
        return self.dropout(self.LayerNorm(x))


class _SelfAttention(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.heads, self.dropout = config.num_attention_heads, config.attention_probs_dropout_prob
        self.query = nn.Linear(config.hidden_size, config.hidden_size, device=device)
        self.key = nn.Linear(config.hidden_size, config.hidden_size, device=device)
        self.value = nn.Linear(config.hidden_size, config.hidden_size, device=device)

    def forward(self, x: Tensor, visible: Tensor | None) -> Tensor:
        by_head = (*x.shape[:2], self.heads, x.shape[2] // self.heads)
        q, k, v = (permute_dims(reshape(f(x), by_head), (0, 2, 1, 3)) for f in (self.query, self.key, self.value))
        mixed = functional.scaled_dot_product_attention(q, k, v, visible, self.dropout * self.training)
        return reshape(permute_dims(mixed, (0, 2, 1, 3)), x.shape)


class _Output(nn.Module):
    """Ends each half of a layer. BERT normalises after the sum, where later models do so before the branch."""

    def __init__(self, config: Config, inputs: int, device: Device) -> None:
        self.dense = nn.Linear(inputs, config.hidden_size, device=device)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps, device=device)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, branch: Tensor, x: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(branch)) + x)


class _Layer(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.activation = settings.ACTIVATIONS[config.hidden_act]
        halves = {"self": _SelfAttention(config, device), "output": _Output(config, config.hidden_size, device)}
        self.attention = nn.ModuleDict(halves)
        widening = nn.Linear(config.hidden_size, config.intermediate_size, device=device)
        self.intermediate = nn.ModuleDict({"dense": widening})
        self.output = _Output(config, config.intermediate_size, device)

    def forward(self, x: Tensor, visible: Tensor | None) -> Tensor:
        x = self.attention["output"](self.attention["self"](x, visible), x)
        return self.output(self.activation(self.intermediate["dense"](x)), x)


class _Encoder(nn.Module):
    def __init__(self, config: Config, device: Device) -> None:
        self.layer = nn.ModuleList(_Layer(config, device) for _ in range(config.num_hidden_layers))

    def forward(self, x: Tensor, visible: Tensor | None) -> Tensor:
        for layer in self.layer:
            x = layer(x, visible)
        return x


class _Pooler(nn.Module):
    """Sums up a text from its first token."""

    def __init__(self, config: Config, device: Device) -> None:
        self.dense = nn.Linear(config.hidden_size, config.hidden_size, device=device)

    def forward(self, x: Tensor) -> Tensor:
        return functional.tanh(self.dense(x[:, 0]))


class _Bert(Model):
    _SETTINGS = Config
    _BODY, _HEADS = "bert.", ("cls.", "classifier.", "qa_outputs.")
    _SPARE = "pooler.", "cls.seq_relationship."

    @staticmethod
    def _current_name(name: str) -> str | None:
        if name.endswith("embeddings.position_ids"):
            return None
        return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


class BertModel(_Bert):
    _HAS_HEAD = False

    def __init__(self, config: Config, device: Device, pools: bool = True) -> None:
        super().__init__(config, device)
        self.embeddings = _Embeddings(config, device)
        self.encoder = _Encoder(config, device)
        self.pooler = _Pooler(config, device) if pools else None

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Features:
        """All three are (batch, length). The mask is 0 at padding."""
        tokens = token_ids("BERT", input_ids, self.embeddings.word_embeddings, self._config.max_position_embeddings)
        types = for_each_token("BERT", "token_type_ids", token_type_ids, tokens)
        x = self.encoder(self.embeddings(tokens, types), visible_keys("BERT", attention_mask, tokens))
        return Features(x, None if self.pooler is None else self.pooler(x))


class _WithHead(_Bert):
    bert: BertModel

    def _logits(self, features: Features) -> Tensor:
        raise NotImplementedError

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        return self._logits(self.bert(input_ids, attention_mask, token_type_ids))


class _Predictions(nn.Module):
    def __init__(self, config: Config, table: nn.Embedding, device: Device) -> None:
        self.activation, width = settings.ACTIVATIONS[config.hidden_act], config.hidden_size
        self.bias = defaults.constant((config.vocab_size,), 0.0, device, None)
        dense, norm = nn.Linear(width, width, device=device), nn.LayerNorm(width, config.layer_norm_eps, device=device)
        self.transform = nn.ModuleDict({"dense": dense, "LayerNorm": norm})
        self.decoder = nn.Linear(width, config.vocab_size, device=device)
        if config.tie_word_embeddings:
            self.decoder.weight, self.decoder.bias = table.weight, self.bias

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(self.transform["LayerNorm"](self.activation(self.transform["dense"](x))))


class BertForMaskedLM(_WithHead):
    _TIED = "cls.predictions.decoder.weight", "bert.embeddings.word_embeddings.weight"

    def __init__(self, config: Config, device: Device) -> None:
        super().__init__(config, device)
        self.bert = BertModel(config, device, pools=False)
        self.cls = nn.ModuleDict({"predictions": _Predictions(config, self.bert.embeddings.word_embeddings, device)})

    def _logits(self, features: Features) -> Tensor:
        return self.cls["predictions"](features.last_hidden_state)


class _Classifier(_WithHead):
    _CLASSIFIES = True
    _POOLS: ClassVar[bool]

    def __init__(self, config: Config, device: Device) -> None:
        super().__init__(config, device)
        self.bert, own = BertModel(config, device, self._POOLS), config.classifier_dropout
        self.dropout = nn.Dropout(config.hidden_dropout_prob if own is None else own)
        self.classifier = nn.Linear(config.hidden_size, config.labels, device=device)

    def _logits(self, features: Features) -> Tensor:
        return self.classifier(self.dropout(features.pooler_output if self._POOLS else features.last_hidden_state))


class BertForSequenceClassification(_Classifier):
    _POOLS = True


class BertForTokenClassification(_Classifier):
    _POOLS = False
