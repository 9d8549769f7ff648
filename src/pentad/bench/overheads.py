"""What Python costs: calls on tensors too small for their arithmetic to count, and the planning of long graphs."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pentad as pt
from pentad import nn
from pentad.bench.ops import for_torch
from pentad.bench.timing import Contender, median_seconds, torch_for
from pentad.runtime.device import Device

_STEPS = 200


@dataclass(frozen=True)
class Row:
    case: str
    microseconds: float  # For a call, a loop's step, or a traced op.
    adds: float | None  # The same in units of PyTorch's 8×8 add.


def _planning(x: pt.Tensor, ops: int) -> float:
    """Seconds from the start of tracing to the first result. `grad` adds two thirds of the ops."""

    def chain(x: pt.Tensor) -> pt.Tensor:
        y = x
        for _ in range(ops // 6):
            y = pt.tanh(y @ x)
        return pt.sum(y)

    start = time.perf_counter()
    pt.jit(pt.grad(chain))(x).numpy()
    return time.perf_counter() - start


def measure(device: Device, sizes: Sequence[int]) -> Iterator[Row]:
    with device:
        x, y, layer, steps = pt.random.normal((8, 8)), pt.random.normal((8, 8)), nn.Linear(8, 8), pt.asarray(_STEPS)
    small, module = pt.jit(lambda x, y: pt.tanh(x * y + 1)), pt.jit(lambda x: pt.tanh(layer(x)))
    scan = pt.jit(lambda x: pt.scan(lambda c, _: (pt.tanh(c), None), x, length=_STEPS)[0])
    loop = pt.jit(lambda x: pt.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, pt.tanh(s[1])), (0, x))[1])
    calls: dict[str, Callable[[], Any]] = {
        "eager add": lambda: x + y,
        "jit call of three ops": lambda: small(x, y),
        "jit call of a layer": lambda: module(x),
    }
    if torch_for(device):
        a, b = for_torch(x), for_torch(y)
        calls = {"PyTorch's add": lambda: a + b} | calls
    loops = {"step of a scan": lambda: scan(x), "step of a while_loop": lambda: loop(x)}
    times = median_seconds([Contender(*item, device.synchronize) for item in calls.items()], 15)
    times += [
        each / _STEPS for each in median_seconds([Contender(*item, device.synchronize) for item in loops.items()])
    ]
    unit = times[0] if torch_for(device) else None
    for name, seconds in zip(calls | loops, times, strict=True):
        yield Row(name, 1e6 * seconds, unit and seconds / unit)
    for ops in sizes:
        _planning(x, ops)  # Compiles the kernels.
        yield Row(f"tracing and planning, for each of {ops:,} ops", 1e6 * _planning(x, ops) / ops, None)
