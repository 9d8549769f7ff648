"""The `pentad` command, one file a subcommand. A fault in its input prints as one message, without a traceback.

Every command starts by importing all these files. So each imports what is slow to load inside its own function.
"""

import io
import os
import sys

import typer

from pentad.cli import bench, compress, demo, devices, explain, generate, profile, run, serve, simulate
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
app.command()(run.run)
app.command()(compress.compress)
app.command()(serve.serve)
app.command()(simulate.simulate)
app.command()(explain.explain)
app.add_typer(profile.app, name="profile")
app.add_typer(bench.app, name="bench")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Written line by line, output meets a closed pipe inside the command, where typer ends quietly.
        sys.stdout.reconfigure(line_buffering=True, errors="replace")
    try:
        app(prog_name="pentad")
    except PentadError as error:
        sys.exit(f"{type(error).__name__}: {error}")
    except MemoryError as error:
        sys.exit(f"MemoryError: {error}")
    except OSError as error:
        # If the output itself failed, as on a full disk, Python would try to write it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"{type(error).__name__}: {error}")
