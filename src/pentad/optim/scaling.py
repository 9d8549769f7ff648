"""Dynamic loss scaling, for float16, in which small gradients would round to 0.

The loss is multiplied by as large a scale as works. A step whose gradients overflow is skipped, and lowers the
scale. All of that is arithmetic on tensors, so the host never waits, and a compiled step has it inside.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pentad.errors import ArgumentError
from pentad.ir.types import float32
from pentad.nn.module import Module
from pentad.nn.shards import mesh_of
from pentad.nn.states import require_names
from pentad.optim.gradients import mapped, widened
from pentad.optim.optimizer import Optimizer
from pentad.optim.state import Kept, Stateful, by_parameter, loaded_numbers, saved_numbers, within
from pentad.runtime.device import Device
from pentad.tensor.arguments import integer, number
from pentad.tensor.creation import asarray, astype
from pentad.tensor.functions import isfinite, sum, where
from pentad.tensor.grad import value_and_grad
from pentad.tensor.handle import Tensor
from pentad.tensor.tree import flatten

_SMALLEST, _LARGEST = 2.0**-126, 2.0**127  # A scale of 0 or infinity would never change again.


def _checked_scale(value: Any) -> float:
    if not _SMALLEST <= number("GradScaler", "the scale", value) <= _LARGEST:
        raise ArgumentError(f"GradScaler: a scale is a positive number that float32 holds, not {value}.")
    return float(value)


def unscaled(gradient: Tensor, scale: Tensor) -> Tensor:
    return where(isfinite(gradient), widened(gradient) / scale, math.nan)


class GradScaler(Stateful):
    """Scales losses, and skips the steps whose gradients are not finite. Unless `enabled`, it does neither."""

    def __init__(
        self,
        *,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._growth, self._backoff = within("growth_factor", growth_factor), within("backoff_factor", backoff_factor)
        self._interval = integer("GradScaler", "growth_interval", growth_interval)
        if not (0 < self._backoff < 1 < self._growth and self._interval > 0):
            raise ArgumentError(
                "GradScaler needs 0 < backoff_factor < 1 < growth_factor, and a growth_interval above 0."
            )
        self._enabled, self._scale, self._streak = bool(enabled), Kept(first=_checked_scale(init_scale)), Kept()

    def get_scale(self) -> float:
        """The scale now, or 1 unless it is enabled."""
        return self._scale.number if self._enabled else 1.0

    def value_and_grad(
        self, fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
    ) -> Callable[..., tuple[Any, Any]]:
        """Like `pentad.value_and_grad`. The scale is in neither result, so gradients can be clipped or added up.

        An element that overflowed is NaN, which unlike an infinity survives clipping, for `update` to find.
        """
        if not (self._enabled and callable(fun)):
            return value_and_grad(fun, argnums, has_aux)

        @functools.wraps(fun, updated=())
        def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
            flatten(args, leaves := list[Any]())
            parameters = (parameter for x in leaves if isinstance(x, Module) for parameter in x.parameters())
            first = next(parameters, None)  # The scale lives beside it, as it does for `update`.

            def scale_for(x: Tensor) -> Tensor:
                return self._scale.on((x if first is None else first).device, float32).to_device(x.device)

            def scaled(*args: Any, **kwargs: Any) -> Any:
                value = fun(*args, **kwargs)
                loss = value[0] if has_aux and isinstance(value, tuple | list) else value
                is_loss = isinstance(loss, Tensor) and loss.dtype.is_float  # Anything else is for grad to refuse.
                return widened(loss) * scale_for(loss) if is_loss else value, value

            (_, value), gradients = value_and_grad(scaled, argnums, has_aux=True)(*args, **kwargs)
            return value, mapped(lambda x: unscaled(x, scale_for(x)), gradients)

        return differentiated

    def scale_on(self, device: Device) -> Tensor | None:
        """Internal: for a caller that scales its loss itself. None unless it is enabled."""
        return self._scale.on(device, float32) if self._enabled else None

    def update(self, optimizer: Optimizer, gradients: Mapping[str, Tensor]) -> Tensor:
        """`optimizer.update(gradients)` if all are finite, and then a new scale. It returns whether they were."""
        if not isinstance(optimizer, Optimizer):
            raise ArgumentError(f"update takes the optimizer and then the gradients, not {type(optimizer).__name__}.")
        found = by_parameter("update", optimizer.model, gradients)
        scale = self._scale.on(next(optimizer.model.parameters()).device, float32)
        streak = self._streak.on(device := scale.device)
        mesh = mesh_of(optimizer.model.parameters())
        if not (self._enabled and (found or mesh)):
            optimizer.step_if(None, found)
            return asarray(True, device=device)
        # Zero times anything finite is 0, so this sum cannot overflow, and is NaN if any element is not finite.
        parts = [sum(0 * widened(x)).to_device(device) for x in found.values()]
        total = functools.reduce(operator.add, parts or [0 * scale])
        if mesh:  # All parts of a model skip together, even a frozen one.
            total = mesh.pipeline.all_reduce(mesh.tensor.all_reduce(astype(total, float32)))
        finite = total == 0
        optimizer.step_if(finite, found)
        grows = finite & (streak + 1 >= self._interval)
        new = where(grows, scale * self._growth, where(finite, scale, scale * self._backoff))
        scale[...] = where((new >= _SMALLEST) & (new <= _LARGEST), new, scale)
        streak[...] = where(finite & ~grows, streak + 1, 0)
        return finite

    def state_dict(self) -> dict[str, Tensor]:
        """The scale, and the number of steps since it changed."""
        return saved_numbers({"scale": self._scale.number, "growth_tracker": self._streak.number})

    def loader(self, state: Mapping[str, Any]) -> Callable[[], None]:
        own = ("scale", "growth_tracker")
        require_names("GradScaler", [key for key in own if key not in state], [str(k) for k in state if k not in own])
        scale = _checked_scale(loaded_numbers(state, "scale"))
        streak = within("growth_tracker", loaded_numbers(state, "growth_tracker"))

        def load() -> None:
            self._scale.number, self._streak.number = scale, streak

        return load
