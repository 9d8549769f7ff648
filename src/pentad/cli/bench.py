"""`pentad bench`."""

import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from pentad.bench import gemm as gemm_benchmark
from pentad.cli.options import DeviceOption, JsonOption, print_json, print_table, summary
from pentad.cli.scaling import scaling
from pentad.errors import ArgumentError, DTypeError
from pentad.extras import install_command
from pentad.ir.types import as_dtype
from pentad.runtime.device import Device
from pentad.targets import get_device

app = typer.Typer(help="Measure speed beside each peer that is installed, taking turns.", no_args_is_help=True)
app.command()(scaling)


@app.callback()
def _name_missing_peers() -> None:
    if not importlib.util.find_spec("torch"):
        print(f"To compare with more than NumPy: {install_command('bench')}", file=sys.stderr)


def _cell(text: str, fields: dict[str, Any]) -> str:
    """Empty where the row has no value."""
    is_missing = any(value is None and f"{{{name}:" in text for name, value in fields.items())
    return "" if is_missing else text.format(**fields)


def _report(device: Device, rows: Sequence[Any], formats: dict[str, str], as_json: bool) -> None:
    """`formats` gives each field's heading and format."""
    if as_json:
        return print_json({"device": device.name, "hardware": summary(device), "rows": list(map(asdict, rows))})
    print(f"Device {summary(device)}")
    return print_table(list(formats), ([_cell(text, asdict(row)) for text in formats.values()] for row in rows))


def _check_sizes(sizes: Sequence[int]) -> None:
    if not 1 <= min(sizes) <= max(sizes) <= 1 << 15:
        raise ArgumentError(f"A size is from 1 to 32,768, not {min(sizes) if min(sizes) < 1 else max(sizes)}.")


