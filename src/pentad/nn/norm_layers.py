"""The layers that normalise."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from pentad.errors import ArgumentError, ShapeError
from pentad.ir.types import DType, Shape, accumulator, int64
from pentad.nn import defaults, functional
from pentad.nn.functional import Sizes
from pentad.nn.layers import fraction
from pentad.nn.module import Module
from pentad.tensor.arguments import tensors
from pentad.tensor.creation import DeviceLike, astype, ones, zeros
from pentad.tensor.handle import Tensor


def _shape(sizes: Sizes) -> Shape:
    return tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)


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
        shape = _shape(normalized_shape)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.weight = defaults.constant(shape, 1.0, device, dtype) if elementwise_affine else None
        self.bias = defaults.constant(shape, 0.0, device, dtype) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divides the last axes of each sample by their root mean square."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = _shape(normalized_shape), eps, elementwise_affine
        self.weight = defaults.constant(self.normalized_shape, 1.0, device, dtype) if elementwise_affine else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """Normalises each group of channels in each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(f"GroupNorm: {num_groups} groups do not divide {num_channels} channels.")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self.weight = defaults.constant((num_channels,), 1.0, device, dtype) if affine else None
        self.bias = defaults.constant((num_channels,), 0.0, device, dtype) if affine else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class BatchNorm(Module):
    """Normalises each channel by the batch in training, and by running statistics after `eval()`.

    With a momentum of None, those are the plain means over all batches.
    """

    _ranks: ClassVar[tuple[int, ...]]
    _layout: ClassVar[str]
    _over_ranks: Callable[..., Tensor] | None = None  # Takes the place of `batch_norm` in training.
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.num_features, self.eps, self.affine = num_features, eps, affine
        self.track_running_stats = tracks = track_running_stats
        self.momentum = None if momentum is None else fraction(type(self).__name__, "momentum", momentum)
        self.weight = defaults.constant((num_features,), 1.0, device, dtype) if affine else None
        self.bias = defaults.constant((num_features,), 0.0, device, dtype) if affine else None
        self.register_buffer("running_mean", zeros(num_features, dtype=dtype, device=device) if tracks else None)
        self.register_buffer("running_var", ones(num_features, dtype=dtype, device=device) if tracks else None)
        self.register_buffer("num_batches_tracked", zeros((), dtype=int64, device=device) if tracks else None)

    def forward(self, input: Tensor) -> Tensor:
        input, _ = tensors(type(self).__name__, input, optional=[self.weight])
        if input.ndim not in self._ranks:
            raise ShapeError(f"{type(self).__name__} takes {self._layout}, not the shape {input.shape}.")
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        if self.training and not self.track_running_stats:  # It may have been set later, to keep them as they are.
            mean = variance = count = None
        momentum: float | Tensor = self.momentum or 0.0
        if self.momentum is None and mean is not None and count is not None:
            momentum = 1 / astype(count + 1, accumulator(mean.dtype))
        by_batch, affine = self.training or mean is None, (self.weight, self.bias)
        normalize = (self.training and self._over_ranks) or functional.batch_norm
        result = normalize(input, mean, variance, *affine, by_batch, momentum, self.eps)
        if self.training and count is not None:
            count += 1
        return result


class BatchNorm1d(BatchNorm):
    _ranks, _layout = (2, 3), "(batch, channels) or (batch, channels, length)"


class BatchNorm2d(BatchNorm):
    _ranks, _layout = (4,), "(batch, channels, height, width)"


class BatchNorm3d(BatchNorm):
    _ranks, _layout = (5,), "(batch, channels, depth, height, width)"
