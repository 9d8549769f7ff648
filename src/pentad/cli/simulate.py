"""`pentad simulate`."""

import gc
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from pentad.cli import arrays
from pentad.cli.options import JsonOption, print_json, replacing, require_output
from pentad.errors import ArgumentError
from pentad.profiler import plot
from pentad.targets.dlp.chip_file import load_chip, to_toml

Texts = list[str] | None
_KINDS = {".onnx": "an ONNX model", ".csv": "a table of layers", ".s": "a program"}
_ALSO = {".tsv": ".csv", ".txt": ".csv", ".asm": ".s"}
# The options that only some kinds of file take.
_SUITS = {"--input": ".onnx .s", "--output": ".onnx .s", "--dtype": ".onnx .csv", "--tile": ".onnx .csv"}
_SUITS |= {"--size": ".onnx", "--evaluate": ".onnx", "--values": ".onnx .s"}


def _pairs(flag: str, form: str, texts: Texts, split: Any = str.partition) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        key, sign, value = (part.strip() for part in split(text, "="))
        if not (key and sign) or key in pairs:
            raise ArgumentError(f"{flag} takes {form}, once for each, not {text!r}.")
        pairs[key] = value
    return pairs


def _listed(text: str) -> list[Any]:
    return [int(item) if item.isdecimal() else item for item in map(str.strip, text.split(","))]


def _kind(path: Path | None, given: dict[str, Any]) -> str:
    if path is None:
        raise ArgumentError("Name a file to simulate: MODEL.onnx, LAYERS.csv or PROGRAM.s.")
    if (kind := _ALSO.get(path.suffix.lower(), path.suffix.lower())) not in _KINDS:
        raise ArgumentError(f"{path} must end in .onnx for a model, .csv for a table of layers, or .s for a program.")
    if not path.exists() or path.is_dir():
        raise ArgumentError(f"There is no file {path}.")
    for flag, value in given.items():
        if value and kind not in _SUITS[flag].split():
            raise ArgumentError(f"{flag} is not for {_KINDS[kind]}.")
    return kind


def simulate(
    file: Annotated[Path | None, typer.Argument(help="MODEL.onnx, LAYERS.csv or PROGRAM.s.")] = None,
    chip: Annotated[
        str, typer.Option(help="A TOML file, dlp, dlp-s, dlp-m, systolic-ws-32 or systolic-os-32.")
    ] = "dlp",
    settings: Annotated[Texts, typer.Option("--set", help="KEY=VALUE, a key of the chip. May be repeated.")] = None,
    print_chip: Annotated[bool, typer.Option("--print-chip", help="Print the chip as TOML, and stop.")] = False,
    dtype: Annotated[
        str | None, typer.Option(help="int8, float16, bfloat16, float32; for a table also int4, int16.")
    ] = None,
    inputs: Annotated[Texts, typer.Option("--input", help="NAME=FILE.npy. Repeat it for each.")] = None,
    sizes: Annotated[Texts, typer.Option("--size", help="NAME=N, an open size of a model without --input.")] = None,
    values: Annotated[
        bool | None,
        typer.Option(help="Compute a model's values, and not only its timing.", show_default="with --input"),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="An .npz file for the outputs, by name.")] = None,
    evaluate: Annotated[Path | None, typer.Option(help="An .npz file of samples, to compare with the CPU on.")] = None,
    tiles: Annotated[
        Texts, typer.Option("--tile", help="LAYER=ROWS,COLUMNS,DEPTH,ORDER, as in fc=64,64,256,nmk.")
    ] = None,
    sweeps: Annotated[Texts, typer.Option("--sweep", help="KEY=A,B,C. If repeated, every combination.")] = None,
    features: Annotated[bool, typer.Option("--features", help="Switch off each feature of the chip in turn.")] = False,
    picture: Annotated[Path | None, typer.Option("--plot", help="An image file for the roofline or the sweep.")] = None,
    timeline: Annotated[Path | None, typer.Option(help="A JSON file of every instruction, for Perfetto.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a model, a table of layers or a program on a simulated chip, and report cycles, traffic and energy."""
    changes = _pairs("--set", "KEY=VALUE", settings)
    if print_chip:
        return print(to_toml(load_chip(chip, changes)), end="")
    from pentad.cli import simulated
    from pentad.dlp import features as ablation
    from pentad.dlp import sweep
    from pentad.dlp import timeline as timelines
    from pentad.dlp.files import Program
    from pentad.dlp.layers import Table
    from pentad.dlp.simulation import tiling_of
    from pentad.dlp.topology import read_topology

    kind = _kind(file, dict(zip(_SUITS, (inputs, output, dtype, tiles, sizes, evaluate, values), strict=True)))
    assert file
    for is_wrong, message in [
        (features and (sweeps or picture or evaluate), "--features goes with neither --sweep, --plot nor --evaluate."),
        ((features or sweeps) and (output or timeline), "--output and --timeline are for one chip, not for several."),
        (output and values is False, "--output needs values, and --no-values computes none."),
        (inputs and sizes, "--size is for inputs that are made up, and --input gives real ones."),
    ]:
        if is_wrong:
            raise ArgumentError(message)
    paths, written = arrays.named(inputs or []), [path for path in (output, picture, timeline) if path]
    for i, path in enumerate(written):
        require_output(path, file, Path(chip), evaluate, *paths.values(), *written[:i])
    if picture:
        plot.require_format(picture)
    choices = {key: re.split(r"\s*,\s*", text) for key, text in _pairs("--sweep", "KEY=A,B,C", sweeps).items()}
    points = sweep.chips(chip, changes, choices)
    named_tiles = _pairs("--tile", "LAYER=ROWS,COLUMNS,DEPTH,ORDER", tiles, str.rpartition)
    tilings = {name: tiling_of(name, _listed(text)) for name, text in named_tiles.items()}

    gc.set_threshold(100_000)  # A trace is millions of small objects, and searching them for cycles doubled the time.
    feed, samples = {name: arrays.read(path) for name, path in paths.items()}, None
    if kind == ".onnx":
        values = bool(feed or output) if values is None else values
        workload, samples = simulated.load_model(file, feed, _pairs("--size", "NAME=N", sizes), dtype, values, evaluate)
    else:
        workload = Table(read_topology(file), dtype) if kind == ".csv" else Program(file, feed)
    runs, chosen = sweep.Runs(workload, tilings), points[0].chip
    if features:
        found = list(ablation.features(runs, chosen))
        return (
            print_json({"features": [each._asdict() for each in found]}) if as_json else print(ablation.as_text(found))
        )
    if choices:
        points = sweep.sweep(runs, points)
        scores = [simulated.evaluated(workload, each.chip, samples if each.report else None) for each in points]
        return simulated.show_sweep(points, scores, picture, as_json)
    recording = runs.recording(chosen)
    if output:
        arrays.write(output, arrays.flattened(recording.outputs))
    if timeline:
        with replacing(timeline) as partial:
            timelines.save(chosen, recording, partial)
    return simulated.show_one(runs, chosen, simulated.evaluated(workload, chosen, samples), picture, as_json)
