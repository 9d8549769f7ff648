"""`pentad demo`."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pentad.cli.options import DeviceOption, JsonOption, print_json, summary
from pentad.demo import HELD_OUT, Digits
from pentad.targets import get_device


def demo(device: DeviceOption = None, as_json: JsonOption = False) -> None:
    """Train a small convolutional network on handwritten digits, with no network access."""
    started, chosen = time.perf_counter(), get_device(device)
    if not as_json:
        print(f"Device {summary(chosen)}", flush=True)
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), disable=as_json, refresh_per_second=4) as progress:
        task = progress.add_task("Compiling", total=None)
        digits = Digits(chosen)
        for done, loss in enumerate(digits.train(), start=1):
            if done % 10 == 1 or done == digits.steps:
                progress.update(task, description=f"Training, loss {loss:.3f}", completed=done, total=digits.steps)
    correct, seconds = digits.count_correct(), time.perf_counter() - started
    if as_json:
        described = {"device": chosen.name, "instruction_set": chosen.target.instruction_set}
        print_json(described | {"accuracy": correct / HELD_OUT, "seconds": seconds})
    else:
        print(f"Held-out accuracy: {correct / HELD_OUT:.1%} ({correct} of {HELD_OUT} digits), in {seconds:.1f} s")
