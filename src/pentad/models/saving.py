"""Writes a model as a folder that `transformers` reads."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from pentad.errors import ModelError
from pentad.models import families, files
from pentad.models.model import Model
from pentad.saving.file import sync
from pentad.tensor.handle import Tensor


def save(model: Model, folder: files.Source, /) -> None:
    """Writes a folder that `load` and `transformers` read, with the tokenizer that the model was loaded with."""
    if not (isinstance(model, Model) and hasattr(model, "_origin")):
        raise ModelError(f"save takes a whole model from `load` or `create`, not this {type(model).__name__}.")
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise ModelError(f"save needs the name of a folder, not {folder!r}.")
    _require_as_configured(model)
    arrays = {name: np.asarray(x.numpy(), order="C") for name, x in _weights(model).items()}
    config = json.dumps(_config(model), indent=2) + "\n"
    try:
        _write(Path(os.path.realpath(os.path.expanduser(folder))), arrays, model._origin.files, config)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{folder} cannot be written: {getattr(error, 'strerror', error)}.") from None


def _weights(model: Model) -> dict[str, Tensor]:
    """A tied parameter is there once, under its first name."""
    return dict(model.named_parameters()) | dict(model.named_buffers())


def _require_as_configured(model: Model) -> None:
    """`transformers` builds the model from config.json, and would quietly draw the weights that do not fit it."""
    like = next(model.parameters())
    expected = families.blank(type(model), model._origin, like.device, like.dtype)
    found, wanted = ({name: x.shape for name, x in _weights(m).items()} for m in (model, expected))
    for name, _ in sorted(found.items() ^ wanted.items()):
        if name in found or model._HAS_HEAD or not name.startswith(model._SPARE):
            raise ModelError(
                f"The model's layers were changed, so config.json would not describe `{name}`. "
                "Keep it with pt.save_checkpoint. For a new classifier, load with num_labels."
            )


def _config(model: Model) -> dict[str, Any]:
    settings = {name: value for name, value in model._origin.settings.items() if name != "torch_dtype"}
    return settings | {"dtype": str(next(model.parameters()).dtype)}


def _write(target: Path, arrays: files.Arrays, companions: dict[str, bytes], config: str) -> None:
    """Nothing changes until all is on the disk. Then a new folder takes one rename, and an old one, one a file."""
    exists = target.is_dir()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".model.", target if exists else target.parent) as scratch:
        (new := Path(scratch, "folder")).mkdir()  # Unlike the scratch folder, it has the usual permissions.
        for name, data in (companions | {"config.json": config.encode()}).items():
            (new / name).write_bytes(data)
        save_file(arrays, new / files.WEIGHTS, {"format": "pt"})
        written = [new / name for name in (files.WEIGHTS, *companions, "config.json")]
        for path in written:
            old = target / path.name
            path.chmod((old if os.path.isfile(old) else new).stat().st_mode & 0o666)
            sync(path)
        if exists:  # It may hold other files, or be someone's working folder, so it stays.
            for path in written:
                path.replace(target / path.name)
        else:
            sync(new)
            new.rename(target)
    sync(target if exists else target.parent)
