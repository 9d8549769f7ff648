"""Builds a model from its configuration, and fills in its weights."""

import dataclasses
import os
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from pentad.errors import ArgumentError, DTypeError, ModelError, ShapeError
from pentad.models import files
from pentad.models.gpt2 import GPT2, Config
from pentad.nn import defaults
from pentad.targets import get_device
from pentad.tensor.creation import DeviceLike


def load(name_or_folder: str | os.PathLike[str], /, *, device: DeviceLike = None) -> GPT2:
    """A GPT-2 in float32, as an `nn.Module` in `eval()` mode that maps token ids to logits.

    Its `state_dict` has the names and layouts of `transformers`.
    """
    device, settings = get_device(device), files.read_config(name_or_folder)
    if settings.get("model_type") != "gpt2":
        raise ModelError(f"{name_or_folder} is a model of type {settings.get('model_type')!r}. Pentad loads 'gpt2'.")
    config, weights = Config.of(settings), GPT2._renamed(files.read_weights(name_or_folder))
    for name, array in weights.items():
        if array.dtype.kind in "biu":  # Without their scales, quantized weights would load and give nonsense.
            raise ModelError(f"In {name_or_folder}, `{name}` is {array.dtype}. Pentad loads floats of 16 bits or more.")
    head, table = weights.get("lm_head.weight"), weights.get("transformer.wte.weight")
    if head is not None and table is not None and not np.array_equal(head, table):
        config = dataclasses.replace(config, tie_word_embeddings=False)  # As in `transformers`, the file wins.
    try:
        with defaults.skipped():
            model = GPT2(config, device)
        model.load_state_dict(weights)
    except (ArgumentError, DTypeError, ShapeError) as error:
        raise ModelError(f"The weights of {name_or_folder} do not match its config.json. {error}") from None
    return model.eval()


def create(model_type: str, /, *, device: DeviceLike = None, **settings: Any) -> GPT2:
    """A model with random weights, in training mode. The settings have the names and defaults of config.json."""
    if model_type != "gpt2":
        raise ModelError(f"There is no model of type {model_type!r}. Pentad creates 'gpt2'.")
    if unknown := settings.keys() - Config.names():
        raise ModelError(f"GPT-2 has no setting {min(unknown)}. It has {', '.join(Config.names())}.")
    with defaults.skipped():
        model = GPT2(Config.of(settings, "For GPT-2"), get_device(device))
    model._draw_weights()
    return model


def load_tokenizer(name_or_folder: str | os.PathLike[str], /) -> Tokenizer:
    """The model's tokenizer.json, as an object of the `tokenizers` library that neither cuts nor pads."""
    return files.read_tokenizer(name_or_folder)
