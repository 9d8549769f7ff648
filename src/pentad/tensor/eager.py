"""Runs ops at once. There is no second path: an eager op is a small graph, compiled and cached."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pentad.compiler import Graph, Runnable, compile_graph
from pentad.compiler.copies import moved, row_major_copy
from pentad.graph.markers import Move
from pentad.graph.node import Effect, Node, ViewOp, ancestors
from pentad.graph.parts import Part
from pentad.graph.sources import Constant, Input, LateNumber, NumberInput
from pentad.graph.views import require_few_axes
from pentad.runtime import origin
from pentad.runtime.array import Array
from pentad.runtime.device import Device
from pentad.runtime.view import Form

_MOST_CACHED = 8192
_cache: dict[tuple[Any, ...], Runnable] = {}


def _remember(key: tuple[Any, ...], executable: Runnable) -> Runnable:
    if len(_cache) >= _MOST_CACHED:
        for old in list(_cache)[: _MOST_CACHED // 2]:
            _cache.pop(old, None)
    _cache[key] = executable
    return executable


def compiled(
    function: Callable[..., Node],
    device: Device,
    operands: tuple[Any, ...],
    options: tuple[Any, ...],
    assigns: bool = False,
) -> Runnable:
    """`function(*operands, *options)`, where an operand is an array's `Form`, a number's type, or None.

    So a function checks and promotes once for each kind of operands. With `assigns`, its result replaces the first.
    """
    key = (function, device.key, operands, options, assigns)
    if (executable := _cache.get(key)) is not None:
        return executable
    nodes: list[Any] = []
    with origin.at(None, device):
        for operand in operands:
            if isinstance(operand, Form):
                nodes.append(Input(operand.shape, operand.dtype)())
            else:
                nodes.append(operand and LateNumber(operand, sum(isinstance(x, LateNumber) for x in nodes)))
        result = function(*nodes, *options)
    require_few_axes(result.shape)
    inputs, forms = [x for x in nodes if isinstance(x, Node)], [x for x in operands if isinstance(x, Form)]
    return _remember(key, compile_graph(Graph(device, inputs, forms, [result], [(0, 0)] * assigns)))


def owned(array: Array) -> Array:
    """`array`, or a copy if its memory is borrowed: what a tensor is assigned must not change unseen."""
    return array if array.buffer.pool is not None else row_major_copy(array)


def evaluate(outputs: Sequence[Node], homes: Sequence[Device], keep: bool) -> list[Array]:
    """Computes nodes of a trace without `jit`, one op at a time, and brings each to its device among `homes`.

    Unless `keep`, it frees the values that it has computed as it goes.
    """
    nodes = [node for node in ancestors(outputs, stop=lambda node: node.value is not None) if node.value is None]
    wanted = set(outputs)
    # Views and constants cost nothing, so they are folded into the ops that use them.
    steps = [node for node in nodes if node in wanted or not _is_folded(node)]
    own = set(steps)
    together: dict[Node, list[Node]] = {}  # The parts of one op are computed at once.
    for node in steps:
        is_joint = isinstance(node.op, Part) and not isinstance(node.inputs[0].op, Effect)
        together.setdefault(node.inputs[0] if is_joint else node, []).append(node)
    pieces = [
        (ancestors(results, stop=lambda x: x not in results and (x.value is not None or x in own)), results)
        for results in together.values()
    ]
    readers = Counter(x for piece, results in pieces for x in piece if x not in results)
    for piece, results in pieces:
        for node, value in zip(results, _values(results[0].device or homes[0], piece, results), strict=True):
            node.value = value
        for x in (x for x in piece if x not in results):
            readers[x] -= 1
            if x in own and not (keep or readers[x] or x in wanted):
                x.value = None
    return [moved(node.value, home) for node, home in zip(outputs, homes, strict=True)]


def _is_folded(node: Node) -> bool:
    return (node.op.has_parts or isinstance(node.op, ViewOp)) and not isinstance(node.op, Move | Effect)


def _values(device: Device, piece: Sequence[Node], results: Sequence[Node]) -> list[Any]:
    """An effect must not run again for a part that is asked for later, so its value is a list of both."""
    node = results[0]
    if isinstance(node.op, Part) and isinstance(node.inputs[0].op, Effect):
        return [node.inputs[0].value[node.op.position]]
    if isinstance(node.op, Effect):
        parts = [Part(0)(node), Part(1)(node)]
        return [_run_piece(device, [*piece, *parts], parts)]
    return _run_piece(device, piece, results)


def _run_piece(device: Device, piece: Sequence[Node], results: Sequence[Node]) -> list[Array]:
    """The values of `results`. Constants are passed at run time, so that a new one finds the same executable."""
    places = {node: i for i, node in enumerate(piece)}
    known = [node for node in piece if node.value is not None]
    arrays = {node: moved(node.value, device) for node in known}
    constants = [node for node in piece if node.value is None and isinstance(node.op, Constant)]

    def describe(node: Node) -> Any:
        if node.value is not None:
            return arrays[node].form
        if isinstance(node.op, Constant):
            return NumberInput(constants.index(node), node.dtype), ()
        return node.op, tuple(places[x] for x in node.inputs)

    described = list(map(describe, piece))
    key = (device.key, *described, *map(places.get, results))
    if (executable := _cache.get(key)) is None:
        nodes: list[Node] = []
        with origin.at(None, device):
            for item in described:
                op, inputs = (Input(item.shape, item.dtype), ()) if isinstance(item, Form) else item
                nodes.append(op(*(nodes[i] for i in inputs)))
        given, outputs = ([nodes[places[node]] for node in some] for some in (known, results))
        executable = _remember(key, compile_graph(Graph(device, given, [x.form for x in arrays.values()], outputs)))
    numbers = [node.op.value for node in constants if isinstance(node.op, Constant)]
    with origin.at(piece[-1].location):
        return executable.run(list(arrays.values()), numbers)
