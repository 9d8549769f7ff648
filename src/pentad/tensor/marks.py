"""Calls a function with marks on the arguments that it is differentiated by."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pentad.errors import DTypeError
from pentad.graph.node import Node
from pentad.graph.views import Alias
from pentad.runtime.device import Device
from pentad.tensor.creation import asarray
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.staging import device_among
from pentad.tensor.trace import Trace, Traced
from pentad.tensor.tree import flatten, leaves_of, map_leaves, unflatten
from pentad.tensor.watch import Watched


def call_marked(
    trace: Trace, fun: Callable[..., Any], positions: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...]]:
    """The function's result and, for each of `positions`, the marks as tensors in the structure of a gradient."""
    marks, marked, args, device = _Marks(trace), [], list(args), device_among(trace, args, kwargs)
    trace.differentiating += 1
    try:
        for i in positions:
            structure = flatten(args[i], leaves := list[Any]())
            pairs = [marks.mark(leaf, device) for leaf in leaves]
            args[i] = unflatten(structure, (leaf for leaf, _ in pairs))
            marked.append(unflatten(structure, (mark for _, mark in pairs)))
        value = fun(*args, **kwargs)
        if any(map(marks.is_in_place, leaves_of(value))):  # A parameter that is returned is about to lose its mark.
            value = map_leaves(lambda x: x.__copy__() if marks.is_in_place(x) else x, value)
    finally:
        trace.differentiating -= 1
        marks.remove()
    return value, tuple(marked)


class _Marks:
    """Gives each tensor that is differentiated by a node of its own, so that only uses of that node count."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._by_handle: dict[int, tuple[Tensor, Node, Node]] = {}  # A parameter, its node before, and its mark.
        self._stand_ins: list[tuple[Tensor, Tensor, Node]] = []

    def mark(self, leaf: Any, device: Device) -> tuple[Any, Any]:
        """What the function is given for a leaf of an argument, and its mark or dictionary of marks."""
        if isinstance(leaf, Watched) and (parameters := leaf._trainable()) is not None:
            return leaf, {name: self._in_place(parameter) for name, parameter in parameters.items()}
        if isinstance(leaf, Tensor) and leaf._tracked_by_handle:  # The function reaches it through its module.
            return leaf, self._in_place(leaf)
        if leaf is None:
            return None, None
        if not isinstance(leaf, Tensor | np.ndarray | np.generic | int | float | complex):
            raise DTypeError(f"grad differentiates by tensors and modules, not by {type_name(leaf)}.")
        tensor = leaf if isinstance(leaf, Tensor) else asarray(leaf, device=device)
        mark = self._new(tensor)
        self._stand_ins.append((tensor, stand_in := Tensor(Traced(self._trace, mark, tensor.device)), mark))
        return stand_in, stand_in.__copy__()

    def _new(self, tensor: Tensor) -> Node:
        if not tensor.dtype.part.is_float:
            raise DTypeError(
                f"grad differentiates by floats, not by {tensor.dtype}. "
                "Choose arguments with argnums, or let the function capture this one."
            )
        return Alias()(self._trace.read(tensor))

    def _in_place(self, parameter: Tensor) -> Tensor:
        if id(parameter) not in self._by_handle:
            before, mark = self._trace.read(parameter), self._new(parameter)
            self._by_handle[id(parameter)] = parameter, before, mark
            self._trace.write(parameter, mark)
        return Tensor(Traced(self._trace, self._by_handle[id(parameter)][2], parameter.device))

    def is_in_place(self, leaf: Any) -> bool:
        return id(leaf) in self._by_handle

    def remove(self) -> None:
        """Leaves each tensor as it was, or as the function assigned it."""
        trace = self._trace
        for parameter, before, mark in self._by_handle.values():
            if trace.read(parameter) is mark:
                trace.write(parameter, before)
        for tensor, stand_in, mark in self._stand_ins:
            if trace.read(stand_in) is not mark:
                trace.write(tensor, trace.read(stand_in))
