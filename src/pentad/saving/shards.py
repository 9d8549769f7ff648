"""The sharded checkpoint: an index, and beside it a folder with a file for each rank that had something to write.

The index is a checkpoint's file whose contents have the key "sharded". It names the folder, which is new for each
save, so replacing the index replaces the whole checkpoint. docs/parallel.md has the format. Every version that was
ever written must stay readable.
"""

import glob
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pentad.errors import CheckpointError
from pentad.ir.types import Shape, as_dtype
from pentad.nn.shards import Shard
from pentad.saving import file
from pentad.tensor.handle import Tensor

VERSION = 1
Box = list[tuple[range, int]]  # For each axis: a range of the whole, and where that starts in a piece.
Key = tuple[slice, ...]


def entry(tensor: Tensor, shard: Shard | None) -> dict[str, Any]:
    """How the index describes a piece."""
    part = shard and {"axis": shard.axis, "start": shard.start, "stop": shard.stop, "blocks": shard.blocks}
    return {"dtype": str(tensor.dtype), "shape": shard.whole if shard else tensor.shape, "shard": part}


def _beside(path: Path, name: str) -> Path:
    return Path(os.path.realpath(path)).parent / Path(name).name


def folder_for(path: Path, token: str) -> Path:
    return _beside(path, f"{Path(os.path.realpath(path)).name}.shards-{token}")


def _name(rank: int) -> str:
    return f"rank-{rank:05}.safetensors"


def index(folder: Path, pieces: Mapping[int, Any]) -> dict[str, Any]:
    """Once the files are there. A rank that has a disk of its own would have written where nobody can read."""
    if absent := [rank for rank in pieces if not os.path.isfile(folder / _name(rank))]:
        raise CheckpointError(f"The shards of rank {absent[0]} are not in {folder}. All ranks must see one folder.")
    return {"version": VERSION, "folder": folder.name, "files": {_name(rank): own for rank, own in pieces.items()}}


def write(folder: Path, rank: int, arrays: file.Arrays) -> None:
    try:
        folder.mkdir(exist_ok=True)
        file.sync(folder.parent)
    except OSError as error:
        raise CheckpointError(f"{folder} cannot be made: {error.strerror}.") from None
    file.write(folder / _name(rank), {"shard": f"{folder.name}/{_name(rank)}"}, arrays)


def remove_old(path: Path, kept: Path | None = None) -> None:
    """The folders of earlier saves to `path`, and of those that were killed."""
    stem = folder_for(path, "")
    for folder in stem.parent.glob(glob.escape(stem.name) + "[0-9a-f]" * 8):
        if folder != kept:
            shutil.rmtree(folder, ignore_errors=True)


def keys(path: Path, sharded: Mapping[str, Any]) -> list[str]:
    if sharded["version"] != VERSION:
        raise CheckpointError(
            f"{path} has version {sharded['version']} of the sharded format, and this Pentad reads version {VERSION}. "
            "Upgrade Pentad."
        )
    return list({key: None for own in sharded["files"].values() for key in own})


def _boxes(shape: Shape, shard: Shard | None) -> Iterator[Box]:
    for block in range(shard.blocks if shard else 1):
        box = [(range(size), 0) for size in shape]
        if shard:
            first = block * shard.length
            box[shard.axis] = range(first + shard.start, first + shard.stop), block * (shard.stop - shard.start)
        yield box


def _overlaps(shape: Shape, a: Shard | None, b: Shard | None) -> Iterator[tuple[Key, Key]]:
    """For each box that two pieces share: where it is in the one, and in the other."""
    for boxes in ((x, y) for x in _boxes(shape, a) for y in _boxes(shape, b)):
        common = [range(max(x.start, y.start), min(x.stop, y.stop)) for (x, _), (y, _) in zip(*boxes, strict=True)]
        if all(common):
            yield _within(boxes[0], common), _within(boxes[1], common)


def _within(box: Box, part: list[range]) -> Key:
    starts = (at - own.start for own, at in box)
    return tuple(slice(start + each.start, start + each.stop) for start, each in zip(starts, part, strict=True))


def assemble(path: Path, sharded: Mapping[str, Any], wanted: Mapping[str, Shard | None]) -> file.Arrays:
    """Those shards, or for None the whole arrays. It reads only the files that have a part of them, one at a time."""
    arrays: file.Arrays = {}
    missing: dict[str, int] = {}
    for name, entries in sharded["files"].items():
        copies = []
        for key, each in ((key, each) for key, each in entries.items() if key in wanted):
            shape, own = tuple(each["shape"]), wanted[key]
            if own and own.whole != shape:
                raise CheckpointError(f"In {path}, `{key}` has the shape {shape}, but the model's has {own.whole}.")
            if key not in arrays:
                arrays[key] = np.empty(own.shape if own else shape, as_dtype(each["dtype"]).numpy)
                missing[key] = arrays[key].size
            stored = each["shard"] and Shard(shape, **each["shard"])
            copies += [(key, to, where) for to, where in _overlaps(shape, own, stored)]
        if copies:
            contents, pieces = file.read(source := _beside(path, sharded["folder"]) / Path(name).name)
            if contents.get("shard") != f"{sharded['folder']}/{name}":
                raise CheckpointError(f"{source} does not belong to {path}.")
            for key, to, where in copies:
                arrays[key][to] = pieces[key][where]
                missing[key] -= pieces[key][where].size
    if wrong := [key for key, count in missing.items() if count]:
        raise CheckpointError(f"In {path}, the shards of `{wrong[0]}` do not add up to the whole.")
    return arrays
