"""Builds a model from its configuration, and fills in its weights."""

from typing import Any

import numpy as np
from tokenizers import Tokenizer

from pentad.errors import ArgumentError, DTypeError, ModelError, ShapeError
from pentad.ir.types import DType
from pentad.models import families, files, quantized, splitting
from pentad.models.decoder import Decoder
from pentad.models.model import Model, Origin
from pentad.models.settings import COUNT
from pentad.nn.states import require_names
from pentad.parallel.mesh import Mesh
from pentad.runtime.device import Device
from pentad.targets import get_device
from pentad.tensor.creation import DeviceLike

_OF_THE_OLD_HEAD = ("id2label", "label2id", "num_labels", "_num_labels", "problem_type")


def load(
    name_or_folder: files.Source,
    /,
    *,
    device: DeviceLike = None,
    dtype: DType | None = None,
    architecture: str | None = None,
    num_labels: int | None = None,
    mesh: Mesh | None = None,
) -> Model:
    """A pretrained `nn.Module` in `eval()` mode, whose `state_dict` has the names and layouts of `transformers`.

    It has the head that config.json names, or that of `architecture`. With `num_labels`, it has a new classifier.
    With a `mesh`, it is this rank's part.
    """
    device, dtype, settings = get_device(device), families.float_dtype(dtype), files.read_config(name_or_folder)
    named = _named_architecture(settings)
    name, kind = families.pick(settings.get("model_type"), architecture, named, num_labels is not None)
    settings["architectures"] = [name]
    if num_labels is not None:
        settings = {key: value for key, value in settings.items() if key not in _OF_THE_OLD_HEAD}
        settings["num_labels"] = COUNT.checked("num_labels", num_labels)
    elif kind._CLASSIFIES and named not in (name, None):
        raise ModelError(f"{name_or_folder} is a {named}. Give num_labels for the new classifier of a {name}.")
    kind._SETTINGS.of(settings)  # So that a wrong setting does not wait for the weights' download.

    weights = _renamed(kind, files.read_weights(name_or_folder, mapped=mesh is not None))
    head, table = map(weights.get, kind._TIED or ("", ""))
    if head is not None and table is not None and not np.array_equal(head, table):
        settings["tie_word_embeddings"] = False  # As in `transformers`, the file wins.
    try:
        model = families.blank(kind, Origin(settings, files.read_companions(name_or_folder)), device, dtype)
        with splitting.spread(model, mesh) as own:
            _fill(model, weights, drops_head=name != named, new_head=num_labels is not None)
    except (ArgumentError, DTypeError, ShapeError) as error:
        raise ModelError(f"The weights of {name_or_folder} do not match its config.json. {error}") from None
    return own.eval()


def _named_architecture(settings: dict[str, Any]) -> Any:
    names = settings.get("architectures") or [None]
    if not isinstance(names, list):
        raise ModelError(f"In config.json, architectures must be a list, not {names!r}.")
    return names[0]


def _renamed(kind: type[Model], weights: files.Arrays) -> files.Arrays:
    """The base model's weights have a prefix only where there is a head, in a file as in a model."""
    found = {}
    for old, array in weights.items():
        if (name := kind._current_name(old)) is not None:
            prefix = kind._BODY if kind._HAS_HEAD and not name.startswith(kind._HEADS) else ""
            found[prefix + name.removeprefix(kind._BODY)] = array
    return found


def _fill(model: Model, weights: files.Arrays, drops_head: bool, new_head: bool) -> None:
    """Only a new classifier, and the pooler below it, may be drawn at random. All else must be in the file."""
    own = model.state_dict()

    def is_spare(name: str) -> bool:
        return name.removeprefix(model._BODY).startswith(model._SPARE)

    def is_left_out(name: str) -> bool:
        if name.startswith(model._HEADS) and (new_head or (drops_head and name not in own)):
            return True
        return is_spare(name) and name not in own

    weights = {name: array for name, array in weights.items() if not is_left_out(name)}
    for name, array in weights.items():
        # Without their scales, quantized weights would load and give nonsense.
        if array.dtype.kind in "biu" and (name not in own or own[name].dtype.is_float):
            raise DTypeError(f"`{name}` is {array.dtype}. Pentad loads floats of 16 bits or more.")
    if not model._HAS_HEAD and not any(map(is_spare, weights)):
        for name, _ in list(model.named_children()):
            if is_spare(f"{name}."):  # A base model that was saved without its pooler goes without one.
                setattr(model, name, None)
    missing, unknown = model.load_state_dict(weights, strict=False)
    new = [name for name in missing if new_head and (name.startswith(model._HEADS) or is_spare(name))]
    require_names(type(model).__name__, [name for name in missing if name not in new], unknown)
    model._draw_weights(new)


def load_decoder(name_or_folder: files.Source, device: Device, dtype: DType | None, int8: bool) -> Decoder:
    """Internal: a model for `generate`."""
    settings = files.read_config(name_or_folder)
    name, kind = families.pick(settings.get("model_type"), None, _named_architecture(settings), False)
    model = load(name_or_folder, device=device, dtype=dtype) if issubclass(kind, Decoder) else None
    if not isinstance(model, Decoder):
        raise ModelError(f"{name_or_folder} is a {name}, which does not predict the next token.")
    if int8:
        quantized.quantize(model)
    return model


def create(
    model_type: str,
    /,
    *,
    device: DeviceLike = None,
    dtype: DType | None = None,
    architecture: str | None = None,
    mesh: Mesh | None = None,
    **settings: Any,
) -> Model:
    """A "gpt2", "llama", "bert" or "resnet" with random weights, in training mode.

    The settings have the names and defaults of config.json, such as `n_layer`, `hidden_size` and `num_labels`.
    """
    name, kind = families.pick(model_type, architecture, None, not settings.keys().isdisjoint(_OF_THE_OLD_HEAD))
    if unknown := settings.keys() - kind._SETTINGS.names():
        raise ModelError(f"{name} has no setting {min(unknown)}. It has {', '.join(kind._SETTINGS.names())}.")
    origin = Origin({"model_type": model_type, "architectures": [name], **settings})
    model = families.blank(kind, origin, get_device(device), families.float_dtype(dtype), f"For {name}")
    with splitting.spread(model, mesh) as own:
        model._draw_weights(dict(model.named_parameters()))
    return own


def load_tokenizer(name_or_folder: files.Source, /) -> Tokenizer:
    """The model's tokenizer.json, as an object of the `tokenizers` library that neither cuts nor pads."""
    return files.read_tokenizer(name_or_folder)
