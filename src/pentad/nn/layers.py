"""The layers. Each keeps its settings and weights, and leaves the work to `functional`."""

import math
import numbers
from collections.abc import Sequence

from pentad.errors import ArgumentError, ShapeError
from pentad.graph.promotion import resolve_axis
from pentad.ir.types import DType, int64
from pentad.nn import functional, init
from pentad.nn.functional import Sizes
from pentad.nn.module import Module
from pentad.tensor.creation import DeviceLike, ones, zeros
from pentad.tensor.functions import reshape
from pentad.tensor.handle import Tensor


def _fraction(layer: str, name: str, value: float) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= value <= 1:
        raise ArgumentError(f"{layer}: {name} is a number from 0 to 1, not {value!r}.")
    return float(value)


class Linear(Module):
    """input @ weight.T + bias, with weights of (out_features, in_features)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = init.uniform((out_features, in_features), in_features, device, dtype)
        self.bias = init.uniform((out_features,), in_features, device, dtype) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A table with one row for each integer."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.weight = init.normal((num_embeddings, embedding_dim), device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(input, self.weight)


class LayerNorm(Module):
    """Normalises the last axes of each sample."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        self.normalized_shape, self.eps = shape, eps
        self.weight = init.constant(shape, 1.0, device, dtype) if elementwise_affine else None
        self.bias = init.constant(shape, 0.0, device, dtype) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class BatchNorm2d(Module):
    """Normalises each channel by the batch in training, and by running statistics after `eval()`."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, _fraction("BatchNorm2d", "momentum", momentum)
        self.weight = init.constant((num_features,), 1.0, device, dtype) if affine else None
        self.bias = init.constant((num_features,), 0.0, device, dtype) if affine else None
        self.register_buffer("running_mean", zeros(num_features, dtype=dtype, device=device))
        self.register_buffer("running_var", ones(num_features, dtype=dtype, device=device))
        self.register_buffer("num_batches_tracked", zeros((), dtype=int64, device=device))

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4:
            raise ShapeError(f"BatchNorm2d takes (batch, channels, height, width), not the shape {input.shape}.")
        statistics, affine = (self.running_mean, self.running_var), (self.weight, self.bias)
        result = functional.batch_norm(input, *statistics, *affine, self.training, self.momentum, self.eps)
        if self.training:
            self.num_batches_tracked += 1
        return result


class Dropout(Module):
    """In training, zeroes each element with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = _fraction("Dropout", "p", p)

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.training)


class ReLU(Module):
    """max(input, 0)."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input)


class GELU(Module):
    """The Gaussian error linear unit."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(input, self.approximate)


class Flatten(Module):
    """Joins the axes from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        shape = input.shape or (1,)
        start, end = (resolve_axis("Flatten", axis, shape) for axis in (self.start_dim, self.end_dim))
        if start > end:
            raise ShapeError(f"Flatten: axis {self.start_dim} comes after axis {self.end_dim} of the shape {shape}.")
        return reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))
