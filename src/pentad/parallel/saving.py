"""Checkpoints that all ranks write and read together. `pentad.saving.shards` has the format."""

import os
import secrets
import shutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pentad.errors import ArgumentError, CheckpointError, PentadError
from pentad.nn.module import Module, Parameter
from pentad.nn.shards import Shard, placement
from pentad.optim import GradientAccumulator
from pentad.optim.state import Stateful
from pentad.parallel.guards import unlike
from pentad.parallel.mesh import Mesh, checked_mesh, random_state, restore_random
from pentad.saving import checkpoint, file, shards, values
from pentad.tensor.handle import Tensor

Result = TypeVar("Result")


def _together(mesh: Mesh, text: str, work: Callable[[], Result]) -> Result:
    """Returns once every rank has done its work. If one fails, all raise, so that none goes on alone."""
    try:
        result = work()
    except PentadError as error:
        mesh.world._values(text, str(error))
        raise
    for rank, message in enumerate(mesh.world._values(text, None)):
        if message:
            raise CheckpointError(f"On rank {rank}: {message}")
    return result


def _likes(part: Module | Stateful, keys: list[str]) -> Mapping[str, Tensor | None]:
    """Those of a part's `keys` that concern this rank, each with the tensor that it is split like, if any."""
    if isinstance(part, Stateful):
        return part.held(keys)
    own = checkpoint.own_tensors(part)
    return {key: own[key] for key in keys if key in own}


def save_checkpoint(path: str | os.PathLike[str], mesh: Mesh, /, **parts: Any) -> None:
    """`pentad.save_checkpoint` for all ranks, each of which writes its own shards. Plain values are rank 0's.

    `path` is replaced in one step, once all shards are on the disk, which every rank must see.
    """
    path, mesh = checkpoint.checked_path("save_checkpoint", path), checked_mesh("save_checkpoint", mesh)
    if mesh.size == 1:
        return checkpoint.save_checkpoint(path, **parts)
    contents, arrays, states = _together(mesh, "save_checkpoint", lambda: _contents(mesh, parts))
    _together(mesh, "save_checkpoint's buffers", lambda: _require_same_buffers(mesh, parts))
    held = {}
    for name, state in states.items():
        for key, like in _likes(parts[name], list(state)).items():
            place = placement(like) if like is not None else None
            stage = mesh.pipeline.rank if isinstance(parts[name], Module) and not (place and place.is_tied) else None
            held[f"{name}.{key}"] = shards.entry(state[key], place and place.shard), stage
    everyone = mesh.world._values("save_checkpoint", [held, random_state(mesh), secrets.token_hex(4)])
    pieces = _shared_out([held for held, _, _ in everyone])
    folder = shards.folder_for(path, everyone[0][2])

    def write_own() -> None:
        if path.is_dir():
            raise CheckpointError(f"{path} cannot be written, since it is a folder. Name a file in it.")
        if own := pieces.get(mesh.rank):
            tensors = {f"{name}.{key}": x for name, state in states.items() for key, x in state.items()}
            shards.write(folder, mesh.rank, {key: tensors[key].numpy() for key in own})

    def write_index() -> None:
        if mesh.rank == 0:
            index = shards.index(folder, pieces) | {"mesh": repr(mesh), "random": [state for _, state, _ in everyone]}
            file.write(path, contents | {"sharded": index}, arrays)
            shards.remove_old(path, folder)

    try:
        _together(mesh, "save_checkpoint's shards", write_own)
    except CheckpointError:  # On a full disk, they would be in the way of the next try.
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return _together(mesh, "save_checkpoint's index", write_index)


def _contents(mesh: Mesh, parts: dict[str, Any]) -> tuple[dict[str, Any], file.Arrays, dict[str, dict[str, Tensor]]]:
    for name, part in parts.items():
        if isinstance(part, GradientAccumulator) and mesh.data.size > 1 and not part.is_empty():
            raise ArgumentError(f"`{name}` holds gradients that differ from rank to rank. Save after its `take`.")
    return checkpoint.contents_of(parts)


