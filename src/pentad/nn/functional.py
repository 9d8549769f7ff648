"""The functions behind the layers, with PyTorch's names and arguments."""

from collections.abc import Sequence

from pentad.errors import ArgumentError
from pentad.graph import convolution, neural
from pentad.graph.promotion import broadcast_shapes
from pentad.tensor import functions, random
from pentad.tensor.creation import hashable, ones
from pentad.tensor.functions import tensor
from pentad.tensor.handle import Tensor, apply

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "relu",
    "scaled_dot_product_attention",
    "softmax",
]

Sizes = int | Sequence[int]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias."""
    return apply(neural.linear, (tensor(input), tensor(weight), bias))


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slides weights of (outputs, inputs / groups, height, width) over (batch, inputs, height, width)."""
    options = map(hashable, (stride, padding, dilation, groups))
    return apply(convolution.conv, (tensor(input), tensor(weight), bias), 2, *options)


def max_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1
) -> Tensor:
    """Each window's maximum. The stride is the window's size by default."""
    return apply(convolution.pool, (tensor(input),), "max", 2, *map(hashable, (kernel_size, stride, padding, dilation)))


def avg_pool2d(input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> Tensor:
    """Each window's mean, in which padding counts as zeros."""
    return apply(convolution.pool, (tensor(input),), "avg", 2, *map(hashable, (kernel_size, stride, padding, 1)))


def relu(input: Tensor) -> Tensor:
    """max(input, 0)."""
    return apply(neural.Relu(), (tensor(input),))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit: exact, or by its "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"approximate is 'none' or 'tanh', not {approximate!r}.")
    return apply(neural.Gelu(approximate == "tanh"), (tensor(input),))


def softmax(input: Tensor, dim: int) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
    return apply(neural.along, (tensor(input),), "softmax", neural.Softmax(), dim)


def log_softmax(input: Tensor, dim: int) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return apply(neural.along, (tensor(input),), "log_softmax", neural.LogSoftmax(), dim)


def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Gives the last axes, of `normalized_shape`, mean 0 and variance 1, then scales and shifts them."""
    shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    return apply(neural.layer_norm, (tensor(input), weight, bias), shape, eps)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel: in training by the batch's statistics, which also update the running ones."""
    x = tensor(input)
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("Outside training, batch_norm needs running_mean and running_var.")
        return apply(neural.batch_norm, (x, running_mean, running_var, weight, bias), eps)
    result = apply(neural.batch_norm, (x, None, None, weight, bias), eps)
    for running, variance in ((running_mean, False), (running_var, True)):
        if running is not None:
            running[...] = apply(neural.running_statistic, (running, x, momentum), variance)
    return result


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """In training, zeroes each element with probability `p`, and scales the rest to keep the mean."""
    if not 0 <= p <= 1:
        raise ArgumentError(f"A probability of dropout lies in [0, 1], not {p}.")
    x = tensor(input)
    if not training or p == 0:
        return x.__copy__()
    return functions.where(random.uniform(x.shape, device=x.device) < p, 0, x * (1 / (1 - p) if p < 1 else 0.0))


def embedding(input: Tensor, weight: Tensor) -> Tensor:
    """The rows of `weight` that the integers `input` number."""
    return apply(neural.embedding, (input, tensor(weight)))


def cross_entropy(input: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean") -> Tensor:
    """The loss of logits of (batch, classes, ...) for class numbers of (batch, ...)."""
    return apply(neural.cross_entropy, (tensor(input), target), ignore_index, reduction)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences of two tensors of one shape."""
    return apply(neural.mse_loss, (tensor(input), target), reduction)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """softmax(query @ key.mT * scale + attn_mask) @ value. A bool mask says which keys a query may see."""
    q, k, kept = tensor(query), tensor(key), None
    if dropout_p:
        batch = broadcast_shapes("Attention", [q.shape[:-2], k.shape[:-2]])
        kept = dropout(ones((*batch, *q.shape[-2:-1], *k.shape[-2:-1]), device=q.device), dropout_p)
    return apply(neural.attention, (q, k, tensor(value), attn_mask, kept), is_causal, scale)
