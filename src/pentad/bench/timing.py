"""Times contenders in turns, so that a machine's changing speed falls on all of them alike."""

import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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


def in_turns(turns: Sequence[Callable[[], float]], rounds: int, rests: bool = True) -> list[float]:
    """The median of what each of `turns` measures. Their order rotates from round to round."""
    results: list[list[float]] = [[] for _ in turns]
    for number in range(rounds):
        for place in ((i + number) % len(turns) for i in range(len(turns))):
            time.sleep(REST_SECONDS * rests)
            results[place].append(turns[place]())
    return list(map(statistics.median, results))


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
    return in_turns([partial(_seconds, contender, repeats) for contender in contenders], rounds)


def device_seconds(device: Device, contenders: Sequence[Contender], rounds: int = _ROUNDS) -> list[float]:
    """The same on a GPU's clock. Its queue is held until a turn's calls are in it, so only kernels count."""
    queue, gate = device.queue, Gate(device, device.queue)
    slowest = max(min(_seconds(contender, 1) for _ in range(2)) for contender in contenders)
    repeats = max(1, min(_MOST_HELD, round(_GPU_TURN_SECONDS / slowest)))

    def turn(contender: Contender) -> float:
        with gate.closed():
            start = queue.record()
            for _ in range(repeats):
                contender.run()
            end = queue.record()
        return end.seconds_since(start) / repeats

    return in_turns([partial(turn, contender) for contender in contenders], rounds, rests=False)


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