def _require_same_buffers(mesh: Mesh, parts: dict[str, Any]) -> None:
    """Of a tensor that is not split, only the first rank's copy is written."""
    modules = {name: part for name, part in parts.items() if isinstance(part, Module)}
    saved = {f"{name}.{key}": x for name, part in modules.items() for key, x in checkpoint.own_tensors(part).items()}
    buffers = {key: x for key, x in saved.items() if not isinstance(x, Parameter) and x.dtype.is_float}
    if mesh.tensor.size > 1 and (key := unlike(mesh.tensor, buffers, 1e-2)):
        raise CheckpointError(
            f"The buffer `{key}` differs among the ranks along the tensor axis, and only one rank's would be saved. "
            "If it is of a norm between split layers, put gather_output=True on the layer before it."
        )


def _shared_out(held: list[dict[str, Any]]) -> dict[int, dict[str, Any]]:
    """What each rank writes. Of several that hold the same piece, it is the first."""
    pieces: dict[int, dict[str, Any]] = {}
    seen, stages = set(), dict[str, int | None]()
    for rank, own in enumerate(held):
        for key, (entry, stage) in own.items():
            if stages.setdefault(key, stage) != stage:
                raise CheckpointError(f"Two stages have a `{key}`. Give layers their names in the whole model.")
            if (identity := (key, repr(entry["shard"]))) not in seen:
                seen.add(identity)
                pieces.setdefault(rank, {})[key] = entry
    return pieces


def load_checkpoint(path: str | os.PathLike[str], mesh: Mesh, /, **parts: Module | Stateful | None) -> dict[str, Any]:
    """`pentad.load_checkpoint` for all ranks, each of which takes its own shards. Any mesh may have saved it."""
    path, mesh = checkpoint.checked_path("load_checkpoint", path), checked_mesh("load_checkpoint", mesh)
    if mesh.size == 1:
        return checkpoint.load_checkpoint(path, **parts)
    unclaimed: list[str] = []

    def read() -> tuple[dict[str, Any], list[Callable[[], None]], dict[str, Any]]:
        contents, arrays = file.read(path)
        checkpoint.require_parts(path, contents, parts)
        own = {name: values.decode(value, arrays) for name, value in contents["values"].items()}
        stored = shards.keys(path, contents["sharded"]) if "sharded" in contents else list(arrays)
        wanted: dict[str, Shard | None] = {}
        for name, part in ((name, part) for name, part in parts.items() if part is not None):
            keys = [key.partition(".")[2] for key in stored if key.startswith(f"{name}.")]
            likes = _likes(part, keys)
            unclaimed.extend(f"{name}.{key}" for key in keys if key not in likes)
            wanted |= {f"{name}.{key}": None if x is None else placement(x).shard for key, x in likes.items()}
        if "sharded" in contents:
            arrays = shards.assemble(path, contents["sharded"], wanted)
        return contents, checkpoint.loaders(path, {key: arrays[key] for key in wanted}, parts), own

    contents, loaders, own = _together(mesh, "load_checkpoint", read)
    if strays := set(unclaimed).intersection(*mesh.world._values("load_checkpoint's names", unclaimed)):
        raise CheckpointError(f"{path} does not match: it holds `{min(strays)}`, which no rank has.")
    for load in loaders:
        load()
    if "random" not in parts:
        restore_random(_random_for(mesh, contents), mesh)
    return own


def _random_for(mesh: Mesh, contents: dict[str, Any]) -> dict[str, Any]:
    """On the same mesh, each rank goes on with its own numbers. On another, all do with those of rank 0."""
    if (sharded := contents.get("sharded")) is None:
        used = [name for name in contents["random"]["devices"] if "/" not in name]
        return contents["random"] | {"own": used[0] if len(used) == 1 else mesh.device.name.partition(":")[0]}
    return sharded["random"][mesh.rank if sharded["mesh"] == repr(mesh) else 0]
