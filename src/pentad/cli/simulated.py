"""What `pentad simulate` does with a model, and how it shows its results."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pentad.cli.options import print_json
from pentad.compress.editing import Editable
from pentad.compress.int8 import quantize
from pentad.compress.ranges import Calibration
from pentad.compress.report import agreement
from pentad.compress.samples import Batch, Samples
from pentad.dlp import sweep, tables
from pentad.dlp.files import Model, completed
from pentad.dlp.simulation import processor
from pentad.dlp.sweep import Point, Runs
from pentad.errors import ArgumentError
from pentad.onnx.session import inputs_of
from pentad.profiler import plot
from pentad.targets import get_device
from pentad.targets.dlp.chip import Chip


def load_model(
    path: Path, feed: dict[str, Any], sizes: dict[str, str], dtype: str | None, values: bool, evaluate: Path | None
) -> tuple[Any, Samples | None]:
    if wrong := [name for name, size in sizes.items() if not size.isdecimal() or not int(size)]:
        raise ArgumentError(f"--size {wrong[0]} must be a whole number from 1, not {sizes[wrong[0]]!r}.")
    if dtype not in (None, "int8", "float16", "bfloat16", "float32"):
        raise ArgumentError(f"A model runs as int8, float16, bfloat16 or float32, not as {dtype}.")
    feed = completed(inputs := inputs_of(path), feed, {name: int(size) for name, size in sizes.items()})
    samples = Samples(evaluate, inputs) if evaluate else None
    if dtype != "int8":
        return Model(path, feed, dtype, values), samples
    data: Any = samples or [Batch(feed, None)]
    quantized, _, _ = quantize(Editable(path), data, Calibration("minmax"), math.inf, get_device("cpu"))
    return Model(quantized.proto(), feed, None, values), samples


def evaluated(model: Any, chip: Chip, samples: Samples | None) -> dict[str, Any]:
    """The model on the CPU, whose multipliers are exact, against the same on the chip."""
    if samples is None:
        return {}
    with processor().running(chip) as traces:

        def batches() -> Iterator[Any]:
            for batch in samples:
                traces.clear()  # They would fill the memory.
                yield batch

        return agreement((model.load("cpu"), model.load("dlp")), batches())


def show_one(runs: Runs, chip: Chip, scores: dict[str, Any], picture: Path | None, as_json: bool) -> None:
    report = runs.report(chip)
    if picture:
        if not (points := tables.points(report)):
            raise ArgumentError("There is no roofline to plot: no layer used the matrix unit and DRAM.")
        plot.save([(report.name, tables.hardware(report), points)], picture, tables.UNIT)
    if as_json:
        return print_json(asdict(report) | scores)
    print(report)
    if scores:
        print(f"\nThe outputs differ from the CPU's by {scores['output_change']:.2%}.")
    if scores.get("accuracy"):
        print("The accuracy is {:.2%} on the CPU, and {:.2%} on the chip.".format(*scores["accuracy"]))
    return None


def show_sweep(points: list[Point], scores: list[dict[str, Any]], picture: Path | None, as_json: bool) -> None:
    if picture:
        sweep.save_plot(points, picture)
    if as_json:
        results = (
            asdict(each.report) | x if each.report else {"error": each.error}
            for each, x in zip(points, scores, strict=True)
        )
        return print_json({"sweep": [{"settings": each.settings} | x for each, x in zip(points, results, strict=True)]})
    more = {}
    if any(scores):
        more["Change in the outputs"] = [f"{each.get('output_change', 0):.2%}" for each in scores]
    if any(each.get("accuracy") for each in scores):
        more["Accuracy"] = [f"{each.get('accuracy', (0, 0))[1]:.2%}" for each in scores]
    return print(sweep.as_text(points, more))
