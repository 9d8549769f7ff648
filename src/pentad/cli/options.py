"""The options and the output that the commands share."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from pentad.errors import ArgumentError
from pentad.runtime.device import Device

DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device",
        help="cpu, cuda, opencl, emulator, dlp, or one of several, as in cuda:1.",
        show_default="PENTAD_DEVICE, else cuda if present, else cpu",
    ),
]
OnnxDTypeOption = Annotated[str | None, typer.Option("--dtype", help="Run float32 as float16 or bfloat16.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def summary(device: Device) -> str:
    return f"{device.name}: {device.description}, {device.target.instruction_set}, {units(device)}"


def units(device: Device) -> str:
    count = device.target.units
    return f"{count} {'multiprocessor' if device.target.has('threads') else 'worker'}{'s' * (count > 1)}"


def print_json(result: Any) -> None:
    print(json.dumps(result))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False)
    console.width = console.width if console.is_terminal else 160  # A log has no reason to wrap.
    console.print(table)


def require_output(path: Path, *inputs: Path | None) -> None:
    """Before any work is done."""
    if path.is_dir() or not path.parent.is_dir():
        raise ArgumentError(f"The output {path} is a folder, or lies in none.")
    if path.resolve() in (each.resolve() for each in inputs if each):
        raise ArgumentError(f"The output would replace the input {path}. Name another file.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
