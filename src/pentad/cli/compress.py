"""`pentad compress`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from pentad.cli.options import DeviceOption, JsonOption, print_json, print_table, replacing, require_output
from pentad.errors import ArgumentError
from pentad.targets import get_device


def _show(report: dict[str, Any]) -> None:
    rows = [["Bytes", *(f"{x:,}" for x in report["bytes"])]]
    if "milliseconds" in report:
        rows.append([f"ms for a batch of {report['batch']}", *(f"{x:.2f}" for x in report["milliseconds"])])
        rows.append(["Change in the outputs", "", f"{report['output_change']:.2%}"])
        rows += [["Accuracy", *(f"{x:.2%}" for x in report["accuracy"])]] if report["accuracy"] else []
    print_table(["", "Before", "After"], rows)
    print(*report["notes"], sep="\n")


def compress(
    model: Annotated[Path, typer.Argument(help="An ONNX file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    int8: Annotated[bool, typer.Option("--int8", help="Quantize convolutions and products.")] = False,
    prune: Annotated[float | None, typer.Option(help="The fraction to remove. 0 takes only dead channels.")] = None,
    codebook: Annotated[int | None, typer.Option(help="Share weights, with 1, 2, 4 or 8 bits for each.")] = None,
    calibrate: Annotated[Path | None, typer.Option(help="An .npz file by input name, or a folder of them.")] = None,
    evaluate: Annotated[Path | None, typer.Option(help="Other such data, for the report alone.")] = None,
    calibration: Annotated[Literal["minmax", "percentile", "entropy"], typer.Option(help="For --int8.")] = "percentile",
    tolerance: Annotated[float, typer.Option(min=0, help="The change in the outputs that --int8 may cause.")] = 0.1,
    pruning: Annotated[Literal["channels", "weights", "2:4"], typer.Option(help="What --prune removes.")] = "channels",
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make an ONNX model smaller and faster, and report what that changes."""
    from pentad import onnx
    from pentad.compress import codebook as sharing
    from pentad.compress.editing import Editable
    from pentad.compress.int8 import quantize
    from pentad.compress.pruning import Pruning, remove_channels, zero_weights
    from pentad.compress.ranges import Calibration
    from pentad.compress.report import bytes_of, compare
    from pentad.compress.samples import Samples

    prune = 0.5 if prune is None and pruning == "2:4" else prune
    for is_wrong, message in [
        (not int8 and prune is None and codebook is None, "Ask for --int8, --prune or --codebook."),
        (prune is not None and not 0 <= prune < 1, f"--prune takes a fraction from 0 up to 1, not {prune}."),
        (pruning == "2:4" and prune != 0.5, f"The 2:4 pattern removes 0.5 of the weights, not {prune}."),
        (codebook not in (None, 1, 2, 4, 8), f"--codebook takes 1, 2, 4 or 8 bits, not {codebook}."),
        (int8 and codebook is not None, "--int8 and --codebook both decide how weights are stored. Choose one."),
        (not calibrate and (int8 or (prune is not None and pruning == "channels")), "This needs data: --calibrate."),
    ]:
        if is_wrong:
            raise ArgumentError(message)
    require_output(output, model, calibrate, evaluate)
    chosen, edited, notes = get_device(device), Editable(model), []
    original = onnx.load(model, device=chosen)
    samples, tests = (path and Samples(path, original.get_inputs()) for path in (calibrate, evaluate))
    if prune is not None and pruning != "channels":
        zeros, total = zero_weights(edited, Pruning(pruning), prune)
        notes.append(f"{zeros:,} of {total:,} weights are zero.")
    elif prune is not None and samples:
        removed, total = remove_channels(edited, samples, prune, chosen)
        notes.append(f"Removed {removed:,} of the {total:,} channels that can go.")
    if int8 and samples:
        edited, count, kept = quantize(edited, samples, Calibration(calibration), tolerance, chosen)
        notes.append(f"{count} layers are int8." + f" These {len(kept)} stay float: {', '.join(kept)}." * bool(kept))
    if codebook:
        notes.append(f"{sharing.share_weights(edited, codebook)} tensors share their weights.")

    with replacing(output) as partial:
        partial.write_bytes(edited.proto().SerializeToString())
        report = {"bytes": [bytes_of(model), bytes_of(partial)], "notes": notes}
        if data := tests or samples:
            report |= compare((original, onnx.load(partial, device=chosen)), data)
    return print_json(report) if as_json else _show(report)
