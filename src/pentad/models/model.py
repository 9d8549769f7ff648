"""What every model has, so that one function loads, creates or saves them all."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pentad import nn
from pentad.errors import ShapeError
from pentad.models.settings import Settings
from pentad.runtime.device import Device
from pentad.tensor.arguments import tensors
from pentad.tensor.handle import Tensor


@dataclass(frozen=True)
class Origin:
    """What `save` writes beside the weights."""

    settings: dict[str, Any]  # The whole of config.json, with what Pentad has no use for, such as the labels' names.
    files: dict[str, bytes] = field(default_factory=dict)


class Features(NamedTuple):
    """What a BERT or a ResNet without a head returns."""

    last_hidden_state: Tensor
    pooler_output: Tensor | None


class Model(nn.Module):
    """A subclass stands for one of the `architectures` of `transformers`."""

    _SETTINGS: ClassVar[type[Settings]]
    _BODY: ClassVar[str]  # What the names of the base model's weights start with, in a model that has a head.
    _HEADS: ClassVar[tuple[str, ...]]  # What those of all the family's heads start with.
    _SPARE: ClassVar[tuple[str, ...]] = ()  # Layers of pretraining, which a file may hold and a model lack.
    _HAS_HEAD: ClassVar[bool] = True
    _CLASSIFIES: ClassVar[bool] = False
    _TIED: ClassVar[tuple[str, str] | None] = None  # The weights that `tie_word_embeddings` makes one.

    _origin: Origin

    def __init__(self, config: Any, device: Device) -> None:
        self._config = config

    @staticmethod
    def _current_name(name: str) -> str | None:
        """For a name in a file, which an older `transformers` may have written. None if it is no weight."""
        return name

    def _draw_weights(self, names: Collection[str]) -> None:
        """Gives those parameters their first values. They start as zeros, or in a norm as ones."""
        for name, parameter in self.named_parameters():
            if name in names and parameter.ndim == 2:
                nn.init.normal_(parameter, std=self._spread(name))
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Embedding) and layer.padding_idx is not None and f"{name}.weight" in names:
                layer.weight[layer.padding_idx] = 0

    def _spread(self, name: str) -> float:
        return self._config.initializer_range


def token_ids(family: str, given: Any, table: nn.Embedding, limit: int) -> Tensor:
    tokens, _ = tensors(family, given, table.weight)
    if tokens.ndim != 2 or tokens.shape[1] > limit:
        raise ShapeError(
            f"{family} takes token ids of (batch, length), with a length of at most {limit}, "
            f"not the shape {tokens.shape}."
        )
    return tokens


def for_each_token(family: str, name: str, given: Any, tokens: Tensor) -> Tensor | None:
    _, x = tensors(family, tokens, optional=[given])
    if x is not None and x.shape != tokens.shape:
        raise ShapeError(f"{family} needs {name} in the shape of the token ids, {tokens.shape}, not {x.shape}.")
    return x


def visible_keys(family: str, attention_mask: Any, tokens: Tensor) -> Tensor | None:
    """A mask that is 0 at padding, as attention takes it."""
    mask = for_each_token(family, "attention_mask", attention_mask, tokens)
    return None if mask is None else (mask != 0)[:, None, None, :]
