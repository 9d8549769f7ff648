"""`pentad run`."""

import time
from pathlib import Path
from typing import Annotated, Any
from zipfile import ZipFile

import numpy as np
import typer

from pentad.cli.options import (
    DeviceOption,
    JsonOption,
    OnnxDTypeOption,
    print_json,
    print_table,
    replacing,
    require_output,
)
from pentad.errors import ArgumentError


def _named(inputs: list[str]) -> dict[str, Path]:
    paths = {}
    for text in inputs:
        name, _, path = text.partition("=")
        if not (name and path) or name in paths:
            raise ArgumentError(f"--input takes NAME=FILE.npy, once for each name, not {text!r}.")
        paths[name] = Path(path).expanduser()  # A shell leaves a ~ after the = alone.
    return paths


def _read(path: Path) -> np.ndarray[Any, Any]:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file)
    except (ValueError, EOFError) as error:
        raise ArgumentError(f"{path} is not an .npy file of numbers: {error}.") from None


def _write(path: Path, arrays: dict[str, Any]) -> None:
    """Not by `numpy.savez`, whose own arguments' names an output may have."""
    with replacing(path) as partial, ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array if array.dtype.kind != "V" else array.astype(np.float32))


def run(
    model: Annotated[Path, typer.Argument(help="An ONNX file.")],
    inputs: Annotated[list[str] | None, typer.Option("--input", help="NAME=FILE.npy. Repeat it for each.")] = None,
    output: Annotated[Path | None, typer.Option(help="An .npz file for the outputs, by name.")] = None,
    dtype: OnnxDTypeOption = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run an ONNX model once."""
    from pentad import onnx  # It would slow the start of every other command.

    paths = _named(inputs or [])
    if output:
        require_output(output, model, *paths.values())
    feed = {name: _read(path) for name, path in paths.items()}
    session, start = onnx.load(model, device=device, dtype=dtype), time.perf_counter()
    results, seconds = session.run(None, feed), time.perf_counter() - start
    arrays: dict[str, Any] = {}
    for each, x in zip(session.get_outputs(), results, strict=True):
        items = {f"{each.name}.{i}": item for i, item in enumerate(x)} if isinstance(x, list) else {each.name: x}
        arrays |= {name: item for name, item in items.items() if item is not None}
    if output:
        _write(output, arrays)
    rows = [{"name": name, "dtype": x.dtype.name, "shape": list(x.shape)} for name, x in arrays.items()]
    if as_json:
        return print_json({"device": session.device.name, "seconds": seconds, "outputs": rows})
    return print_table(["Output", "dtype", "Shape"], (list(map(str, row.values())) for row in rows))
