"""`grad` and `value_and_grad`, with JAX's signatures."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph.autodiff import gradients
from pentad.graph.node import Node
from pentad.graph.views import Alias, full
from pentad.runtime.device import Device
from pentad.tensor import eager
from pentad.tensor.creation import asarray
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.trace import Trace, Traced, active, tracing
from pentad.tensor.tree import flatten, unflatten
from pentad.tensor.watch import Watched


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns the value of `fun`, and its gradient by the arguments `argnums`.

    Such an argument is a float tensor, a module, or tuples, lists and dictionaries of them, and its gradient has
    the same structure. A module's is a dictionary by `state_dict` name, with each trainable parameter once. Every
    use of a parameter counts, however `fun` reaches it. With `has_aux`, `fun` returns a pair whose first item is
    differentiated. Assignments that `fun` makes persist.
    """
    if not callable(fun):
        raise ArgumentError(f"grad takes a function, not {type(fun).__name__}.")
    positions = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not all(isinstance(i, int) for i in positions):
        raise ArgumentError(f"argnums is an integer or a sequence of them, not {argnums!r}.")

    @functools.wraps(fun, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if active.trace:
            return _differentiate(active.trace, fun, argnums, has_aux, list(args), kwargs)
        with tracing(trace := Trace(compiling=False)):
            result = _differentiate(trace, fun, argnums, has_aux, list(args), kwargs)
        _settle(trace, result)
        return result

    return differentiated


def grad(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like `value_and_grad` without the value. With `has_aux`, it returns the gradient and the second item."""
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def _settle(trace: Trace, result: Any) -> None:
    """Computes the results and the assignments of a finished trace."""
    leaves: list[Any] = []
    flatten(result, leaves)
    pending = [(x, x._data.node) for x in leaves if isinstance(x, Tensor) and isinstance(x._data, Traced)]
    pending += [(entry.handle, entry.latest) for entry in trace.assigned()]
    trace.captured.clear()
    if trace.device:
        arrays = eager.evaluate(trace.device, [node for _, node in pending], keep=False)
        for (tensor, _), array in zip(pending, arrays, strict=True):
            tensor._data = eager.owned(array)


class _Marks:
    """Gives each tensor that is differentiated by a node of its own, so that only uses of that node count."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._by_handle: dict[int, tuple[Tensor, Node, Node]] = {}  # A parameter, its node before, and its mark.
        self._stand_ins: list[tuple[Tensor, Tensor, Node]] = []

    def mark(self, leaf: Any, device: Device | None) -> tuple[Any, Any]:
        """What the function is given for a leaf of an argument, and its mark or dictionary of marks."""
        if isinstance(leaf, Watched) and (parameters := leaf._trainable()) is not None:
            return leaf, {name: self._in_place(parameter) for name, parameter in parameters.items()}
        if isinstance(leaf, Tensor) and leaf._tracked_by_handle:  # The function reaches it through its module.
            return leaf, self._in_place(leaf)
        if leaf is None:
            return None, None
        if not isinstance(leaf, Tensor | np.ndarray | np.generic | int | float):
            raise DTypeError(f"grad differentiates by tensors and modules, not by {type_name(leaf)}.")
        tensor = leaf if isinstance(leaf, Tensor) else asarray(leaf, device=device or self._trace.device)
        mark = self._new(tensor)
        self._stand_ins.append((tensor, stand_in := Tensor(Traced(self._trace, mark, tensor.device)), mark))
        return stand_in, mark

    def _new(self, tensor: Tensor) -> Node:
        if not tensor.dtype.part.is_float:
            raise DTypeError(f"grad differentiates by floats, not by {tensor.dtype}. Choose arguments with argnums.")
        return Alias()(self._trace.read(tensor))

    def _in_place(self, parameter: Tensor) -> Node:
        if id(parameter) not in self._by_handle:
            before, mark = self._trace.read(parameter), self._new(parameter)
            self._by_handle[id(parameter)] = parameter, before, mark
            self._trace.write(parameter, mark)
        return self._by_handle[id(parameter)][2]

    def remove(self) -> None:
        """Leaves each tensor as it was, or as the function assigned it."""
        trace = self._trace
        for parameter, before, mark in self._by_handle.values():
            if trace.read(parameter) is mark:
                trace.write(parameter, before)
        for tensor, stand_in, mark in self._stand_ins:
            if trace.read(stand_in) is not mark:
                trace.write(tensor, trace.read(stand_in))


def _differentiate(
    trace: Trace,
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    args: list[Any],
    kwargs: Any,
) -> tuple[Any, Any]:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= i < len(args) for i in positions):
        raise ArgumentError(f"argnums is {argnums}, but the function was given {len(args)} positional arguments.")
    if len({i % len(args) for i in positions}) < len(positions):
        raise ArgumentError(f"argnums is {argnums}, which names one argument twice.")
    flatten((args, kwargs), given := list[Any]())
    device = trace.device or next((leaf.device for leaf in given if isinstance(leaf, Tensor)), None)
    marks, wanted = _Marks(trace), []
    trace.differentiating += 1
    try:
        for i in positions:
            leaves: list[Any] = []
            structure = flatten(args[i], leaves)
            pairs = [marks.mark(leaf, device) for leaf in leaves]
            args[i] = unflatten(structure, (leaf for leaf, _ in pairs))
            wanted.append(unflatten(structure, (mark for _, mark in pairs)))
        value = fun(*args, **kwargs)
        output = trace.read(_loss(value, has_aux))
    finally:
        trace.differentiating -= 1
        marks.remove()
    nodes: list[Any] = []
    structure = flatten(wanted[0] if isinstance(argnums, int) else tuple(wanted), nodes)
    found = iter(gradients(output, full((), 1, output.dtype), [node for node in nodes if node is not None]))
    if not trace.differentiating:
        trace.rules.clear()
    assert trace.device
    return value, unflatten(structure, (node and Tensor(Traced(trace, next(found), trace.device)) for node in nodes))


def _loss(value: Any, has_aux: bool) -> Tensor:
    if has_aux and not (isinstance(value, tuple | list) and len(value) == 2):
        raise ArgumentError("With has_aux, the function must return a pair: the loss, and anything else.")
    loss = value[0] if has_aux else value
    if not isinstance(loss, Tensor) or not loss.dtype.is_float:
        what = loss.dtype if isinstance(loss, Tensor) else type(loss).__name__
        hint = " To return more than the loss, pass has_aux=True." * isinstance(loss, tuple)
        raise DTypeError(f"grad needs a function that returns a float tensor, not {what}.{hint}")
    if loss.shape:
        raise ShapeError(f"grad needs a function that returns one number, not the shape {loss.shape}. Sum it.")
    return loss
