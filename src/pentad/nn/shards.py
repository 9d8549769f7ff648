"""What a parameter knows of its place in a model that is spread over ranks. Internal: `pentad.parallel` sets it."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pentad.graph import random as formulas
from pentad.graph.node import Node
from pentad.graph.sources import Iota
from pentad.graph.views import along, reshape
from pentad.ir.types import DType, Shape, uint64
from pentad.tensor import random, streams
from pentad.tensor.handle import Tensor, apply


class Shard(NamedTuple):
    """The elements from `start` up to `stop` along one axis of a tensor of the shape `whole`.

    That axis may consist of equal `blocks`, such as queries, keys and values. The range is then taken of each.
    """

    whole: Shape
    axis: int
    start: int
    stop: int
    blocks: int = 1

    def _with(self, *sizes: int) -> Shape:
        return (*self.whole[: self.axis], *sizes, *self.whole[self.axis + 1 :])

    @property
    def shape(self) -> Shape:
        return self._with(self.blocks * (self.stop - self.start))

    @property
    def length(self) -> int:
        """Of a whole block."""
        return self.whole[self.axis] // self.blocks

    def by_block(self, length: int) -> Shape:
        """The shape in which blocks of that length have an axis of their own."""
        return self._with(self.blocks, length)

    def key(self, start: int, stop: int) -> tuple[slice, ...]:
        """Picks a range of each block from that shape."""
        return (*[slice(None)] * (self.axis + 1), slice(start, stop))

    def of(self, whole: Any, reshaped: Callable[[Any, Shape], Any]) -> Any:
        """This part of an array."""
        return reshaped(reshaped(whole, self.by_block(self.length))[self.key(self.start, self.stop)], self.shape)


class Placement(NamedTuple):
    mesh: Any = None  # None while the model is all in one process.
    shard: Shard | None = None
    is_tied: bool = False  # Whether the first and the last stage of a pipeline both hold it.


def placement(tensor: Tensor) -> Placement:
    return getattr(tensor, "_placement", Placement())


def place(parameter: Any, **changes: Any) -> None:
    """Changes those fields of its `Placement`."""
    parameter._placement = placement(parameter)._replace(**changes)


def mesh_of(tensors: Iterable[Tensor]) -> Any:
    """None unless they are of a model that is split along the tensor or the pipeline axis."""
    return next(filter(None, (placement(x).mesh for x in tensors)), None)


def whole_shape(tensor: Tensor) -> Shape:
    shard = placement(tensor).shard
    return shard.whole if shard else tensor.shape


def _drawn_part(seed: Node, counter: Node, name: str, shard: Shard, dtype: DType) -> Node:
    """A number is a function of its place in the whole, so a part is drawn without the rest."""
    places = along(Iota(shard.by_block(shard.length), uint64)(), shard.axis + 1, slice(shard.start, shard.stop))
    first = counter + places - Iota(places.shape, uint64)()
    return reshape(getattr(formulas, name)(seed, first, places.shape, dtype), shard.shape)


def drawn(name: str, like: Tensor, dtype: DType) -> Tensor:
    """`random.uniform` or `random.normal` in the shape of `like`. A shard gets its part of the whole's numbers."""
    if (shard := placement(like).shard) is None:
        return getattr(random, name)(like.shape, dtype=dtype, device=like.device)
    return streams.draw(like.device, math.prod(shard.whole), lambda *x: apply(_drawn_part, x, name, shard, dtype))
