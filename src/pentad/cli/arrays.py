"""The arrays that a command reads and writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from pentad.cli.options import replacing
from pentad.errors import ArgumentError


def named(inputs: list[str]) -> dict[str, Path]:
    paths = {}
    for text in inputs:
        name, _, path = text.partition("=")
        if not (name and path) or name in paths:
            raise ArgumentError(f"--input takes NAME=FILE.npy, once for each name, not {text!r}.")
        paths[name] = Path(path).expanduser()  # A shell leaves a ~ after the = alone.
    return paths


def read(path: Path) -> np.ndarray[Any, Any]:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file)
    except (ValueError, EOFError) as error:
        raise ArgumentError(f"{path} is not an .npy file of numbers: {error}.") from None


def write(path: Path, arrays: dict[str, Any]) -> None:
    """Not by `numpy.savez`, whose own arguments' names an output may have."""
    with replacing(path) as partial, ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array if array.dtype.kind != "V" else array.astype(np.float32))


def flattened(outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Item i of a sequence becomes NAME.i."""
    arrays: dict[str, Any] = {}
    for name, x in outputs.items():
        arrays |= {f"{name}.{i}": item for i, item in enumerate(x)} if isinstance(x, list) else {name: x}
    return {name: x for name, x in arrays.items() if x is not None}
