"""Times contenders in turns, so that a machine's changing speed falls on all of them alike."""

import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pentad.profiler.gate import Gate
from pentad.runtime.device import Device

_ROUNDS = 9
_TURN_SECONDS, _GPU_TURN_SECONDS, _MOST_HELD = 0.1, 0.01, 20
REST_SECONDS = 0.15  # Thread pools spin for a while after their work, and would take cores from the next turn.


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Any]
    wait: Callable[[], Any] = tuple  # Until the device has finished.


def _seconds(contender: Contender, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        contender.run()
    contender.wait()
    return (time.perf_counter() - start) / repeats


def median_seconds(contenders: Sequence[Contender], rounds: int = _ROUNDS) -> list[float]:
    """Each contender's time for one call, as a caller sees it: the median of its turns, after warming up."""
    fastest = min(min(_seconds(contender, 1) for _ in range(2)) for contender in contenders)
    repeats = max(1, min(1000, round(_TURN_SECONDS / fastest)))
    turns: list[list[float]] = [[] for _ in contenders]
    for number in range(rounds):
        for i in range(len(contenders)):
            place = (i + number) % len(contenders)
            time.sleep(REST_SECONDS)
            turns[place].append(_seconds(contenders[place], repeats))
    return [statistics.median(times) for times in turns]


def device_seconds(device: Device, contenders: Sequence[Contender], rounds: int = _ROUNDS) -> list[float]:
    """The same on a GPU's clock. Its queue is held until a turn's calls are in it, so only kernels count."""
    queue, gate = device.queue, Gate(device, device.queue)
    slowest = max(min(_seconds(contender, 1) for _ in range(2)) for contender in contenders)
    repeats = max(1, min(_MOST_HELD, round(_GPU_TURN_SECONDS / slowest)))
    turns: list[list[float]] = [[] for _ in contenders]
    for number in range(rounds):
        for place in ((i + number) % len(contenders) for i in range(len(contenders))):
            with gate.closed():
                start = queue.record()
                for _ in range(repeats):
                    contenders[place].run()
                end = queue.record()
            turns[place].append(end.seconds_since(start) / repeats)
    return [statistics.median(times) for times in turns]


def installed(name: str) -> Any:
    """A peer's module, or None."""
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def torch_for(device: Device) -> Any:
    """PyTorch with as many threads as we have, if it is installed and has this device."""
    torch = installed("torch")
    if torch is None or not (device == "cpu" or (device.target.has("ptx") and torch.cuda.is_available())):
        return None
    if device.shares_host_memory:
        torch.set_num_threads(device.target.units)
    return torch
