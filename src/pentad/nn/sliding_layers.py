"""The layers of convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from pentad.errors import ArgumentError
from pentad.graph.windows import for_each_axis
from pentad.ir.types import DType
from pentad.nn import defaults, functional
from pentad.nn.functional import Sizes
from pentad.nn.module import Module
from pentad.nn.sliding import named_padding
from pentad.tensor.arguments import tensors
from pentad.tensor.creation import DeviceLike
from pentad.tensor.functions import pad
from pentad.tensor.handle import Tensor

_PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Sliding(Module):
    _rank: ClassVar[int]

    def _function(self, stem: str) -> Callable[..., Tensor]:
        return getattr(functional, f"{stem}{self._rank}d")


class _Conv(_Sliding):
    """A convolution over (batch, channels, *positions). A size is one integer, or one for each axis.

    `padding` may also be "same" or "valid", and `padding_mode` "reflect", "replicate" or "circular".
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(f"{groups} groups do not divide {in_channels} and {out_channels} channels.")
        if padding_mode not in _PAD_MODES:
            raise ArgumentError(
                f"{name}: padding_mode is one of {', '.join(map(repr, _PAD_MODES))}, not {padding_mode!r}."
            )
        self.padding_mode = padding_mode
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = for_each_axis(name, "kernel_size", kernel_size, self._rank, 1)
        self.stride = for_each_axis(name, "stride", stride, self._rank, 1)
        if isinstance(padding, str):
            named_padding(name, padding, self._rank, kernel_size, stride, dilation)
        self.padding = padding if isinstance(padding, str) else for_each_axis(name, "padding", padding, self._rank, 0)
        self.dilation = for_each_axis(name, "dilation", dilation, self._rank, 1)
        first, second = self._weight_axes(in_channels, out_channels)
        shape = (first, second // groups, *self.kernel_size)
        self.weight = defaults.uniform(shape, math.prod(shape[1:]), device, dtype)
        self.bias = defaults.uniform((out_channels,), math.prod(shape[1:]), device, dtype) if bias else None

    def _weight_axes(self, inputs: int, outputs: int) -> tuple[int, int]:
        return outputs, inputs

    def forward(self, input: Tensor) -> Tensor:
        x, padding = (input, self.padding) if self.padding_mode == "zeros" else (self._padded(input), 0)
        return self._function("conv")(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def _padded(self, input: Tensor) -> Tensor:
        name = type(self).__name__
        x, _ = tensors(name, input, self.weight)
        if isinstance(self.padding, str):
            totals = named_padding(name, self.padding, self._rank, self.kernel_size, self.stride, self.dilation)
        else:
            totals = [2 * margin for margin in self.padding]
        if x.ndim <= self._rank:
            return x  # For the convolution to refuse.
        margins = [(total // 2, total - total // 2) for total in totals]
        return pad(x, [(0, 0)] * (x.ndim - self._rank) + margins, _PAD_MODES[self.padding_mode])


class _ConvTranspose(_Conv):
    """The transpose of a convolution, which makes images larger."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        sizes = kernel_size, stride, for_each_axis(type(self).__name__, "padding", padding, self._rank, 0), dilation
        super().__init__(in_channels, out_channels, *sizes, groups, bias, device=device, dtype=dtype)
        self.output_padding = for_each_axis(type(self).__name__, "output_padding", output_padding, self._rank, 0)

    def _weight_axes(self, inputs: int, outputs: int) -> tuple[int, int]:
        return inputs, outputs

    def forward(self, input: Tensor) -> Tensor:
        options = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return self._function("conv_transpose")(input, self.weight, self.bias, *options)


class _MaxPool(_Sliding):
    """Each window's maximum. The stride is the window's size by default."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.padding, self.dilation, self.ceil_mode = kernel_size, padding, dilation, ceil_mode
        self.stride = kernel_size if stride is None else stride

    def forward(self, input: Tensor) -> Tensor:
        return self._function("max_pool")(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class _AvgPool(_Sliding):
    """Each window's mean. The stride is the window's size by default."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override
        self.stride = kernel_size if stride is None else stride

    def forward(self, input: Tensor) -> Tensor:
        choices = self.ceil_mode, self.count_include_pad, self.divisor_override
        return self._function("avg_pool")(input, self.kernel_size, self.stride, self.padding, *choices)


class _AdaptiveMaxPool(_Sliding):
    """The maxima of windows that give an output of this size. A size of None is the input's."""

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._function("adaptive_max_pool")(input, self.output_size)


class _AdaptiveAvgPool(_Sliding):
    """The means of windows that give an output of this size. A size of None is the input's."""

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return self._function("adaptive_avg_pool")(input, self.output_size)


class Conv1d(_Conv):
    _rank = 1


class Conv2d(_Conv):
    _rank = 2


class Conv3d(_Conv):
    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    _rank = 3


class MaxPool1d(_MaxPool):
    _rank = 1


class MaxPool2d(_MaxPool):
    _rank = 2


class MaxPool3d(_MaxPool):
    _rank = 3


class AvgPool1d(_AvgPool):
    _rank = 1


class AvgPool2d(_AvgPool):
    _rank = 2


class AvgPool3d(_AvgPool):
    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    _rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    _rank = 3
