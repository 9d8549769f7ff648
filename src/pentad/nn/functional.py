"""The functions behind the layers, with PyTorch's names and arguments."""

from pentad.errors import ArgumentError
from pentad.graph import attention, neural
from pentad.graph.promotion import broadcast_shapes
from pentad.nn.sliding import (
    Sizes,
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from pentad.tensor import random
from pentad.tensor.arguments import integer, integers, number, tensors
from pentad.tensor.creation import ones
from pentad.tensor.handle import Tensor, apply

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mse_loss",
    "relu",
    "scaled_dot_product_attention",
    "softmax",
]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias."""
    return apply(neural.linear, tensors("linear", input, weight, optional=[bias]))


def relu(input: Tensor) -> Tensor:
    """max(input, 0)."""
    return apply(neural.Relu(), tensors("relu", input))


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit: exact, or by its "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}.")
    return apply(neural.Gelu(approximate == "tanh"), tensors("gelu", input))


def softmax(input: Tensor, dim: int) -> Tensor:
    """exp(input), scaled to sum to 1 along `dim`."""
    return apply(neural.along, tensors("softmax", input), "softmax", neural.Softmax(), integer("softmax", "dim", dim))


def log_softmax(input: Tensor, dim: int) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    name = "log_softmax"
    return apply(neural.along, tensors(name, input), name, neural.LogSoftmax(), integer(name, "dim", dim))


def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Gives the last axes, of `normalized_shape`, mean 0 and variance 1, then scales and shifts them."""
    name = "layer_norm"
    options = integers(name, "normalized_shape", normalized_shape), number(name, "eps", eps)
    return apply(neural.layer_norm, tensors(name, input, optional=[weight, bias]), *options)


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
    name = "batch_norm"
    if not training and (running_mean is None or running_var is None):
        raise ArgumentError("Outside training, batch_norm needs running_mean and running_var.")
    operands = tensors(name, input, optional=[running_mean, running_var, weight, bias])
    result = apply(neural.batch_norm, operands, bool(training), number(name, "eps", eps))
    x = operands[0]
    for running, variance in ((running_mean, False), (running_var, True)):
        if training and running is not None and x.size:  # An empty batch has no statistics, and would leave NaN.
            running[...] = apply(neural.running_statistic, (running, x, number(name, "momentum", momentum)), variance)
    return result


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """In training, zeroes each element with probability `p`, and scales the rest to keep the mean."""
    p = number("dropout", "p", p)
    if not 0 <= p <= 1:
        raise ArgumentError(f"A probability of dropout lies in [0, 1], not {p}.")
    (x,) = tensors("dropout", input)
    if not training or p == 0:
        return x.__copy__()
    return apply(neural.dropout, (x, random.uniform(x.shape, device=x.device), p, 1 / (1 - p) if p < 1 else 0.0))


def embedding(input: Tensor, weight: Tensor) -> Tensor:
    """The rows of `weight` that the integers `input` number."""
    return apply(neural.embedding, tensors("embedding", input, weight))


def _reduction(name: str, reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"{name}: reduction is 'mean', 'sum' or 'none', not {reduction!r}.")
    return reduction


def cross_entropy(input: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean") -> Tensor:
    """The loss of logits of (batch, classes, ...) for class numbers of (batch, ...)."""
    name = "cross_entropy"
    options = integer(name, "ignore_index", ignore_index), _reduction(name, reduction)
    return apply(neural.cross_entropy, tensors(name, input, target), *options)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences of two tensors of one shape."""
    return apply(neural.mse_loss, tensors("mse_loss", input, target), _reduction("mse_loss", reduction))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale + attn_mask) @ value. A bool mask says which keys a query may see."""
    name, kept = attention.NAME, None
    q, k, v, mask = tensors(name, query, key, value, optional=[attn_mask])
    scale = None if scale is None else number(name, "scale", scale)
    if dropout_p:
        batch = broadcast_shapes(name, [q.shape[:-2], (*k.shape[:-3], 1) if enable_gqa else k.shape[:-2]])
        kept = dropout(ones((*batch, *q.shape[-2:-1], *k.shape[-2:-1]), device=q.device), dropout_p)
    return apply(attention.attention, (q, k, v, mask, kept), bool(is_causal), scale, bool(enable_gqa))
