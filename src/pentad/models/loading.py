"""Builds a model from its configuration, and fills in its weights."""

import dataclasses
import os

import numpy as np

from pentad.errors import ArgumentError, DTypeError, ModelError, ShapeError
from pentad.models import files
from pentad.models.gpt2 import GPT2, Config
from pentad.nn import init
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
        with init.skipped():
            model = GPT2(config, device)
        model.load_state_dict(weights)
    except (ArgumentError, DTypeError, ShapeError) as error:
        raise ModelError(f"The weights of {name_or_folder} do not match its config.json. {error}") from None
    return model.eval()