@app.command()
def gemm(
    size: Annotated[list[int] | None, typer.Option(help="A side of the square matrices. May be repeated.")] = None,
    dtype: Annotated[list[str] | None, typer.Option(help="A float dtype. May be repeated.")] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Square matrix products on random data, with each one's error against float64."""
    chosen = get_device(device)
    sizes, dtypes = gemm_benchmark.defaults(chosen)
    sizes, dtypes = size or sizes, [as_dtype(name) for name in dtype or dtypes]
    _check_sizes(sizes)
    if others := [each for each in dtypes if not each.is_float]:
        raise DTypeError(f"This benchmark takes floats, not {others[0]}.")
    formats = {"n": "{n}", "dtype": "{dtype}", "Library": "{library}", "GFLOP/s": "{gflops:,.1f}"}
    formats |= {"Error": "{error:.1e}", "Pentad ÷ it": "{ratio:.2f}"}
    _report(chosen, list(gemm_benchmark.measure(chosen, sizes, dtypes)), formats, as_json)


@app.command()
def kernels(
    kernel: Annotated[list[str] | None, typer.Option(help="The name of a kernel to time. May be repeated.")] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Users' kernels beside their twins in Triton or, on the CPU, beside PyTorch and NumPy."""
    from pentad.bench.kernels import measure

    chosen = get_device(device)
    formats = {"Kernel": "{kernel}", "Shape": "{shape}", "dtype": "{dtype}", "Library": "{library}"}
    formats |= {"Settings": "{settings}", "µs": "{microseconds:,.1f}", "Rate": "{rate:,.0f} {unit}"}
    formats |= {"Error": "{error:.1e}", "Pentad ÷ it": "{ratio:.2f}"}
    _report(chosen, list(measure(chosen, kernel)), formats, as_json)


@app.command()
def ops(
    suite: Annotated[list[str] | None, typer.Option(help="The name of a suite. May be repeated.")] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The library's ops on the shapes of real models and on ragged ones."""
    from pentad.bench.ops import measure

    chosen = get_device(device)
    formats = {"Suite": "{suite}", "Case": "{case}", "dtype": "{dtype}", "Library": "{library}"}
    formats |= {"µs": "{microseconds:,.1f}", "Rate": "{rate:,.0f} {unit}", "Error": "{error:.1e}"}
    _report(chosen, list(measure(chosen, suite)), formats | {"Pentad ÷ it": "{ratio:.2f}"}, as_json)


@app.command()
def precision(
    size: Annotated[list[int] | None, typer.Option(help="A side of the square matrices. May be repeated.")] = None,
    picture: Annotated[Path | None, typer.Option("--plot", help="Also draw the results in this image file.")] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The speed and error of each way to multiply float32. Without a GPU, the errors alone."""
    from pentad.bench.precision import default_sizes, measure, plot

    chosen = get_device(device)
    _check_sizes(sizes := size or default_sizes(chosen))
    formats = {"n": "{n}", "Method": "{method}"}
    formats |= {"TFLOP/s": "{tflops:.1f}", "Of the peak": "{peak_share:.0%}"} if chosen.target.has("ptx") else {}
    formats |= {"Largest error": "{largest_error:.1e}", "Relative error": "{error:.1e}"}
    _report(chosen, rows := list(measure(chosen, sizes)), formats, as_json)
    if picture:
        plot(rows, picture)


@app.command()
def overheads(
    ops: Annotated[list[int] | None, typer.Option(min=6, help="The size of a graph to plan. May be repeated.")] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The time of small calls and of a loop's steps beside PyTorch's add, and that of planning long graphs."""
    from pentad.bench.overheads import measure

    chosen = get_device(device)
    formats = {"Case": "{case}", "µs": "{microseconds:,.1f}", "In PyTorch's adds": "{adds:.1f}"}
    _report(chosen, list(measure(chosen, ops or [5_000, 50_000])), formats, as_json)


@app.command()
def generate(
    model: Annotated[
        str, typer.Argument(help="A model's name on Hugging Face, or a folder.")
    ] = "openai-community/gpt2",
    max_tokens: Annotated[int, typer.Option(min=2, help="The new tokens of each turn.")] = 32,
    dtype: Annotated[str, typer.Option(help="float32, bfloat16, float16 or float64.")] = "float32",
    int8: Annotated[bool, typer.Option("--int8", help="Also measure Pentad with int8 weights.")] = False,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Greedy decoding, and whether the tokens agree."""
    from pentad.bench.generate import measure

    chosen = get_device(device)
    formats = {"Library": "{library}", "Tokens/s": "{tokens_per_second:.1f}"}
    formats |= {"Same tokens": "{same_tokens}", "Pentad ÷ it": "{ratio:.2f}"}
    _report(chosen, measure(chosen, model, max_tokens, as_dtype(dtype), int8), formats, as_json)


@app.command()
def models(
    case: Annotated[list[str] | None, typer.Option(help="The name of a case. May be repeated.")] = None,
    peer: Annotated[list[str] | None, typer.Option(help="The name of a peer. May be repeated.")] = None,
    batch: Annotated[int | None, typer.Option(min=1, help="In place of each case's own.")] = None,
    length: Annotated[int | None, typer.Option(min=1, max=1024, help="The same, of tokens or an image's side.")] = None,
    tiny: Annotated[bool, typer.Option("--tiny", help="Shrink the models to one small layer, to try it out.")] = False,
    rounds: Annotated[int, typer.Option(min=1, help="How many turns each library gets.")] = 7,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Whole models on random weights: inference, decoding and training."""
    from pentad.bench.models import measure

    chosen = get_device(device)
    formats = {"Case": "{case}", "Shape": "{shape}", "dtype": "{dtype}", "Library": "{library}"}
    formats |= {"ms": "{milliseconds:,.2f}", "Of the peak": "{peak_share:.0%}", "MB": "{peak_megabytes:,.0f}"}
    formats |= {"Cold s": "{cold_seconds:.1f}", "Warm s": "{warm_seconds:.1f}", "Difference": "{difference:.1e}"}
    rows = list(measure(chosen, case, peer, batch, length, tiny, rounds))
    _report(chosen, rows, formats | {"Pentad ÷ it": "{ratio:.2f}"}, as_json)


@app.command()
def devices(
    size: Annotated[list[int] | None, typer.Option(help="A side of the square matrices. May be repeated.")] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The CPU beside a GPU, by size: bandwidth, products, the transfers, and which of the two wins."""
    from pentad.bench.devices import SIZES, measure

    chosen = get_device(device)
    _check_sizes(sizes := size or SIZES)
    formats = {"Op": "{op}", "n": "{n}", "CPU µs": "{cpu_microseconds:,.1f}", "GPU µs": "{device_microseconds:,.1f}"}
    formats |= {"Transfers µs": "{transfer_microseconds:,.1f}", "CPU": "{cpu_rate:,.1f} {unit}"}
    formats |= {"GPU": "{device_rate:,.1f} {unit}", "Difference": "{error:.1e}", "Faster": "{winner}"}
    _report(chosen, list(measure(chosen, sizes)), formats, as_json)
