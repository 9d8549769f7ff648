"""Schedules. One is a function from the number of steps taken so far to a factor on every learning rate.

The number is a float64 tensor, so a schedule is part of a compiled step, and has no state of its own to save.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import ArgumentError, ShapeError
from pentad.ir.types import float64, int64
from pentad.optim.state import within
from pentad.tensor.arguments import integer
from pentad.tensor.creation import asarray, astype, zeros_like
from pentad.tensor.functions import cos, maximum, minimum, where
from pentad.tensor.handle import Tensor

Schedule = Callable[[Tensor], Any]


def factor_at(schedule: Schedule, step: Tensor) -> Tensor:
    factor = asarray(schedule(asarray(step)), dtype=float64, device=step.device)
    if factor.shape:
        raise ShapeError(f"A schedule returns one number, not the shape {factor.shape}.")
    return factor


def _of_any_number(function: Callable[[Tensor], Tensor]) -> Schedule:
    """So that a program can print or plot a schedule."""
    return lambda step: function(asarray(step, dtype=float64))


def _count(name: str, what: str, value: int, lowest: int = 1) -> int:
    if integer(name, what, value) < lowest:
        raise ArgumentError(f"{name}: {what} is an integer of at least {lowest}, not {value}.")
    return int(value)


def linear_schedule(steps: int, final: float = 0.0) -> Schedule:
    """From 1 to `final` along a straight line in that many steps. Then it stays there."""
    steps, final = _count("linear_schedule", "steps", steps), within("final", final)
    return _of_any_number(lambda step: 1 + (final - 1) * minimum(step / steps, 1))


def cosine_schedule(steps: int, final: float = 0.0) -> Schedule:
    """From 1 to `final` along half a cosine in that many steps. Then it stays there."""
    steps, final = _count("cosine_schedule", "steps", steps), within("final", final)
    return _of_any_number(lambda step: final + (1 - final) / 2 * (1 + cos(math.pi * minimum(step / steps, 1))))


def step_schedule(steps: int | Sequence[int], gamma: float = 0.1) -> Schedule:
    """Multiplies by `gamma` every so many steps, or at each of those in a list."""
    gamma = within("gamma", gamma)
    if isinstance(steps, Sequence):
        marks = [_count("step_schedule", "each step", mark, 0) for mark in steps]
        return _of_any_number(lambda step: gamma ** sum((astype(step >= x, float64) for x in marks), zeros_like(step)))
    period = _count("step_schedule", "steps", steps)
    return _of_any_number(lambda step: gamma ** astype(astype(step, int64) // period, float64))


def warmup_schedule(steps: int, then: Schedule | None = None) -> Schedule:
    """Rises from 1 / steps to 1 in that many steps. Then it stays there, or the schedule `then` starts."""
    steps = _count("warmup_schedule", "steps", steps, 0)
    if then is not None and not callable(then):
        raise ArgumentError(f"warmup_schedule: then is a schedule, not {type(then).__name__}.")

    def factor(step: Tensor) -> Tensor:
        return where(step < steps, (step + 1) / steps, 1 if then is None else then(maximum(step - steps, 0)))

    return _of_any_number(factor)
