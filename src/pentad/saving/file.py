"""The checkpoint's file: safetensors, with a version, a description in JSON and a checksum in its metadata.

docs/training.md has the format. Every version that was ever written must stay readable.
"""

import glob
import json
import os
import secrets
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from pentad.errors import CheckpointError
from pentad.runtime import room

Arrays = dict[str, np.ndarray[Any, Any]]
VERSION = "1"


def _checksum(contents: str, arrays: Arrays) -> str:
    """safetensors notices a file that is cut short, but not a changed byte."""
    crc = zlib.crc32(contents.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(json.dumps([name, array.dtype.name, array.shape]).encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, contents: dict[str, Any], arrays: Arrays) -> None:
    """At every moment, and after a loss of power, `path` holds the whole old file or the whole new one."""
    pairs = [name for name, array in arrays.items() if array.dtype.kind == "c"]
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    arrays |= {name: np.stack([arrays[name].real, arrays[name].imag], axis=-1) for name in pairs}
    text = json.dumps(contents | {"complex": pairs})
    metadata = {"pentad.version": VERSION, "pentad.contents": text, "pentad.crc32": _checksum(text, arrays)}

    target = Path(os.path.realpath(path))
    # A folder, because safetensors makes a temporary file of its own beside the one that it writes.
    scratch = target.parent / f".{target.name}.{secrets.token_hex(4)}.partial"
    try:
        for left in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.partial"):  # By killed runs.
            shutil.rmtree(left, ignore_errors=True)
        scratch.mkdir()
        save_file(arrays, new := scratch / "file", metadata)
        # It came readable by its owner alone.
        new.chmod((target if target.is_file() else scratch).stat().st_mode & 0o666)
        sync(new)
        new.replace(target)
        sync(target.parent)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"{path} cannot be written: {getattr(error, 'strerror', error)}.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def read(path: Path) -> tuple[dict[str, Any], Arrays]:
    """The contents and the arrays, exactly as they were written."""
    if not os.path.isfile(path):
        raise CheckpointError(f"There is no file {path}.")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get("pentad.version")) is None:
                raise CheckpointError(
                    f"{path} is safetensors, but no checkpoint. If it holds a model's weights, use "
                    "model.load_state_dict(safetensors.numpy.load_file(path))."
                )
            if version != VERSION:
                raise CheckpointError(
                    f"{path} has version {version} of the checkpoint format, and this Pentad reads version {VERSION}. "
                    "Upgrade Pentad."
                )
            room.require(path.stat().st_size)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, TypeError, AttributeError) as error:  # The last two are for unknown dtypes.
        raise CheckpointError(f"{path} cannot be read as safetensors, and may be cut short: {error}.") from None
    text = metadata.get("pentad.contents", "")
    if _checksum(text, arrays) != metadata.get("pentad.crc32"):
        raise CheckpointError(f"{path} is damaged: its contents do not match its checksum.")
    contents = json.loads(text)
    for name in contents.pop("complex"):
        arrays[name] = arrays[name].view(np.result_type(arrays[name], np.complex64))[..., 0]
    return contents, arrays
