"""Runs ops at once. There is no second path: an eager op is a small graph, compiled and cached."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pentad.compiler import Executable
from pentad.graph.elementwise import RowMajorCopy
from pentad.graph.node import Node, ViewOp, ancestors
from pentad.graph.parts import Part
from pentad.graph.sources import Constant, Input, LateNumber, NumberInput
from pentad.runtime import origin
from pentad.runtime.array import Array
from pentad.runtime.device import Device
from pentad.runtime.view import Form

_MOST_CACHED = 8192
_cache: dict[tuple[Any, ...], Executable] = {}


def _remember(key: tuple[Any, ...], executable: Executable) -> Executable:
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
) -> Executable:
    """`function(*operands, *options)`, where an operand is an array's `Form`, a number's type, or None.

    So a function checks and promotes once for each kind of operands. With `assigns`, its result replaces the first.
    """
    key = (function, device.name, operands, options, assigns)
    if (executable := _cache.get(key)) is not None:
        return executable
    nodes: list[Any] = []
    for operand in operands:
        if isinstance(operand, Form):
            nodes.append(Input(operand.shape, operand.dtype)())
        else:
            nodes.append(operand and LateNumber(operand, sum(isinstance(x, LateNumber) for x in nodes)))
    inputs, forms = [x for x in nodes if isinstance(x, Node)], [x for x in operands if isinstance(x, Form)]
    return _remember(key, Executable(device, inputs, forms, [function(*nodes, *options)], [(0, 0)] * assigns))


def _copy(x: Node) -> Node:
    return RowMajorCopy()(x)


def row_major_copy(array: Array) -> Array:
    return compiled(_copy, array.device, (array.form,), ()).run([array])[0]


def owned(array: Array) -> Array:
    """`array`, or a copy if its memory is borrowed: what a tensor is assigned must not change unseen."""
    return array if array.buffer.pool is not None else row_major_copy(array)


def exact_copy(array: Array) -> Array:
    """A dense array in new memory, with the same strides."""
    flat = Form.dense((array.form.view().size,), array.form.dtype)._replace(aligned=array.form.aligned)
    copy = row_major_copy(Array(array.device, array.buffer, array.address, flat))
    return Array(copy.device, copy.buffer, copy.address, array.form._replace(aligned=True))


def evaluate(device: Device, outputs: Sequence[Node], keep: bool) -> list[Array]:
    """Computes nodes of a trace without `jit`, one op at a time. Unless `keep`, it frees values as it goes."""
    nodes = [node for node in ancestors(outputs, stop=lambda node: node.value is not None) if node.value is None]
    wanted = set(outputs)
    # Views and constants cost nothing, so they are folded into the ops that use them.
    steps = [node for node in nodes if node in wanted or not (isinstance(node.op, ViewOp) or node.op.has_parts)]
    own = set(steps)
    together: dict[Node, list[Node]] = {}  # The parts of one op are computed at once.
    for node in steps:
        together.setdefault(node.inputs[0] if isinstance(node.op, Part) else node, []).append(node)
    pieces = [
        (ancestors(results, stop=lambda x: x not in results and (x.value is not None or x in own)), results)
        for results in together.values()
    ]
    readers = Counter(x for piece, results in pieces for x in piece if x not in results)
    for piece, results in pieces:
        for node, value in zip(results, _run_piece(device, piece, results), strict=True):
            node.value = value
        for x in (x for x in piece if x not in results):
            readers[x] -= 1
            if not (keep or readers[x] or x in wanted or isinstance(x.op, Input)):
                x.value = None
    return [node.value for node in outputs]


def _run_piece(device: Device, piece: Sequence[Node], results: Sequence[Node]) -> list[Array]:
    """The values of `results`. Constants are passed at run time, so that a new one finds the same executable."""
    places = {node: i for i, node in enumerate(piece)}
    known = [node for node in piece if node.value is not None]
    constants = [node for node in piece if node.value is None and isinstance(node.op, Constant)]

    def describe(node: Node) -> Any:
        if node.value is not None:
            return node.value.form
        if isinstance(node.op, Constant):
            return NumberInput(constants.index(node), node.dtype), ()
        return node.op, tuple(places[x] for x in node.inputs)

    described = list(map(describe, piece))
    key = (device.name, *described, *map(places.get, results))
    if (executable := _cache.get(key)) is None:
        nodes: list[Node] = []
        for item in described:
            nodes.append(
                Input(item.shape, item.dtype)() if isinstance(item, Form) else item[0](*(nodes[i] for i in item[1]))
            )
        inputs, forms = [nodes[places[node]] for node in known], [node.value.form for node in known]
        executable = _remember(key, Executable(device, inputs, forms, [nodes[places[node]] for node in results]))
    numbers = [node.op.value for node in constants if isinstance(node.op, Constant)]
    with origin.at(piece[-1].location):
        return executable.run([node.value for node in known], numbers)
