"""Activation functions as layers."""

from collections.abc import Callable
from typing import Any, ClassVar

from pentad.ir.types import DType
from pentad.nn import defaults, functional
from pentad.nn.module import Module
from pentad.tensor.creation import DeviceLike
from pentad.tensor.handle import Tensor


class FunctionLayer(Module):
    """Keeps the settings of a function as attributes, and passes them to it by name."""

    _function: ClassVar[Callable[..., Tensor]]
    _settings: tuple[str, ...] = ()

    def __init_subclass__(cls, of: Callable[..., Tensor] | None = None) -> None:
        if of:
            cls._function, cls.__doc__ = staticmethod(of), of.__doc__

    def _keep(self, **settings: Any) -> None:
        self._settings += tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _call(self, *inputs: Tensor) -> Tensor:
        return type(self)._function(*inputs, **{name: getattr(self, name) for name in self._settings})


class _Activation(FunctionLayer):
    def forward(self, input: Tensor) -> Tensor:
        return self._call(input)


class _MaybeInPlace(_Activation):
    def __init__(self, inplace: bool = False) -> None:
        self._keep(inplace=inplace)


class ReLU(_MaybeInPlace, of=functional.relu): ...


class ReLU6(_MaybeInPlace, of=functional.relu6): ...


class SELU(_MaybeInPlace, of=functional.selu): ...


class SiLU(_MaybeInPlace, of=functional.silu): ...


class Mish(_MaybeInPlace, of=functional.mish): ...


class Hardsigmoid(_MaybeInPlace, of=functional.hardsigmoid): ...


class Hardswish(_MaybeInPlace, of=functional.hardswish): ...


class Sigmoid(_Activation, of=functional.sigmoid): ...


class LogSigmoid(_Activation, of=functional.logsigmoid): ...


class Tanh(_Activation, of=functional.tanh): ...


class LeakyReLU(_Activation, of=functional.leaky_relu):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._keep(negative_slope=negative_slope, inplace=inplace)


class ELU(_Activation, of=functional.elu):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._keep(alpha=alpha, inplace=inplace)


class GELU(_Activation, of=functional.gelu):
    def __init__(self, approximate: str = "none") -> None:
        self._keep(approximate=approximate)


class Softplus(_Activation, of=functional.softplus):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self._keep(beta=beta, threshold=threshold)


class Hardtanh(_Activation, of=functional.hardtanh):
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self._keep(min_val=min_val, max_val=max_val, inplace=inplace)


class GLU(_Activation, of=functional.glu):
    def __init__(self, dim: int = -1) -> None:
        self._keep(dim=dim)


class Softmax(_Activation, of=functional.softmax):
    def __init__(self, dim: int) -> None:
        self._keep(dim=dim)


class LogSoftmax(_Activation, of=functional.log_softmax):
    def __init__(self, dim: int) -> None:
        self._keep(dim=dim)


class PReLU(Module):
    """A leaky ReLU that learns its slope, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, *, device: DeviceLike = None, dtype: DType | None = None
    ) -> None:
        self.num_parameters = num_parameters
        self.weight = defaults.constant((num_parameters,), float(init), device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return functional.prelu(input, self.weight)
