"""What convolution and pooling share: the layout of their results, and the checks of their windows."""

from collections.abc import Sequence
from typing import TypeAlias

from pentad.errors import ArgumentError, ShapeError
from pentad.graph.node import LibraryOp, Node
from pentad.graph.promotion import require_float
from pentad.graph.views import reshape
from pentad.ir.types import Shape
from pentad.library import conv as library
from pentad.library.conv import Windows

Sizes: TypeAlias = int | Sequence[int]  # One for every axis of an image, or one for each.


class Sliding(LibraryOp):
    def order(self, rank: int) -> Sequence[int]:
        return library.channels_last(rank)


def for_each_axis(name: str, what: str, value: Sizes, rank: int, lowest: int) -> Shape:
    values = value if isinstance(value, Sequence) else (value,) * rank
    if len(values) != rank or not all(hasattr(v, "__index__") and v >= lowest for v in values):
        raise ArgumentError(f"{name}: {what} is one integer of at least {lowest}, or {rank} of them, not {value!r}.")
    return tuple(map(int, values))


def checked_windows(
    name: str,
    x: Node,
    rank: int,
    taps: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    must_fit: bool = True,
    kind: type[Windows] = Windows,
) -> tuple[Node, Windows]:
    """`x` with a batch axis, and the windows over it."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ShapeError(f"{name} takes (batch, channels, {', '.join(['size'] * rank)}), not the shape {x.shape}.")
    require_float(name, x)
    given = (
        ("kernel_size", taps, 1),
        ("stride", stride, 1),
        ("padding", padding, 0),
        ("dilation", dilation, 1),
    )
    windows = kind(*(for_each_axis(name, what, value, rank, lowest) for what, value, lowest in given))
    if must_fit and min(windows.output_shape(x.shape[-rank:])) < 1:
        raise ShapeError(f"{name}: a window of {windows.taps} does not fit in {x.shape[-rank:]} and its padding.")
    return reshape(x, (1, *x.shape)[-rank - 2 :]), windows
