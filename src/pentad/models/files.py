"""Finds a model's files, and reads them. Weights are safetensors, so nothing is ever unpickled."""

import json
import os
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from huggingface_hub import errors as hub_errors
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from pentad.errors import ModelError


def find(model: str | os.PathLike[str], filename: str) -> Path:
    """The file in the folder `model` or, if there is no such folder, in the hub's model of that name."""
    if not isinstance(model, str | os.PathLike):
        raise ModelError(f"A model is given by its name or its folder, not by {type(model).__name__}.")
    # Unlike pathlib, os.path raises nothing for a name that is too long, or for the home of an unknown user.
    name, folder = os.fspath(model), Path(os.path.expanduser(model))
    if name and os.path.isdir(folder):
        if not os.path.isfile(folder / filename):
            raise ModelError(f"The folder {name} has no {filename}.")
        return folder / filename
    if not isinstance(model, str) or name.startswith((".", "/", "~")) or os.path.isfile(folder):
        raise ModelError(f"{name} is not a folder. Give the folder that holds config.json, or a model's name.")
    try:
        return Path(huggingface_hub.hf_hub_download(name, filename))
    except hub_errors.HFValidationError:
        raise ModelError(f"{name!r} is neither a folder nor a model's name, such as openai-community/gpt2.") from None
    except OSError as error:  # The hub's own errors, and those of the network, are all of this kind.
        reason = (str(error.__cause__ or "").strip() or str(error)).partition("\n")[0]
        raise ModelError(
            f"There is no folder {name}, and {filename} of a model of that name could not be fetched from "
            f"Hugging Face: {reason}"
        ) from None


def read_config(model: str | os.PathLike[str]) -> dict[str, Any]:
    path = find(model, "config.json")
    try:
        config = json.loads(path.read_bytes())
    except (ValueError, OSError) as error:
        raise ModelError(f"{path} cannot be read as JSON: {error}.") from None
    if not isinstance(config, dict):
        raise ModelError(f"{path} must hold a JSON object.")
    return config


def end_tokens(config: dict[str, Any]) -> list[int]:
    """The tokens that end a text."""
    given = config.get("eos_token_id")
    tokens = given if isinstance(given, list) else [] if given is None else [given]
    if not all(type(token) is int for token in tokens):
        raise ModelError(f"In config.json, eos_token_id must be an integer or a list of them, not {given!r}.")
    return tokens


def read_weights(model: str | os.PathLike[str]) -> dict[str, np.ndarray[Any, Any]]:
    path = find(model, "model.safetensors")
    try:
        return load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise ModelError(f"{path} cannot be read as safetensors, and may be cut short: {error}.") from None
    except AttributeError as error:  # The library looks each dtype up in NumPy, which has no 8-bit floats.
        raise ModelError(f"{path} holds {error.name}. Pentad loads floats of 16 bits or more.") from None


def read_tokenizer(model: str | os.PathLike[str]) -> Tokenizer:
    path = find(model, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise ModelError(f"{path} cannot be read as a tokenizer: {error}.") from None
    # A tokenizer that was saved after training may still be set to cut or pad its input.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
