"""What the functions that transform other functions share: a trace to work in, and the tracing of a body.

A body may assign tensors from outside it, such as the random state. It does so only if and as often as it runs, so the
assignments are taken back here, and become further results of the op that holds the body.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pentad import limits
from pentad.errors import TraceError
from pentad.graph.markers import After
from pentad.graph.node import Node
from pentad.graph.promotion import result_dtype
from pentad.graph.sources import scalar
from pentad.ir.types import bool_
from pentad.runtime import origin
from pentad.runtime.device import Device
from pentad.targets import get_device
from pentad.tensor import eager
from pentad.tensor.creation import asarray
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.trace import Stage, Trace, Traced, active, tracing
from pentad.tensor.tree import flatten, leaves_of, unflatten

Result = TypeVar("Result")


def in_trace(build: Callable[[Trace], Result]) -> Result:
    """Runs `build` in the current trace. Without one, in a lazy trace, whose results it then computes."""
    if active.trace:
        return build(active.trace)
    trace = Trace(compiling=False)
    try:
        with tracing(trace):
            result = build(trace)
        _compute(trace, result)
        return result
    finally:
        while trace.at_end:
            trace.at_end.pop()()


def _compute(trace: Trace, result: Any) -> None:
    """Gives arrays to the tensors in `result`, and to those that the trace has assigned."""
    traced = [(x, x._data) for x in leaves_of(result) if isinstance(x, Tensor)]
    pending = [(x, data.reachable()) for x, data in traced if isinstance(data, Traced)]
    pending += [(entry.handle, entry.latest) for entry in trace.assigned()]
    trace.captured.clear()
    arrays = eager.evaluate([node for _, node in pending], [x.device for x, _ in pending], keep=False)
    for (tensor, _), array in zip(pending, arrays, strict=True):
        tensor._data = eager.owned(array)


def device_among(trace: Trace, *trees: Any) -> Device:
    """Where the numbers and NumPy arrays among some arguments go."""
    return next((x.device for x in leaves_of(trees) if isinstance(x, Tensor)), None) or trace.device or get_device()


def _number(value: Any) -> Node:
    return scalar(value, result_dtype(value))


class Flat(NamedTuple):
    """A tree, with the nodes of its tensors, numbers and NumPy arrays. Other leaves stay as they are."""

    structure: Any
    leaves: list[Any]  # For a leaf with a node, its device. Any other is `_Kept`.
    nodes: list[Node]
    numbers: list[Any]  # For each node, the Python number that it was, or None. A number's dtype may still change.
    are_numbers: list[bool]  # Whether it was one, or a tensor that stands for one.

    @staticmethod
    def of(trace: Trace, tree: Any, device: Device) -> Flat:
        structure = flatten(tree, given := list[Any]())
        leaves, nodes, numbers, are_numbers = [], [], [], []
        for leaf in given:
            x, is_number = leaf, type(leaf) in (bool, int, float, complex)
            if is_number:
                x = apply(_number, (leaf,), device=device)
            elif isinstance(leaf, np.ndarray | np.generic):
                x = asarray(leaf, device=device)
            if isinstance(x, Tensor):
                nodes.append(trace.read(x))
                numbers.append(leaf if is_number else None)
                are_numbers.append(is_number or x._is_number)
            leaves.append(x.device if isinstance(x, Tensor) else _Kept(leaf))
        return Flat(structure, leaves, nodes, numbers, are_numbers)

    @property
    def kept(self) -> list[Any]:
        return [x.value if isinstance(x, _Kept) else Tensor for x in self.leaves]

    @property
    def places(self) -> list[int]:
        """Of the nodes among the leaves."""
        return [i for i, x in enumerate(self.leaves) if not isinstance(x, _Kept)]

    def tree(self, trace: Trace, nodes: Iterable[Node], as_numbers: bool = False) -> Any:
        """The same tree, with new tensors on the devices of the old. With `as_numbers`, numbers promote as before."""
        leaves = self.kept
        for i, node, is_number in zip(self.places, nodes, self.are_numbers, strict=False):
            leaves[i] = Tensor(Traced(trace, node, self.leaves[i], as_numbers and is_number))
        return unflatten(self.structure, iter(leaves))


class _Kept(NamedTuple):
    value: Any


class State:
    """The outer tensors that the bodies of one op assign. One of them is a token, which stands for printing."""

    def __init__(self, trace: Trace, device: Device, runs_once: bool = True) -> None:
        self.trace, self.tensors, self._runs_once = trace, dict[int, Tensor](), runs_once
        self.token = Tensor(Traced(trace, trace.after_effects(scalar(False, bool_)), device))

    def nodes(self) -> list[Node]:
        return [self.trace.read(x) for x in self.tensors.values()]

    @contextmanager
    def body(self, start: Sequence[Node] = ()) -> Iterator[dict[int, Node]]:
        """Surrounds the tracing of a body, in which the state begins as `start`. It then gives what the body left."""
        trace, left = self.trace, dict[int, Node]()
        limits.require(TraceError, len(trace.stages) + 1, limits.BODIES, "cond, scan and the like nest {} deep.")
        outer = trace.compiling, trace.effects
        trace.compiling, trace.effects = True, []
        trace.stages.append(stage := Stage(trace.stages[-1] if trace.stages else None))
        try:
            with tracing(trace):
                for tensor, node in zip(self.tensors.values(), start, strict=False):
                    trace.write(tensor, node)
                yield left
            if trace.effects:
                trace.write(self.token, After()(trace.read(self.token), *trace.effects))
            for key, (tensor, old) in stage.before.items():
                if trace.read(tensor) is not old:
                    self.tensors[key], left[key] = tensor, trace.read(tensor)
        finally:
            for tensor, old in list(stage.before.values()):
                trace.write(tensor, old)
            trace.stages.pop().is_sealed = not self._runs_once
            trace.compiling, trace.effects = outer

    def after(self, left: dict[int, Node]) -> list[Node]:
        return [left.get(key) or self.trace.read(x) for key, x in self.tensors.items()]

    def finish(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """Assigns the last of an op's results to the state, and gives the others."""
        trace, own = self.trace, nodes[: len(nodes) - len(self.tensors)]
        for tensor, node in zip(self.tensors.values(), nodes[len(own) :], strict=True):
            trace.write(tensor, node)
        if trace.identity(self.token) in self.tensors:
            if trace.compiling:
                trace.effects.append(trace.read(self.token))
            else:
                eager.evaluate(nodes, [self.token.device] * len(nodes), keep=True)
        return own


def op_at_caller(trace: Trace, device: Device) -> origin.at:
    """Gives the nodes made inside the user's line, and the device that an op on a tensor of `device` would get."""
    return origin.at(origin.caller(), located(trace, device)[1])


def located(trace: Trace, device: Device) -> tuple[Device, Device | None]:
    """`Trace.locate` for an op on a tensor of `device`."""
    return trace.locate([Tensor(Traced(trace, scalar(False, bool_), device))])
