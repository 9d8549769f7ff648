"""If, Loop and Scan. A shape may differ between branches and between steps, so Python drives their bodies."""

from collections.abc import Sequence
from typing import Any

import pentad as pt
from pentad.errors import ShapeError
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.registry import ints, op


@op("If", host=(0,), eager=True)
def branch(node: Node, condition: HostArray) -> tuple[Any, ...]:
    return tuple(node["then_branch" if condition.item() else "else_branch"]())


def _stacked(node: Node, steps: Sequence[Sequence[Any]], count: int, axes: Sequence[int]) -> list[Any]:
    """The last `count` outputs, from what each step gave."""
    if steps:
        return [pt.stack(items, axis=axis) for items, axis in zip(zip(*steps, strict=True), axes, strict=True)]
    declared = node["declared"][len(node["declared"]) - count :]
    return [
        pt.moveaxis(pt.zeros((0, *shape), dtype=dtype), 0, axis)
        for (shape, dtype), axis in zip(declared, axes, strict=True)
    ]


@op("Loop", host=(0, 1), eager=True)
def loop(
    node: Node, trips: HostArray | None = None, condition: HostArray | None = None, *carry: Any
) -> tuple[Any, ...]:
    goes_on, steps = condition is None or bool(condition.item()), list[Sequence[Any]]()
    while goes_on and (trips is None or len(steps) < trips.item()):
        again, *results = node["body"](pt.full((), len(steps)), pt.full((), True), *carry)
        goes_on, carry = condition is None or bool(again), tuple(results[: len(carry)])
        steps.append(results[len(carry) :])
    count = len(node.outputs) - len(carry)
    return *carry, *_stacked(node, steps, count, [0] * count)


def _scan(node: Node, operands: Sequence[Any]) -> list[Any]:
    scanned = node["num_scan_inputs"]
    carry, count = operands[:-scanned], len(node.outputs) - len(operands) + scanned
    axes = node.get("scan_input_axes", [0] * scanned)
    backward = node.get("scan_input_directions") or node.get("directions", [0] * scanned)
    sequences = [
        pt.unstack(x, axis=axis)[:: -1 if flag else 1]
        for x, axis, flag in zip(operands[-scanned:], axes, backward, strict=True)
    ]
    if len(lengths := set(map(len, sequences))) > 1:
        raise ShapeError(f"Its sequences must have one length, not {sorted(lengths)}.")
    steps = []
    for items in zip(*sequences, strict=True):
        results = node["body"](*carry, *items)
        carry = results[: len(carry)]
        steps.append(results[len(carry) :])
    axes = node.get("scan_output_axes", [0] * count)
    stacks = zip(_stacked(node, steps, count, axes), axes, node.get("scan_output_directions", [0] * count), strict=True)
    return [*carry, *(pt.flip(x, axis=axis) if flag else x for x, axis, flag in stacks)]


@op("Scan", eager=True)
def scan(node: Node, *operands: Any) -> tuple[Any, ...]:
    if node.opset > 8:
        return tuple(_scan(node, operands))
    # Opset 8 has a batch axis before everything, and a length for each of the batch.
    lengths, *operands = operands  # type: ignore[assignment]
    carried, longest, batch = len(operands) - node["num_scan_inputs"], operands[-1].shape[1], []
    for i, length in enumerate([longest] * len(operands[0]) if lengths is None else ints(lengths.numpy())):
        results = _scan(node, [x[i] if j < carried else x[i, :length] for j, x in enumerate(operands)])
        padded = (pt.pad(x, [(0, longest - length), *[(0, 0)] * (x.ndim - 1)]) for x in results[carried:])
        batch.append([*results[:carried], *padded])
    return tuple(map(pt.stack, zip(*batch, strict=True)))
