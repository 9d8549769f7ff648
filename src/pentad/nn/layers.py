"""The plain layers. Each keeps its settings and weights, and leaves the work to `functional`."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from pentad.errors import ArgumentError, ShapeError
from pentad.graph.promotion import resolve_axis
from pentad.ir.types import DType
from pentad.nn import defaults, functional
from pentad.nn.module import Module
from pentad.tensor.creation import DeviceLike
from pentad.tensor.functions import reshape
from pentad.tensor.handle import Tensor


def fraction(layer: str, name: str, value: float) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= value <= 1:
        raise ArgumentError(f"{layer}: {name} is a number from 0 to 1, not {value!r}.")
    return float(value)


class Identity(Module):
    """Returns its input. It ignores its arguments, so that it can take any layer's place."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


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
        self.weight = defaults.uniform((out_features, in_features), in_features, device, dtype)
        self.bias = defaults.uniform((out_features,), in_features, device, dtype) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A table with one row for each integer. The row `padding_idx` starts as zeros, and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.weight = defaults.normal((num_embeddings, embedding_dim), device, dtype)
        self.padding_idx = functional.padding_row(padding_idx, num_embeddings)
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(input, self.weight, self.padding_idx)


class Dropout(Module):
    """In training, zeroes each element with probability `p`."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = fraction("Dropout", "p", p), inplace

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.training, self.inplace)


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


class Unflatten(Module):
    """Splits the axis `dim` into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        axis = resolve_axis("Unflatten", self.dim, input.shape)
        return reshape(input, (*input.shape[:axis], *self.unflattened_size, *input.shape[axis + 1 :]))
