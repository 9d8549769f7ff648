"""The `pentad` command, one file a subcommand. A fault in its input prints as one message, without a traceback."""

import sys

import typer

from pentad.cli import bench, demo, devices, generate
from pentad.errors import PentadError

app = typer.Typer(
    help="A whole AI computing stack in Python.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(devices.devices)
app.command()(generate.generate)
app.add_typer(bench.app, name="bench")


def main() -> None:
    try:
        app(prog_name="pentad")
    except PentadError as error:
        sys.exit(f"{type(error).__name__}: {error}")
