"""Reads a model into a `Graph`, and refuses by name whatever cannot run."""

import heapq
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import defs, helper, inliner, shape_inference

from pentad import limits
from pentad.errors import ArgumentError, ModelError
from pentad.ir.types import DType
from pentad.onnx.elements import dtype_of, sparse_to_array, to_array
from pentad.onnx.graph import Graph, Node
from pentad.onnx.ops import OPS

AnyNode = TypeVar("AnyNode")
OLDEST_OPSET = 7
_DEFAULT_DOMAINS = ("", "ai.onnx")
_DEEPEST_FUNCTIONS = 8


def open_model(model: Any) -> tuple[onnx.ModelProto, Path | None]:
    """The model without its external data, and its file."""
    if isinstance(model, onnx.ModelProto):
        return model, None
    if not isinstance(model, str | os.PathLike | bytes):
        raise ArgumentError(f"An ONNX model is a path, bytes or a ModelProto, not {type(model).__name__}.")
    path = None if isinstance(model, bytes) else Path(model)
    try:
        return onnx.load_model_from_string(model if isinstance(model, bytes) else Path(model).read_bytes()), path
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    except DecodeError:
        raise ModelError(f"{path or 'The model'} is not an ONNX file, is cut short, or is nested too deeply.") from None


def _require_text(message: Any) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    for field in message.DESCRIPTOR.fields:
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name not in ("doc_string", "metadata_props"):
            is_one = field.has_presence and message.HasField(field.name)
            for item in [getattr(message, field.name)] * is_one if field.has_presence else getattr(message, field.name):
                if isinstance(item, bytes):
                    raise ModelError(f"The model is damaged: its {field.name} {item!r} is not UTF-8.")
                if field.message_type:
                    _require_text(item)


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _schema(op: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(op, opset) if defs.has(op, opset) else None


def has_definition(op: str, opset: int) -> bool:
    """Whether ONNX defines the op by others."""
    schema: Any = _schema(op, opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def _opset(model: onnx.ModelProto) -> int:
    found = [each.version for each in model.opset_import if each.domain in _DEFAULT_DOMAINS]
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError("The model has no graph, or names no opset. Its file may be cut short.")
    if (opset := max(found, default=OLDEST_OPSET)) > defs.onnx_opset_version():
        raise ModelError(f"The model has opset {opset}, and the newest that is known is {defs.onnx_opset_version()}.")
    return opset


def _require_within_limits(model: onnx.ModelProto) -> None:
    """Before functions are spelled out: forty that each call the last twice would become 10¹² nodes."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    sizes: dict[tuple[str, str, str], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        limits.require(ModelError, depth, limits.BODIES, "The model's graphs and functions are nested {} deep.")
        total = 0
        for node in nodes:
            if (key := (node.domain, node.op_type, node.overload)) in functions and key not in sizes:
                sizes[key] = count(functions[key].node, depth + 1)
            bodies = (body for each in node.attribute for body in (*[each.g] * each.HasField("g"), *each.graphs))
            total += sizes.get(key, 1) + sum(count(body.node, depth + 1) for body in bodies)
            limits.require(ModelError, total, limits.OPS, "The model has at least {} nodes.")
        return total

    count(model.graph.node, 0)


def _without_functions(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The model's own functions are spelled out, and so are the ops that we have only by their definition."""
    try:
        model = inliner.inline_local_functions(model, convert_version=True) if model.functions else model
        for _ in range(_DEEPEST_FUNCTIONS):
            names = {node.op_type for node in _nodes(model.graph) if node.domain in _DEFAULT_DOMAINS} - OPS.keys()
            if not (defined := [("", name) for name in sorted(names) if has_definition(name, opset)]):
                break
            typed = shape_inference.infer_shapes(model)  # Many definitions depend on their operands' types.
            model = inliner.inline_selected_functions(typed, defined, inline_schema_functions=True)
    except (RuntimeError, ValueError, onnx.checker.ValidationError, shape_inference.InferenceError) as error:
        raise ModelError(f"The model's functions cannot be spelled out: {error}") from None
    return model


class _Reader:
    def __init__(self, opset: int, path: Path | None) -> None:
        self._opset, self._path = opset, path

    def graph(self, proto: onnx.GraphProto) -> Graph:
        constants = {tensor.name: to_array(tensor, self._path) for tensor in proto.initializer}
        constants |= {each.values.name: sparse_to_array(each, self._path) for each in proto.sparse_initializer}
        nodes = []
        for node in map(self._node, proto.node):
            if node.op == "Constant" and len(node.attributes) == len(node.outputs) == 1:
                ((kind, value),) = node.attributes.items()
                if "string" in kind:
                    raise ModelError("Tensors of string are not supported.")
                constants[node.outputs[0]] = np.asarray(value, np.float32 if "float" in kind else None)
            else:
                nodes.append(node)
        inputs = [each.name for each in proto.input if each.name not in constants]
        nodes = in_order(nodes, Node.reads, lambda node: node.outputs)
        return Graph(nodes, inputs, [each.name for each in proto.output], constants).pruned()

    def _node(self, proto: onnx.NodeProto) -> Node:
        is_default = proto.domain in _DEFAULT_DOMAINS
        schema = _schema(proto.op_type, self._opset) if is_default else None
        defaults = {name: each.default_value for name, each in schema.attributes.items()} if schema else {}
        given = defaults | {attribute.name: attribute for attribute in proto.attribute}
        attributes = {name: self._attribute(value) for name, value in given.items() if value.type}
        if "body" in attributes:
            attributes["declared"] = [_declared(each.type.tensor_type) for each in given["body"].g.output]
        op = proto.op_type if is_default else f"{proto.domain}.{proto.op_type}"
        return Node(op, list(proto.input), list(proto.output), attributes, self._opset, proto.name)

    def _attribute(self, proto: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(proto)
        if isinstance(value, onnx.GraphProto):
            return self.graph(value)
        if isinstance(value, onnx.TensorProto):
            return to_array(value, self._path)
        if isinstance(value, onnx.SparseTensorProto):
            return sparse_to_array(value, self._path)
        if proto.type == proto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value


def _declared(type_: onnx.TypeProto.Tensor) -> tuple[tuple[int, ...], DType | None]:
    """What a loop that takes no step stacks none of."""
    return tuple(size.dim_value for size in type_.shape.dim), dtype_of(type_.elem_type) if type_.elem_type else None


def in_order(
    nodes: list[AnyNode], reads: Callable[[AnyNode], Iterable[str]], gives: Callable[[AnyNode], Iterable[str]]
) -> list[AnyNode]:
    """Each after those that it needs. ONNX asks for that order, but some tools write another."""
    given, users = [name for node in nodes for name in gives(node) if name], defaultdict(list)
    if len(made := set(given)) < len(given):
        raise ModelError("Two of the model's nodes give a value of the same name.")
    waits = [made.intersection(reads(node)) for node in nodes]
    for i, names in enumerate(waits):
        for name in names:
            users[name].append(i)
    ready, ordered = [i for i, names in enumerate(waits) if not names], []
    while ready:
        ordered.append(node := nodes[heapq.heappop(ready)])
        for name in gives(node):
            for i in users.get(name, ()):
                waits[i].remove(name)
                if not waits[i]:
                    heapq.heappush(ready, i)
    if stuck := [node for node, names in zip(nodes, waits, strict=True) if names]:
        raise ModelError(f"The model's nodes form a cycle, which the {stuck[0]} depends on.")
    return ordered


def _is_supported(op: str, opset: int) -> bool:
    if op not in OPS or "." in op:
        return op in OPS
    # An older model runs if its ops have not changed since.
    schema, oldest = _schema(op, opset), _schema(op, max(opset, OLDEST_OPSET))
    return schema is not None and oldest is not None and schema.since_version == oldest.since_version


def read(model: onnx.ModelProto, path: Path | None) -> Graph:
    _require_within_limits(model)
    _require_text(model)
    opset = _opset(model)
    graph = _Reader(opset, path).graph(_without_functions(model, opset).graph)
    if unknown := sorted({node.op for node in graph.walk() if not _is_supported(node.op, opset)}):
        raise ModelError(f"The model uses ops that are not supported at its opset {opset}: {', '.join(unknown)}.")
    if missing := graph.captured():
        raise ModelError(f"The model uses the value {missing[0]!r}, which nothing gives.")
    return graph
