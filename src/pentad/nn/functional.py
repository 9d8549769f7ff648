"""The functions behind the layers, with PyTorch's names and arguments."""

from pentad.errors import ArgumentError
from pentad.graph import attention, elementwise, losses, neural, normalization
from pentad.graph.node import Node
from pentad.graph.promotion import broadcast_shapes
from pentad.ir.types import int64
from pentad.library.attention.dropout import boost
from pentad.nn.activations import (
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    stored,
    tanh,
)
from pentad.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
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
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.mixed import narrowing, widening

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
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "glu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "tanh",
]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias."""
    return apply(narrowing(neural.linear), tensors("linear", input, weight, optional=[bias]))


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
    return apply(widening(normalization.layer_norm), tensors(name, input, optional=[weight, bias]), *options)


def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divides the last axes by their root mean square, then scales them.

    `eps` is by default the epsilon of float32, or for float64 its own.
    """
    name = "rms_norm"
    options = integers(name, "normalized_shape", normalized_shape), None if eps is None else number(name, "eps", eps)
    return apply(widening(normalization.rms_norm), tensors(name, input, optional=[weight]), *options)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalises each group of channels in each sample, then scales and shifts each channel."""
    name = "group_norm"
    options = integer(name, "num_groups", num_groups), number(name, "eps", eps)
    return apply(widening(normalization.group_norm), tensors(name, input, optional=[weight, bias]), *options)


def normalize(input: Tensor, p: float = 2.0, dim: Sizes = 1, eps: float = 1e-12) -> Tensor:
    """The input over its p-norm along `dim`, or over `eps` if that is larger."""
    if not (p := number("normalize", "p", p)) > 0:
        raise ArgumentError(f"normalize: p is a positive number, not {p}.")
    options = p, integers("normalize", "dim", dim), number("normalize", "eps", eps)
    return apply(widening(normalization.normalize), tensors("normalize", input), *options)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`."""
    name = "cosine_similarity"
    options = integer(name, "dim", dim), number(name, "eps", eps)
    return apply(widening(normalization.cosine_similarity), tensors(name, x1, x2), *options)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel: in training by the batch's statistics, which also update the running ones."""
    name = "batch_norm"
    if not training and (running_mean is None or running_var is None):
        raise ArgumentError("Outside training, batch_norm needs running_mean and running_var.")
    operands = tensors(name, input, optional=[running_mean, running_var, weight, bias])
    result = apply(normalization.batch_norm, operands, bool(training), number(name, "eps", eps))
    x, share = operands[0], momentum if isinstance(momentum, Tensor) else number(name, "momentum", momentum)
    for running, variance in ((running_mean, False), (running_var, True)):
        if training and running is not None and x.size:  # An empty batch has no statistics, and would leave NaN.
            running[...] = apply(normalization.running_statistic, (running, x, 1 - share, share), variance)
    return result


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability `p`, and scales the rest to keep the mean."""
    p = neural.require_probability(number("dropout", "p", p))
    (x,) = tensors("dropout", input)
    if not training or p == 0:
        return x if inplace else x.__copy__()
    operands = x, random.for_dropout(x.shape, x.device), p, boost(p)
    return stored(x, apply(neural.dropout, operands), inplace)


def padding_row(padding_idx: int | None, count: int) -> int | None:
    """Internal: the row's number, counted from the start."""
    if padding_idx is not None and not -count <= integer("embedding", "padding_idx", padding_idx) < count:
        raise ArgumentError(f"embedding: padding_idx is {padding_idx}, but there are {count} rows.")
    return None if padding_idx is None else int(padding_idx) % count


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that the integers `input` number. The row `padding_idx` gets no gradient."""
    numbers, table = tensors("embedding", input, weight)
    return apply(neural.embedding, (numbers, table), padding_row(padding_idx, table.shape[0] if table.ndim else 0))


def _one_hot(labels: Node, classes: int) -> Node:
    return elementwise.astype(losses.one_hot("one_hot", labels, classes), int64)


def one_hot(tensor: Tensor, num_classes: int) -> Tensor:
    """For each class number, a row of int64 zeros with a 1 in that place."""
    if (num_classes := integer("one_hot", "num_classes", num_classes)) < 1:
        raise ArgumentError(f"one_hot needs the number of classes, and it cannot be {num_classes}.")
    return apply(_one_hot, tensors("one_hot", tensor), num_classes)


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
    """softmax(query @ key.mT * scale + attn_mask) @ value. A bool mask says which keys a query may see.

    With `enable_gqa`, each head of keys and values serves a group of the queries' heads.
    """
    name, seeds = attention.NAME, None
    p = neural.require_probability(number(name, "dropout_p", dropout_p))
    q, k, v, mask = tensors(name, query, key, value, optional=[attn_mask])
    scale = None if scale is None else number(name, "scale", scale)
    if p:
        batch = broadcast_shapes(name, [q.shape[:-2], (*k.shape[:-3], 1) if enable_gqa else k.shape[:-2]])
        seeds = random.seeds_for_dropout((*batch, 1, 1), q.device)
    return apply(narrowing(attention.attention, 3), (q, k, v, mask, seeds), bool(is_causal), scale, bool(enable_gqa), p)
