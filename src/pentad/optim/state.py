"""What optimizers, loss scalers and accumulators keep from step to step.

All of it is tensors, so that `jit` compiles a step once. They are made when first needed, outside any trace, and
their handles never change, because compiled steps hold them.
"""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pentad.errors import ArgumentError, DTypeError, ShapeError, TraceError
from pentad.ir.types import DType, Shape, accumulator, float64
from pentad.nn.module import Module, Parameter
from pentad.runtime.device import Device
from pentad.tensor.creation import asarray, full
from pentad.tensor.handle import Tensor, rebind
from pentad.tensor.trace import active, different_devices, tracing
from pentad.tensor.watch import Watched


def within(name: str, value: Any, below: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        raise ArgumentError(f"{name} must be a number in [0, {below}), not {value!r}.")
    return float(value)


def refuse_under_jit(message: str) -> None:
    if active.trace and active.trace.compiling:
        raise TraceError(message)


class Kept:
    """A tensor that follows the model when that is moved or converted."""

    def __init__(self, shape: Shape = (), first: float = 0) -> None:
        self._shape, self._first = shape, first
        self._tensor: Tensor | None = None

    def on(self, device: Device, dtype: DType = float64) -> Tensor:
        """Once a trace has read it, it stays where it is."""
        if self._tensor is not None and active.trace and id(self._tensor) in active.trace.captured:
            return self._tensor
        with tracing(None):
            if self._tensor is None:
                self._tensor = full(self._shape, self._first, dtype=dtype, device=device)
            elif self._tensor.dtype is not dtype or self._tensor.device is not device:
                rebind(self._tensor, asarray(self._tensor, dtype=dtype, device=device))
        return self._tensor

    @property
    def number(self) -> float:
        """Of a scalar, on the host."""
        refuse_under_jit("Under jit, this number would be fixed at tracing. Read it outside the function.")
        return self._first if self._tensor is None else float(self._tensor)

    @number.setter
    def number(self, value: float) -> None:
        self._first = value
        if self._tensor is not None:
            self._tensor[...] = value


class ByParameter:
    """Named tensors of each parameter's shape, which start as zeros.

    Those of 16-bit weights are float32, in which squares and small increments do not vanish.
    """

    def __init__(self) -> None:
        self._found: dict[Parameter, dict[str, Kept]] = {}

    def get(self, parameter: Parameter, name: str) -> Tensor:
        kept = self._found.setdefault(parameter, {}).setdefault(name, Kept(parameter.shape))
        return kept.on(parameter.device, accumulator(parameter.dtype))

    def of(self, parameter: Parameter) -> dict[str, Tensor]:
        """Those that it has so far."""
        return {name: self.get(parameter, name) for name in self._found.get(parameter, ())}

    def drop(self, parameter: Parameter) -> None:
        self._found.pop(parameter, None)

    def replace(self, parameter: Parameter, values: Mapping[str, Any]) -> None:
        for name in {*self._found.get(parameter, ()), *values}:
            self.get(parameter, name)[...] = values.get(name, 0)


class Stateful(Watched):
    """All that checkpoints need of an optimizer, a scaler or an accumulator.

    Its state loads in two phases, so that a checkpoint can check every part before it changes any.
    """

    def state_dict(self) -> dict[str, Tensor]:
        """Its state as it is now, by name. Later steps do not change it."""
        raise NotImplementedError

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies in tensors or NumPy arrays. On an error nothing changes."""
        if not isinstance(state_dict, Mapping):
            raise ArgumentError(f"load_state_dict takes a dictionary of tensors, not {type(state_dict).__name__}.")
        self.loader(state_dict)()

    def loader(self, state: Mapping[str, Any]) -> Callable[[], None]:
        """Internal: checks the state, and returns what loads it."""
        raise NotImplementedError

    def is_spread(self) -> bool:
        """Internal: whether other ranks hold a part of the state."""
        return False

    def held(self, keys: Iterable[str]) -> dict[str, Parameter | None]:
        """Internal: those of a whole state's keys that this rank holds, with the parameter that each is split like."""
        return dict.fromkeys(keys)


def saved_numbers(values: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: asarray(value, dtype=float64, device="cpu") for name, value in values.items()}


def loaded_numbers(state: Mapping[str, Any], name: str) -> Any:
    """A number, or a list of them."""
    try:
        return asarray(state[name], dtype=float64, device="cpu").numpy().tolist()
    except (ArgumentError, DTypeError) as error:
        raise type(error)(f"`{name}` cannot be loaded. {error}") from None


def checked_model(owner: str, model: Module) -> Module:
    if not isinstance(model, Module):
        raise ArgumentError(f"{owner} takes the model itself, not {type(model).__name__}.")
    if not list(model.parameters()):
        raise ArgumentError(
            f"This {type(model).__name__} has no parameters to train. Wrap its tensors in nn.Parameter, and keep "
            "them and its layers as attributes of the instance, or in lists, tuples or dictionaries there."
        )
    return model


def by_parameter(method: str, model: Module, gradients: Mapping[str, Tensor]) -> dict[Parameter, Tensor]:
    """The gradients of the parameters that are not frozen, once all are seen to fit."""
    if not isinstance(gradients, Mapping):
        raise ArgumentError(f"{method} takes the dictionary that grad returns, not {type(gradients).__name__}.")
    parameters = dict(model.named_parameters())
    for name, gradient in gradients.items():
        if name not in parameters:
            raise ArgumentError(f"There is a gradient for `{name}`, which is not a parameter of this model.")
        if not isinstance(gradient, Tensor):
            raise ArgumentError(f"The gradient for `{name}` is {type(gradient).__name__}, and not a tensor.")
        if gradient.device is not parameters[name].device:
            raise different_devices(parameters[name].device, gradient.device)
        if gradient.shape != parameters[name].shape:
            raise ShapeError(f"`{name}` has the shape {parameters[name].shape}, but its gradient {gradient.shape}.")
    return {parameters[name]: gradient for name, gradient in gradients.items() if parameters[name].requires_grad}
