"""Sequences, which are lists of tensors, and optionals, of which an empty one is None."""

from typing import Any

import pentad as pt
from pentad import limits
from pentad.errors import ArgumentError, IndexingError, ShapeError
from pentad.graph.promotion import resolve_axis
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.ops.shapes import cut
from pentad.onnx.registry import ints, op
from pentad.tensor.handle import Tensor


def _place(sequence: list[Tensor], position: HostArray | None, last: int) -> int:
    place = last if position is None else position.item()
    if not -len(sequence) <= place <= last or last < 0:
        raise IndexingError(f"Position {place} is out of range for a sequence of {len(sequence)}.")
    return place + len(sequence) if place < 0 else place


@op("SequenceConstruct", "SequenceEmpty")
def construct(node: Node, *items: Tensor) -> list[Tensor]:
    return list(items)


@op("SequenceLength")
def length(node: Node, sequence: list[Tensor]) -> Tensor:
    return pt.full((), len(sequence))


@op("SequenceAt", host=(1,))
def item(node: Node, sequence: list[Tensor], position: HostArray) -> Tensor:
    return sequence[_place(sequence, position, len(sequence) - 1)]


# These two are eager, since in a loop each new length would be traced again for no work at all.
@op("SequenceInsert", host=(2,), eager=True)
def insert(node: Node, sequence: list[Tensor], x: Tensor, position: HostArray | None = None) -> list[Tensor]:
    place = _place(sequence, position, len(sequence))
    return [*sequence[:place], x, *sequence[place:]]


@op("SequenceErase", host=(1,), eager=True)
def erase(node: Node, sequence: list[Tensor], position: HostArray | None = None) -> list[Tensor]:
    place = _place(sequence, position, len(sequence) - 1)
    return sequence[:place] + sequence[place + 1 :]


@op("ConcatFromSequence")
def join(node: Node, sequence: list[Tensor]) -> Tensor:
    return (pt.stack if node["new_axis"] else pt.concat)(sequence, axis=node["axis"])


@op("SplitToSequence", host=(1,))
def split(node: Node, x: Tensor, sizes: HostArray | None = None) -> list[Tensor]:
    size = x.shape[axis := resolve_axis(node.op, node["axis"], x.shape)]
    if sizes is None and not node["keepdims"]:
        return list(pt.unstack(x, axis=axis))
    if sizes is not None and sizes.ndim:
        return cut(x, axis, ints(sizes))
    if (share := 1 if sizes is None else sizes.item()) < 1:
        raise ArgumentError(f"The size of its parts must be positive, not {share}.")
    limits.require(ShapeError, -(-size // share), limits.OPS, "A tensor cannot be split into {} parts.")
    return cut(x, axis, tuple(min(share, size - start) for start in range(0, size, share)))


@op("SequenceMap", eager=True)
def for_each(node: Node, *operands: Any) -> Any:
    columns = [x if isinstance(x, list) else [x] * len(operands[0]) for x in operands]
    results = [node["body"](*items) for items in zip(*columns, strict=True)]
    return tuple([each[i] for each in results] for i in range(len(node.outputs)))


@op("Optional")
def optional(node: Node, x: Any = None) -> Any:
    return x


@op("OptionalHasElement")
def has_element(node: Node, x: Any = None) -> Any:
    return pt.full((), x is not None)


@op("OptionalGetElement")
def element(node: Node, x: Any) -> Any:
    if x is None:
        raise ArgumentError("Its optional is empty.")
    return x
