"""Refuses the programs that would run on several ranks, but train another model than one process does."""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pentad import lang as pl
from pentad.errors import ParallelError
from pentad.graph.function import Nested, flows
from pentad.graph.node import Effect, Node, Op, ancestors
from pentad.lang.scalars import check
from pentad.nn import tally
from pentad.nn.module import Module, Parameter, differentiated
from pentad.nn.shards import placement
from pentad.parallel.group import Group
from pentad.parallel.mixing import first_mixer
from pentad.tensor import functions
from pentad.tensor.handle import Tensor, is_traced
from pentad.tensor.trace import active, tracing

_ROUNDING = 1e-5  # Sums of class weights differ by their order.
_SAMPLES = 16  # Elements of each tensor, by which replicas are compared.
_JOIN_THEM = "Put gather_output=True on the layer before it, and input_is_parallel=False on the one after."
_compared = weakref.WeakValueDictionary[tuple[int, int], Parameter]()  # By the ids of a channel and of the parameter.


# Means of means


@pl.kernel
def _refuse_if(is_wrong: Any, message: pl.const) -> None:
    check(~is_wrong[0], message, "ParallelError")


def require_equal_counts(counts: Tensor | Sequence[Any], parts: str) -> None:
    """`counts` has one of `nn.tally` for each of the parts of a batch. Tensors are compared on their device."""
    message = (
        f"The {parts} count different numbers of labels, as with ignore_index or class weights, so the mean of their "
        'losses is not that of the batch. Use reduction="sum", and divide by the mean count of a part.'
    )
    if isinstance(counts[0], Tensor):
        vector = counts if isinstance(counts, Tensor) else functions.stack(counts)
        most = functions.max(vector, keepdims=True)
        _refuse_if[(1,)](most - functions.min(vector) > _ROUNDING * most, message)
    elif max(counts) - min(counts) > _ROUNDING * max(counts):
        raise ParallelError(message)


def require_ranks_count_alike(group: Group) -> None:
    own = tally.take_counts()
    if active.trace and active.trace.compiling:
        if own:  # All ranks trace the same function, so all have counts or none has.
            total = functions.sum(functions.stack([x.to_device(group._device) for x in own]))
            require_equal_counts(group._collective("a count of labels", "gather", total), "ranks")
    # Here the latest gradient may be one that a single rank took for itself.
    elif None not in (counts := group._values("a count of labels", sum(own) if own else None)):
        require_equal_counts(counts, "ranks")


# Replicas


def unlike(group: Group, tensors: Mapping[str, Tensor], tolerance: float) -> str | None:
    """The name of a tensor that differs among the ranks. Hosts with different processors may round differently."""
    with tracing(None):
        own = [x.numpy().ravel()[:: max(1, x.size // _SAMPLES)].astype(float).tolist() for x in tensors.values()]
    first, *others = group._values(f"a comparison of {len(own)} tensors", own)
    for theirs in others:
        for name, a, b in zip(tensors, first, theirs, strict=True):
            scale = np.abs(np.nan_to_num(a)).max(initial=0)
            if len(a) != len(b) or not np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True):
                return name
    return None


def _require_replicas(group: Group, axis: str, parameters: Iterable[Parameter]) -> None:
    """Each parameter is compared once, at its first step. That is while `jit` traces, so later steps pay nothing."""
    lasting = (x for x in parameters if not is_traced(x))  # A traced function may make a model.
    new = {key: x for x in lasting if (key := (id(group._channel), id(x))) not in _compared}
    if not new or (active.trace and active.trace.log is not None):  # One rank alone may call `explain`.
        return
    names = _names()
    if name := unlike(group, {names.get(x, f"parameter {i}"): x for i, x in enumerate(new.values())}, 1e-4):
        raise ParallelError(
            f"`{name}` differs among the ranks along the {axis} axis, which must start with the same weights. "
            "Give all ranks the same seed until the model is made, or load the same weights on each."
        )
    _compared.update(new)


def _names() -> dict[Parameter, str]:
    return {x: name for model in differentiated.values() for name, x in model.named_parameters()}


def require_same_weights(group: Group, gradients: Any) -> None:
    """Of the latest module that can have given these gradients."""
    if not isinstance(gradients, Mapping):
        return
    for model in reversed(list[Module](differentiated.values())):
        own = dict(model.named_parameters())
        if all(name in own and own[name].shape == getattr(x, "shape", None) for name, x in gradients.items()):
            return _require_replicas(group, "data", (own[name] for name in gradients))


# Split layers


def _has_collective(op: Op) -> bool:
    bodies = op.functions.values() if isinstance(op, Nested) else ()
    return isinstance(op, Effect) or any(_has_collective(node.op) for body in bodies for node in body.nodes)


def require_split_parameters(x: Tensor, group: Group) -> None:
    """`x` is this rank's own, and is about to be joined with the others'.

    Since the collective that made it so, each rank has seen other features. A whole parameter there would get another
    gradient on each, and its copies would drift apart.
    """
    if group.size == 1 or not ((trace := active.trace) and trace.differentiating):
        return
    trained = (entry for entry in trace.captured.values() if isinstance(entry.handle, Parameter))
    whole: dict[Node, Any] = {entry.first: entry.handle for entry in trained if not placement(entry.handle).shard}
    seen, pending = set(), [trace.read(x)]
    while pending:
        if (node := pending.pop()) in whole and whole[node].requires_grad:
            raise ParallelError(
                f"`{_names().get(whole[node], 'A parameter')}` is not split, but it is used between split layers, "
                f"where each rank has other features. {_JOIN_THEM}"
            )
        if node not in seen and not _has_collective(node.op):
            seen.add(node)
            pending += (node.inputs[i] for i in flows(node))
    _require_replicas(group, "tensor", whole.values())


def require_unmixed_features(x: Tensor, group: Group) -> None:
    """`x` is this rank's term of a sum. An eager op leaves no graph, so this sees only what `jit` or `grad` traces."""
    if group.size == 1 or not (trace := active.trace):
        return
    nodes = ancestors([trace.read(x)], stop=lambda node: _has_collective(node.op))
    # A weight's latest node is the one that layers read: under `grad` its mark, and after a step its new value.
    shards = ((entry.latest, placement(entry.handle).shard) for entry in trace.captured.values())
    if mixer := first_mixer(nodes, {node: shard.axis for node, shard in shards if shard}):
        line = f"\n  {mixer.location}" if mixer.location else ""
        raise ParallelError(
            f"A {mixer.op.label()} between split layers would see only this rank's features. {_JOIN_THEM}{line}"
        )
