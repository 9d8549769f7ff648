"""`pentad run`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from pentad.cli import arrays
from pentad.cli.options import DeviceOption, JsonOption, OnnxDTypeOption, print_json, print_table, require_output


def run(
    model: Annotated[Path, typer.Argument(help="An ONNX file.")],
    inputs: Annotated[list[str] | None, typer.Option("--input", help="NAME=FILE.npy. Repeat it for each.")] = None,
    output: Annotated[Path | None, typer.Option(help="An .npz file for the outputs, by name.")] = None,
    dtype: OnnxDTypeOption = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run an ONNX model once."""
    from pentad import onnx

    paths = arrays.named(inputs or [])
    if output:
        require_output(output, model, *paths.values())
    feed = {name: arrays.read(path) for name, path in paths.items()}
    session, start = onnx.load(model, device=device, dtype=dtype), time.perf_counter()
    results, seconds = session.run(None, feed), time.perf_counter() - start
    outputs = arrays.flattened({each.name: x for each, x in zip(session.get_outputs(), results, strict=True)})
    if output:
        arrays.write(output, outputs)
    rows = [{"name": name, "dtype": x.dtype.name, "shape": list(x.shape)} for name, x in outputs.items()]
    if as_json:
        return print_json({"device": session.device.name, "seconds": seconds, "outputs": rows})
    return print_table(["Output", "dtype", "Shape"], (list(map(str, row.values())) for row in rows))
