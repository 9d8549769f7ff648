"""`pentad profile`."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from pentad.cli.options import JsonOption, print_json
from pentad.profiler import plot, session
from pentad.profiler import record as records
from pentad.profiler.replay import timeline
from pentad.profiler.report import points, summarize, title

app = typer.Typer(help="Record what a command runs on its devices, and look at the record.", no_args_is_help=True)
FileArgument = Annotated[Path, typer.Argument(help="A record.")]
_USUAL = Path("pentad-trace.json")


def _has_terminal() -> bool:
    """Whether Ctrl-C reaches this process, and so the command too."""
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _run(command: list[str], folder: str) -> int:
    """The status as a shell gives it. A signal to stop goes on to the command, and this waits for it to end."""
    child = subprocess.Popen(command, env=os.environ | {session.FOLDER_VARIABLE: folder})

    def pass_on(number: int, _: Any) -> None:
        if number != signal.SIGINT or not _has_terminal():
            child.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    status = child.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return status if status >= 0 else 128 - status


@app.command(context_settings={"allow_interspersed_args": False})
def record(
    command: Annotated[list[str], typer.Argument(help="A command and its arguments, after --.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where the record goes.")] = _USUAL,
) -> None:
    """Run a command, and record each of its processes that uses Pentad. It exits as the command does."""
    if not shutil.which(command[0]):
        hint = f" Run a script as: python {command[0]}" * command[0].endswith(".py")
        print(f"There is no command {command[0]!r}.{hint}", file=sys.stderr)
        raise typer.Exit(127)
    output.open("a").close()  # A path that cannot be written is better found now than after the run.
    with tempfile.TemporaryDirectory(prefix="pentad-profile-", ignore_cleanup_errors=True) as folder:
        status = _run(command, folder)
        found = session.gather(Path(folder))
    records.save(found, output)
    kernels = sum(span.category == "kernel" for span in found.spans)
    full = " It filled up, and later events are missing." * found.truncated
    print(f"Recorded {kernels:,} kernel launch{'es' * (kernels != 1)} in {output}.{full}", file=sys.stderr)
    raise typer.Exit(status)


@app.command()
def report(
    file: FileArgument = _USUAL,
    as_json: JsonOption = False,
    picture: Annotated[Path | None, typer.Option("--plot", help="Also draw the roofline in this image file.")] = None,
) -> None:
    """Each kernel's time, FLOP/s, bytes a second and share of the roofline, with its line."""
    summary = summarize(records.load(file))
    if picture:
        devices = [(i, device) for i, device in enumerate(summary.devices) if plot.has_roofline(device)]
        plot.save([(title(device), device, points(summary.rows_of(i))) for i, device in devices], picture)
    return print_json(asdict(summary)) if as_json else print(summary)


@app.command()
def replay(file: FileArgument = _USUAL, as_json: JsonOption = False) -> None:
    """The timeline, in order."""
    found = records.load(file)
    return print_json([span._asdict() for span in found.spans]) if as_json else print(timeline(found))
