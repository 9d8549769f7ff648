"""Activation functions. `functional` offers them. With `inplace`, the input tensor is given the result too."""

from collections.abc import Callable

from pentad.errors import ArgumentError
from pentad.graph import activations, neural
from pentad.graph.node import Node
from pentad.tensor.arguments import integer, number, tensors
from pentad.tensor.functions import reshape
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.mixed import widening


def stored(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    if inplace and isinstance(input, Tensor):
        input[...] = result
        return input
    return result


def _named(name: str, input: Tensor, inplace: bool = False, **settings: float) -> Tensor:
    values = [number(name, what, value) for what, value in settings.items()]
    return stored(input, apply(activations.activation, tensors(name, input), name, *values), inplace)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0)."""
    return stored(input, apply(activations.Relu(), tensors("relu", input)), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """The input, held within [0, 6]."""
    return _named("relu6", input, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """The input, times `negative_slope` below 0."""
    return _named("leaky_relu", input, inplace, negative_slope=negative_slope)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of one slope, or of one for each channel."""
    return apply(activations.prelu, tensors("prelu", input, weight))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """The input, or below 0, alpha × (exp(input) - 1)."""
    return _named("elu", input, inplace, alpha=alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled to keep a mean of 0 and a variance of 1."""
    return _named("selu", input, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit: exact, or by its "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}.")
    return apply(activations.Gelu(approximate == "tanh"), tensors("gelu", input))


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-input))."""
    return _named("sigmoid", input)


def logsigmoid(input: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, without its underflow."""
    return _named("logsigmoid", input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _named("tanh", input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """input × sigmoid(input)."""
    return stored(input, apply(activations.silu, tensors("silu", input)), inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """input × tanh(softplus(input))."""
    return _named("mish", input, inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta × input)) / beta, or the input itself where beta × input is over `threshold`."""
    return _named("softplus", input, beta=beta, threshold=threshold)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """The input, held within the two values."""
    if not number("hardtanh", "min_val", min_val) <= number("hardtanh", "max_val", max_val):
        raise ArgumentError(f"hardtanh: min_val, {min_val}, is above max_val, {max_val}.")
    return _named("hardtanh", input, inplace, min_val=min_val, max_val=max_val)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(input + 3) / 6."""
    return _named("hardsigmoid", input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """input × hardsigmoid(input)."""
    return _named("hardswish", input, inplace)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    return apply(activations.glu, tensors("glu", input), integer("glu", "dim", dim))


def chunks(x: Tensor, count: int) -> list[Tensor]:
    """Internal: equal parts of the last axis."""
    pieces = reshape(x, (*x.shape[:-1], count, x.shape[-1] // count))
    return [apply(activations.Piece(position), (pieces,)) for position in range(count)]


def _along(name: str, of_rows: Callable[[Node], Node], input: Tensor, dim: int) -> Tensor:
    return apply(widening(neural.along_axis), tensors(name, input), name, of_rows, integer(name, "dim", dim))


def softmax(input: Tensor, dim: int) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
    return _along("softmax", neural.Softmax(), input, dim)


def log_softmax(input: Tensor, dim: int) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _along("log_softmax", neural.LogSoftmax(), input, dim)
