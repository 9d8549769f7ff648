"""`save_checkpoint` and `load_checkpoint`. Loading checks every part before it changes any."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pentad.errors import ArgumentError, CheckpointError, DTypeError, ShapeError, TraceError
from pentad.nn.module import Module
from pentad.nn.shards import mesh_of
from pentad.nn.states import converted, require_names
from pentad.optim import SGD, Adam, AdamW, GradientAccumulator, GradScaler
from pentad.optim.state import Stateful
from pentad.saving import file, shards, values
from pentad.tensor import streams
from pentad.tensor.handle import Tensor
from pentad.tensor.trace import active

# The names are part of the format. A subclass comes before its base.
_KINDS: dict[str, type] = {
    "Module": Module,
    "SGD": SGD,
    "AdamW": AdamW,
    "Adam": Adam,
    "GradScaler": GradScaler,
    "GradientAccumulator": GradientAccumulator,
}


def _kind(part: Any) -> str | None:
    return next((name for name, kind in _KINDS.items() if isinstance(part, kind)), None)


def checked_path(name: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{name} takes a path first, and then its parts by keyword, not {type(path).__name__}.")
    if active.trace:
        raise TraceError(f"{name} cannot run under `jit` or `grad`. Call it between steps.")
    return Path(path)


def own_tensors(module: Module) -> dict[str, Tensor]:
    """A tied parameter is stored once, under its first name."""
    first: dict[Tensor, str] = {}
    for name, tensor in module._saved().items():
        first.setdefault(tensor, name)
    return {name: tensor for tensor, name in first.items()}


def save_checkpoint(path: str | os.PathLike[str], /, **parts: Any) -> None:
    """Saves modules, optimizers, scalers, accumulators and values of your own, with the state of `pentad.random`.

    The file is replaced in one step: if the process is killed, the old one is still whole.
    """
    path = checked_path("save_checkpoint", path)
    _require_whole("save_checkpoint", parts)
    contents, arrays, states = contents_of(parts)
    arrays |= {f"{name}.{key}": x.numpy() for name, state in states.items() for key, x in state.items()}
    file.write(path, contents, arrays)
    shards.remove_old(path)


def _require_whole(function: str, parts: Mapping[str, Any]) -> None:
    for name, part in parts.items():
        is_split_model = isinstance(part, Module) and mesh_of(part.parameters())
        if is_split_model or (isinstance(part, Stateful) and part.is_spread()):
            raise CheckpointError(f"`{name}` is spread over several ranks. Use parallel.{function}.")


def contents_of(parts: Mapping[str, Any]) -> tuple[dict[str, Any], file.Arrays, dict[str, dict[str, Tensor]]]:
    """A file's description, the arrays of the plain values, and the state of each of the other parts."""
    arrays: file.Arrays = {}
    kinds, own, states = {}, {}, {}
    for name, part in parts.items():
        if name == "random" or not name.isidentifier():
            raise ArgumentError(f"{name!r} cannot name a part. A name is an identifier, and `random` is always saved.")
        if kind := _kind(part):
            kinds[name], states[name] = kind, own_tensors(part) if isinstance(part, Module) else part.state_dict()
        else:
            own[name] = values.encode(name, part, arrays)
    return {"parts": kinds, "values": own, "random": streams.snapshot()}, arrays, states


def _module_loader(module: Module, state: file.Arrays) -> Callable[[], None]:
    own = own_tensors(module)
    require_names(type(module).__name__, [k for k in own if k not in state], [k for k in state if k not in own])
    for name, tensor in own.items():
        if state[name].dtype != tensor.dtype.numpy:  # Converted, it would not go on to the same bits.
            raise DTypeError(f"`{name}` is {tensor.dtype}, but the state's is {state[name].dtype}.")
    new = {tensor: converted(name, state[name], tensor) for name, tensor in own.items()}

    def load() -> None:
        for tensor, value in new.items():
            tensor[...] = value

    return load


def load_checkpoint(path: str | os.PathLike[str], /, **parts: Module | Stateful | None) -> dict[str, Any]:
    """Restores the parts in place, and `pentad.random`. It returns the other values. On an error nothing changes.

    Every part that was saved must be named. None leaves one out, and `random=None` the random state.
    """
    path = checked_path("load_checkpoint", path)
    _require_whole("load_checkpoint", parts)
    contents, arrays = file.read(path)
    require_parts(path, contents, parts)
    if sharded := contents.get("sharded"):
        keys = [key for key in shards.keys(path, sharded) if parts[key.partition(".")[0]] is not None]
        arrays |= shards.assemble(path, sharded, dict.fromkeys(keys))
    checked = loaders(path, arrays, parts)
    own = {name: values.decode(value, arrays) for name, value in contents["values"].items()}
    for load in checked:
        load()
    if "random" not in parts:
        streams.restore(contents["random"])
    return own


def require_parts(path: Path, contents: Mapping[str, Any], parts: Mapping[str, Any]) -> None:
    if (kinds := contents.get("parts")) is None:
        raise CheckpointError(f"{path} is one rank's shard. Load the index, which lies beside its folder.")
    if forgotten := [name for name in kinds if name not in parts]:
        raise CheckpointError(f"{path} also holds `{forgotten[0]}`. Pass it, or {forgotten[0]}=None to leave it out.")
    for name, part in ((name, part) for name, part in parts.items() if part is not None):
        if _kind(part) is None:
            raise ArgumentError(
                f"`{name}` is {type(part).__name__}, which is not loaded in place. Values are returned."
            )
        if kinds.get(name) != _kind(part):
            held = ", ".join(f"`{other}` ({kind})" for other, kind in kinds.items()) or "no parts"
            raise CheckpointError(f"{path} has no `{name}` that is {_kind(part)}. It holds {held}.")


def loaders(path: Path, arrays: file.Arrays, parts: Mapping[str, Any]) -> list[Callable[[], None]]:
    """Checks each part's state, and returns what loads them."""
    found = []
    for name, part in ((name, part) for name, part in parts.items() if part is not None):
        state = {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{name}.")}
        try:
            found.append(_module_loader(part, state) if isinstance(part, Module) else part.loader(state))
        except (ArgumentError, DTypeError, ShapeError) as error:
            raise CheckpointError(f"In {path}, `{name}` does not match. {error}") from None
    return found
