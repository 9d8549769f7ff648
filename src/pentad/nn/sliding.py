"""Convolution and pooling in one, two and three dimensions. `functional` offers them."""

from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import ArgumentError
from pentad.graph import convolution, pooling
from pentad.graph.windows import for_each_axis
from pentad.library.precision import method_named
from pentad.tensor.arguments import integer, integers, named, tensors
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.mixed import narrowing

Sizes = int | Sequence[int]


def _sizes(name: str, **options: Sizes) -> list[Sizes]:
    return [integers(name, what, value) for what, value in options.items()]


def named_padding(name: str, padding: str, rank: int, taps: Sizes, stride: Sizes, dilation: Sizes) -> list[int]:
    """The zeros that "same" or "valid" adds along each axis, at both ends together."""
    given = {"kernel_size": taps, "stride": stride, "dilation": dilation}
    sizes, strides, gaps = (for_each_axis(name, what, value, rank, 1) for what, value in given.items())
    if padding not in ("same", "valid"):
        raise ArgumentError(f"{name}: padding is 'same', 'valid' or integers, not {padding!r}.")
    if padding == "same" and max(strides) > 1:
        raise ArgumentError(f"{name}: the padding 'same' needs a stride of 1, not {stride}.")
    return [gap * (size - 1) * (padding == "same") for size, gap in zip(sizes, gaps, strict=True)]


def _conv(rank: int) -> Callable[..., Tensor]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        precision: str = "float32",
    ) -> Tensor:
        """Slides weights of (outputs, inputs / groups, *taps) over (batch, inputs, *positions)."""
        operands = tensors(name, input, weight, optional=[bias])
        if isinstance(padding, str):
            totals = named_padding(name, padding, rank, operands[1].shape[-rank:], stride, dilation)
            # An odd total has its extra zero at the end. So both ends get one, and the first output is dropped.
            halves, kept = [-(-total // 2) for total in totals], [slice(total % 2, None) for total in totals]
            return conv(input, weight, bias, stride, halves, dilation, groups, precision=precision)[..., *kept]
        options = _sizes(name, stride=stride, padding=padding, dilation=dilation, groups=groups)
        return apply(narrowing(convolution.conv), operands, rank, *options, method_named(name, precision))

    return named(conv, name := f"conv{rank}d")


def _conv_transpose(rank: int) -> Callable[..., Tensor]:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        *,
        precision: str = "float32",
    ) -> Tensor:
        """Spreads each input over a window of the output, by weights of (inputs, outputs / groups, *taps)."""
        options = _sizes(
            name, stride=stride, padding=padding, dilation=dilation, groups=groups, output_padding=output_padding
        )
        operands = tensors(name, input, weight, optional=[bias])
        return apply(narrowing(convolution.conv_transpose), operands, rank, *options, method_named(name, precision))

    return named(conv_transpose, name := f"conv_transpose{rank}d")


def _pool(
    kind: str, rank: int, x: Tensor, taps: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, *choices: Any
) -> Tensor:
    name, stride = f"{kind}_pool{rank}d", taps if stride is None else stride
    options = _sizes(name, kernel_size=taps, stride=stride, padding=padding, dilation=dilation)
    return apply(pooling.pool, tensors(name, x), kind, rank, *options, *choices)


def _max_pool(rank: int) -> Callable[..., Tensor]:
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Tensor:
        """Each window's maximum. The stride is by default its size. With `ceil_mode`, one may reach past the end."""
        return _pool("max", rank, input, kernel_size, stride, padding, dilation, bool(ceil_mode))

    return named(max_pool, f"max_pool{rank}d")


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """Each window's mean, in which padding counts as zeros by default."""
        if divisor_override is not None and not integer(name, "divisor_override", divisor_override):
            raise ArgumentError(f"{name}: divisor_override cannot be 0.")
        choices = bool(ceil_mode), bool(count_include_pad), divisor_override and int(divisor_override)
        return _pool("avg", rank, input, kernel_size, stride, padding, 1, *choices)

    return named(avg_pool, name := f"avg_pool{rank}d")


def _adaptive_pool(kind: str, rank: int) -> Callable[..., Tensor]:
    def adaptive_pool(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
        """Pools windows whose sizes follow from that of the output. A size of None is the input's."""
        (x,) = tensors(name, input)
        sizes: Any = output_size
        if isinstance(sizes, Sequence) and len(sizes) == rank <= x.ndim:
            sizes = [own if size is None else size for size, own in zip(sizes, x.shape[-rank:], strict=True)]
        return apply(pooling.adaptive_pool, (x,), kind, rank, *_sizes(name, output_size=sizes))

    return named(adaptive_pool, name := f"adaptive_{kind}_pool{rank}d")


_RANKS = (1, 2, 3)
conv1d, conv2d, conv3d = map(_conv, _RANKS)
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, _RANKS)
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, _RANKS)
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, _RANKS)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (_adaptive_pool("max", rank) for rank in _RANKS)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (_adaptive_pool("avg", rank) for rank in _RANKS)
