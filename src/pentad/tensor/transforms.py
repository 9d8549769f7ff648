"""`vmap` and `checkpoint`, with JAX's signatures. Each traces a function as a body, and builds on its graph."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pentad.errors import ArgumentError, DTypeError, ShapeError, TraceError
from pentad.graph.batching import batched, lead
from pentad.graph.batching.walk import one_lane
from pentad.graph.control import Call
from pentad.graph.function import close
from pentad.graph.node import Node
from pentad.graph.parts import results_of
from pentad.graph.promotion import resolve_axis
from pentad.graph.sources import Iota
from pentad.graph.views import move_axis
from pentad.ir.types import uint64
from pentad.tensor.arguments import integer, require_functions
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.staging import Flat, State, device_among, in_trace, op_at_caller
from pentad.tensor.trace import Trace, active
from pentad.tensor.tree import arranged, flatten, leaves_of, map_leaves, outline, unflatten


def _axes(what: str, axes: Any, tree: Any) -> list[int | None]:
    """One for each leaf of `tree`. An axis in `axes` stands for all the leaves in its place."""
    parts = arranged(structure := flatten(axes, given := list[Any]()), tree)
    if parts is None:
        raise ArgumentError(f"vmap: {what} is {outline(structure)}, which does not fit {outline(flatten(tree, []))}.")
    # By way of the tree's own order, since a dictionary of axes may have another.
    spread = [map_leaves(lambda _: axis, x) for x, axis in zip(parts, given, strict=True)]
    found = arranged(flatten(tree, []), unflatten(structure, iter(spread))) or []
    return [None if axis is None else integer("vmap", what, axis) for axis in found]


def _size(mapped: list[Node], axis_size: int | None) -> int:
    sizes = [x.shape[0] for x in mapped] + ([] if axis_size is None else [integer("vmap", "axis_size", axis_size)])
    if not sizes or sizes[0] < 0:
        raise ArgumentError("vmap needs a tensor to map over, or an axis_size that is not negative.")
    if len(set(sizes)) > 1:
        raise ShapeError(f"vmap needs axes of one size, but got {' and '.join(map(str, dict.fromkeys(sizes)))}.")
    return sizes[0]


def _placed(x: Node, like: Node, axis: int | None, size: int) -> Node:
    if axis is not None:
        return move_axis(lead(x, like, size), 0, resolve_axis("vmap", axis, like.shape, extra=1))
    if x.ndim > like.ndim:
        raise ShapeError("vmap: out_axes is None for a result that depends on a mapped argument.")
    return x


def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """A function that applies `fun` to every slice along `in_axes` at once, and stacks the results along `out_axes`.

    Each is an axis, None for no axis, or tuples and dictionaries of them, in the structure of the positional arguments
    or of the result. Keyword arguments are mapped along their first axis.
    """
    require_functions("vmap", fun)

    def build(trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        structure, device = flatten((args, kwargs), leaves := list[Any]()), device_among(trace, args, kwargs)
        axes = _axes("in_axes", in_axes, args) + [0] * len(leaves_of(kwargs))
        chosen = {i: axis for i, axis in enumerate(axes) if axis is not None and leaves[i] is not None}
        if strays := [leaves[i] for i in chosen if not isinstance(leaves[i], Tensor | np.ndarray)]:
            raise DTypeError(f"vmap maps over tensors, not over {type_name(strays[0])}. Give it None in in_axes.")
        with op_at_caller(trace, device):
            given, state = Flat.of(trace, [leaves[i] for i in chosen], device), State(trace, device)
            pairs = zip(given.nodes, chosen.values(), strict=True)
            mapped = [move_axis(x, resolve_axis("vmap", axis, x.shape), 0) for x, axis in pairs]
            size = _size(mapped, axis_size)
            mapped, first = [*mapped, Iota((size,), uint64)()], Node.next_serial()
            with state.body() as left:
                parameters = list(map(one_lane, mapped))
                trace.stages[-1].slice_number = parameters[-1]
                slices = dict(zip(chosen, given.tree(trace, parameters[:-1]), strict=True))
                args, kwargs = unflatten(structure, (slices.get(i, x) for i, x in enumerate(leaves)))
                flat = Flat.of(trace, result := fun(*args, **kwargs), device)
            function, captured = close(first, parameters, [*flat.nodes, *state.after(left)])
            nodes, count = batched(function, [*mapped, *captured], size), len(flat.nodes)
            if any(new.ndim > old.ndim for new, old in zip(nodes[count:], function.results[count:], strict=True)):
                raise TraceError(
                    "Under vmap, the function assigns a tensor from outside it a value that differs from slice to "
                    "slice, as a batch norm in training does. Return the value instead. Random numbers do so too, in "
                    "a branch or a loop that only some slices run: draw them before it."
                )
            axes = [a for a, x in zip(_axes("out_axes", out_axes, result), flat.kept, strict=True) if x is Tensor]
            return flat.tree(trace, list(map(_placed, state.finish(nodes), flat.nodes, axes, [size] * count)))

    @functools.wraps(fun, updated=())
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        return in_trace(lambda trace: build(trace, args, kwargs))

    return vectorized


def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun`, but a gradient computes it again in place of keeping the values from inside it. That saves memory."""
    require_functions("checkpoint", fun)

    @functools.wraps(fun, updated=())
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        if not ((trace := active.trace) and trace.differentiating):
            return fun(*args, **kwargs)
        with op_at_caller(trace, device := device_among(trace, args, kwargs)):
            state, first = State(trace, device), Node.next_serial()
            with state.body() as left:
                structure = flatten(fun(*args, **kwargs), leaves := list[Any]())
                flat = Flat.of(trace, [x for x in leaves if isinstance(x, Tensor)], device)
            function, captured = close(first, [], [*flat.nodes, *state.after(left)])
            results = iter(flat.tree(trace, state.finish(results_of(Call(function), *captured))))
        return unflatten(structure, (next(results) if isinstance(x, Tensor) else x for x in leaves))

    return recomputed
