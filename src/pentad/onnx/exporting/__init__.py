"""Exports a module or a function as an ONNX model.

Pentad's graphs have concrete shapes. So a model with dynamic axes is traced at many sizes, and each number that differs
among the traces is fitted by a formula of the sizes, which the ONNX model computes from the shapes of its inputs.

interface  the names of inputs, outputs and dynamic axes
tracing    one trace, at given sizes
probing    chooses the sizes; `general` merges their traces and checks the result, and `formulas` fits the numbers
builder    makes ONNX's nodes, by the rules of `pointwise`, `arrays`, `layers` and `control`
writing    the files
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from pentad.errors import ArgumentError
from pentad.graph.function import Function
from pentad.onnx.exporting import control, layers  # noqa: F401 (They register their rules.)
from pentad.onnx.exporting.builder import Builder, Shared, reads
from pentad.onnx.exporting.interface import Interface
from pentad.onnx.exporting.probing import RigidAxis, general_graph
from pentad.onnx.exporting.tracing import Tracer
from pentad.onnx.exporting.writing import write
from pentad.tensor.trace import active

_OPSET, _IR_VERSION = 20, 9  # The first with Gelu.


def export(
    model: Callable[..., Any],
    example_inputs: Any,
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
) -> None:
    """Writes `model` as an ONNX file. It only traces the model, and changes nothing in it.

    `example_inputs` is a tensor or a tuple of arguments, of which a last dictionary holds those passed by keyword.
    `dynamic_axes` says which axes may have other sizes, as in {"x": {0: "batch"}}. Axes of one name are equal.
    """
    if not callable(model):
        raise ArgumentError(f"export takes a module or a function, not {type(model).__name__}.")
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"export writes to a path, not to {type(path).__name__}.")
    if active.trace:
        raise ArgumentError("export cannot be called under jit or grad.")
    tracer = Tracer(model, example_inputs)
    function = tracer([x.shape for x in tracer.inputs])
    interface = Interface(function.parameters, function.results, input_names, output_names, dynamic_axes)
    graph, shared = _built(function, interface, tracer)  # This names unsupported ops before any time goes into probing.
    if interface.example:
        graph, shared = _built(_general(function, interface, tracer), interface, tracer)
    opsets = [helper.make_opsetid("", _OPSET)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="pentad")
    used = {name for node in graph.node for name in reads(node)}
    write(proto, {name: elements for name, elements in shared.initializers.items() if name in used}, Path(path))


def _general(first: Function, interface: Interface, tracer: Tracer) -> Function:
    while True:
        try:
            return general_graph(lambda sizes: tracer(interface.shapes(sizes)), interface.example, first)
        except RigidAxis as rigid:
            if not interface.tie(rigid.label):
                raise


def _built(function: Function, interface: Interface, tracer: Tracer) -> tuple[onnx.GraphProto, Shared]:
    shared = Shared(tracer.weights, list(interface.sources.values()), interface.inputs + interface.outputs)
    builder = Builder(shared)
    results = builder.call(function, interface.inputs)
    shared.require_support()
    inputs = list(map(interface.declared, interface.inputs, function.parameters))
    outputs = map(interface.declared, interface.outputs, function.results)
    return builder.graph("model", inputs, list(zip(results, outputs, strict=True))), shared
