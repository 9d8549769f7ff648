"""The optimizers. Their learning rates, moments and step counts are tensors, so `jit` compiles a step once."""

import math
import numbers
from collections.abc import Mapping

from pentad.errors import ArgumentError, ShapeError, TraceError
from pentad.ir.types import accumulator, float64
from pentad.nn.module import Module, Parameter
from pentad.runtime.device import Device
from pentad.tensor.creation import asarray, astype, zeros
from pentad.tensor.functions import expm1, sqrt
from pentad.tensor.handle import Tensor
from pentad.tensor.trace import active, different_devices, tracing
from pentad.tensor.watch import Watched


def _within(name: str, value: float, below: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= value < below:
        raise ArgumentError(f"{name} must be a number in [0, {below}), not {value!r}.")
    return float(value)


class _Rate:
    """The learning rate, on each device that needs it. It is not watched, so a new one traces nothing."""

    def __init__(self) -> None:
        self.value, self.tensors = 0.0, dict[Device, Tensor]()

    def on(self, device: Device) -> Tensor:
        if device not in self.tensors:
            with tracing(None):
                self.tensors[device] = asarray(self.value, dtype=float64, device=device)
        return self.tensors[device]


class _States:
    """Each parameter's own tensors, made when it is first updated."""

    def __init__(self) -> None:
        self._found: dict[tuple[Parameter, str], Tensor] = {}

    def get(self, parameter: Parameter, name: str, scalar: bool = False) -> Tensor:
        # Moments of 16-bit weights are kept in float32, where their squares do not vanish.
        dtype, device = float64 if scalar else accumulator(parameter.dtype), parameter.device
        state = self._found.get((parameter, name))
        with tracing(None):
            if state is None:
                state = zeros(() if scalar else parameter.shape, dtype=dtype, device=device)
                self._found[parameter, name] = state
            elif state.dtype is not dtype or state.device is not device:
                # The model was moved. The handle stays, because compiled steps hold it.
                state._data = asarray(state, dtype=dtype, device=device)._data
        return state


class Optimizer(Watched):
    """The base of the optimizers."""

    def __init__(self, model: Module, lr: float) -> None:
        if not isinstance(model, Module):
            raise ArgumentError(f"An optimizer takes the model itself, not {type(model).__name__}.")
        if not list(model.parameters()):
            raise ArgumentError(
                f"This {type(model).__name__} has no parameters to train. Wrap its tensors in nn.Parameter, and keep "
                "them and its layers as attributes of the instance, or in lists, tuples or dictionaries there."
            )
        self._model, self._rate, self._states = model, _Rate(), _States()
        self.lr = lr

    @property
    def lr(self) -> float:
        """The learning rate. It can be set between steps, and compiled steps follow without compiling again."""
        if active.trace and active.trace.compiling:
            raise TraceError("Under jit, the learning rate would be fixed at tracing. Use it outside the function.")
        return self._rate.value

    @lr.setter
    def lr(self, value: float) -> None:
        if active.trace and active.trace.compiling:
            raise TraceError("Set the learning rate between calls, outside the function under jit.")
        self._rate.value = _within("lr", value)
        for tensor in self._rate.tensors.values():
            tensor[...] = self._rate.value

    def update(self, gradients: Mapping[str, Tensor]) -> None:
        """Takes one step, for the parameters that `gradients` names and that are not frozen. It checks all first."""
        if not isinstance(gradients, Mapping):
            raise ArgumentError(f"update takes the dictionary that grad returns, not {type(gradients).__name__}.")
        parameters = dict(self._model.named_parameters())
        for name, gradient in gradients.items():
            if name not in parameters:
                raise ArgumentError(f"There is a gradient for `{name}`, which is not a parameter of this model.")
            if not isinstance(gradient, Tensor):
                raise ArgumentError(f"The gradient for `{name}` is {type(gradient).__name__}, and not a tensor.")
            if gradient.device is not parameters[name].device:
                raise different_devices(parameters[name].device, gradient.device)
            if gradient.shape != parameters[name].shape:
                raise ShapeError(f"`{name}` has the shape {parameters[name].shape}, but its gradient {gradient.shape}.")
        for name, gradient in gradients.items():
            if (parameter := parameters[name]).requires_grad:
                wide = accumulator(parameter.dtype)
                rate = self._rate.on(parameter.device)
                parameter[...] = self._next(parameter, astype(parameter, wide), astype(gradient, wide), rate)

    def _next(self, parameter: Parameter, weights: Tensor, gradient: Tensor, rate: Tensor) -> Tensor:
        """The new weights. `rate` is a float64 scalar."""
        raise NotImplementedError


class SGD(Optimizer):
    """Gradient descent, with momentum and weight decay."""

    def __init__(self, model: Module, lr: float = 1e-3, momentum: float = 0.0, *, weight_decay: float = 0.0) -> None:
        super().__init__(model, lr)
        self.momentum, self.weight_decay = _within("momentum", momentum), _within("weight_decay", weight_decay)

    def _next(self, parameter: Parameter, weights: Tensor, gradient: Tensor, rate: Tensor) -> Tensor:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * weights
        if self.momentum:
            velocity = self._states.get(parameter, "momentum_buffer")
            velocity[...] = gradient = self.momentum * velocity + gradient
        return weights - astype(rate, weights.dtype) * gradient


class AdamW(Optimizer):
    """Adam, with weight decay apart from the gradient."""

    def __init__(
        self,
        model: Module,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(model, lr)
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ArgumentError(f"betas is a pair of numbers, not {betas!r}.")
        self.betas = _within("betas[0]", betas[0], 1), _within("betas[1]", betas[1], 1)
        self.eps, self.weight_decay = _within("eps", eps), _within("weight_decay", weight_decay)

    def _next(self, parameter: Parameter, weights: Tensor, gradient: Tensor, rate: Tensor) -> Tensor:
        step = self._states.get(parameter, "step", scalar=True)
        mean, square = self._states.get(parameter, "exp_avg"), self._states.get(parameter, "exp_avg_sq")
        step += 1
        mean += (1 - self.betas[0]) * (gradient - mean)
        square[...] = self.betas[1] * square + (1 - self.betas[1]) * gradient * gradient  # No inf - inf, ever.
        # Both moments start at 0, which after t steps leaves them short by a factor of 1 - beta ** t.
        first, second = (-expm1(step * (math.log(beta) if beta else -math.inf)) for beta in self.betas)
        keep, size, scale = (
            astype(x, weights.dtype) for x in (1 - rate * self.weight_decay, rate / first, 1 / sqrt(second))
        )
        return weights * keep - size * mean / (sqrt(square) * scale + self.eps)
