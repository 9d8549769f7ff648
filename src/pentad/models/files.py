"""Finds a model's files, and reads them. Weights are safetensors, so nothing is ever unpickled."""

import json
import math
import os
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from huggingface_hub import errors as hub_errors
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from pentad.errors import ModelError
from pentad.runtime import room

Source = str | os.PathLike[str]
Arrays = dict[str, np.ndarray[Any, Any]]

WEIGHTS = "model.safetensors"
_COMPANIONS = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("tokenizer.model", "vocab.txt", "vocab.json", "merges.txt", "chat_template.jinja"),
    *("generation_config.json", "preprocessor_config.json"),
)


def find(model: Source, filename: str) -> Path:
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


def find_if_present(model: Source, filename: str) -> Path | None:
    """The same for a file that a model need not have. Call it once `find` has found the model's config.json."""
    if os.path.isdir(folder := Path(os.path.expanduser(model))):
        return folder / filename if os.path.lexists(folder / filename) else None
    # The hub's cache also remembers which files a revision lacks, and that saves a request for each.
    if (known := huggingface_hub.try_to_load_from_cache(os.fspath(model), filename)) is not None:
        return Path(known) if isinstance(known, str) else None
    try:
        return find(model, filename)
    except ModelError as error:
        if isinstance(error.__context__, hub_errors.EntryNotFoundError):
            return None
        raise


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None


def read_json(path: Path | None) -> dict[str, Any]:
    """A file that is not there holds nothing."""
    data = b"{}" if path is None else read_bytes(path)
    try:
        contents = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} cannot be read as JSON: {error}.") from None
    if not isinstance(contents, dict):
        raise ModelError(f"{path} must hold a JSON object.")
    return contents


def read_config(model: Source) -> dict[str, Any]:
    return read_json(find(model, "config.json"))


def read_companions(model: Source) -> dict[str, bytes]:
    """Those of the files that prepare a model's input which it has."""
    return {name: read_bytes(path) for name in _COMPANIONS if (path := find_if_present(model, name))}


def end_tokens(model: Source) -> set[int]:
    """The tokens that end a text. A chat model often names the end of a turn only in the second file."""
    found = set()
    for name in ("config.json", "generation_config.json"):
        given = read_json(find_if_present(model, name)).get("eos_token_id")
        tokens = given if isinstance(given, list) else [] if given is None else [given]
        if not all(type(token) is int for token in tokens):
            raise ModelError(f"In {name}, eos_token_id must be an integer or a list of them, not {given!r}.")
        found.update(tokens)
    return found


def read_weights(model: Source, mapped: bool = False) -> Arrays:
    """From one file or, if there is none, from the shards that an index names. If `mapped`, only as they are used."""
    if find_if_present(model, WEIGHTS) or not (index := find_if_present(model, f"{WEIGHTS}.index.json")):
        return _read_safetensors(find(model, WEIGHTS), mapped)
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(x, str) and x == Path(x).name for x in places.values()):
        raise ModelError(f"In {index}, weight_map must give each weight the name of a file in the same folder.")
    shards = {shard: _read_safetensors(find(model, shard), mapped) for shard in sorted(set(places.values()))}
    for name, shard in places.items():
        if name not in shards[shard]:
            raise ModelError(f"{index} places `{name}` in {shard}, which does not hold it.")
    return {name: shards[shard][name] for name, shard in places.items()}


def _mapped(path: Path) -> Arrays:
    """The library has checked that the tensors fill the end of the file, without gaps."""
    data, arrays = np.memmap(path, mode="r").view(np.ndarray), {}
    with safe_open(path, "np") as file:
        for name in reversed(file.offset_keys()):
            part = file.get_slice(name)
            shape = part.get_shape()
            dtype = (part[:1] if shape and all(shape) else file.get_tensor(name)).dtype
            start = len(data) - math.prod(shape) * dtype.itemsize
            data, arrays[name] = data[:start], data[start:].view(dtype).reshape(shape)
    return dict(reversed(arrays.items()))


def _read_safetensors(path: Path, mapped: bool) -> Arrays:
    try:
        room.require(0 if mapped else path.stat().st_size)
        return _mapped(path) if mapped else load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise ModelError(f"{path} cannot be read as safetensors, and may be cut short: {error}.") from None
    except AttributeError as error:  # The library looks each dtype up in NumPy, which has no 8-bit floats.
        raise ModelError(f"{path} holds {error.name}. Pentad loads floats of 16 bits or more.") from None


def read_tokenizer(model: Source) -> Tokenizer:
    path = find(model, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise ModelError(f"{path} cannot be read as a tokenizer: {error}.") from None
    # A tokenizer that was saved after training may still be set to cut or pad its input.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
