"""A model that can be edited. Only its main graph changes: the bodies of If and Loop stay as they are."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from pentad.errors import ModelError
from pentad.onnx.elements import to_array
from pentad.onnx.exporting.writing import LARGEST_FILE
from pentad.onnx.graph import HostArray
from pentad.onnx.reading import in_order, open_model, read
from pentad.onnx.session import Session
from pentad.runtime.device import Device

_OPSET = 13  # The first with a scale for each channel.


def attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def _reads(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *_in_bodies(node)]


def _in_bodies(node: onnx.NodeProto) -> Iterator[str]:
    for body in (each.g for each in node.attribute):
        yield from (each.name for each in body.output)
        yield from (name for inner in body.node for name in _reads(inner))


class Editable:
    def __init__(self, path: Path) -> None:
        model, _ = open_model(path)
        read(model, path)  # Whatever could not run is named before any work is done.
        self.weights: dict[str, HostArray] = {tensor.name: to_array(tensor, path) for tensor in model.graph.initializer}
        if sum(x.nbytes for x in self.weights.values()) > LARGEST_FILE:
            raise ModelError("A model with over 2 GB of weights cannot be compressed.")
        self._frame = self._upgraded(model)
        graph, self.nodes = self._frame.graph, list[onnx.NodeProto]()
        self.weights |= {tensor.name: to_array(tensor, path) for tensor in graph.initializer}
        for node in in_order(list(map(copy.deepcopy, graph.node)), _reads, lambda node: node.output):
            if node.op_type == "Constant" and (tensor := attribute(node, "value", None)) is not None:
                self.weights[node.output[0]] = to_array(tensor, path)
            elif node.op_type == "Identity" and node.input[0] in self.weights:
                self.weights[node.output[0]] = self.weights[node.input[0]]
            else:
                self.nodes.append(node)
        inputs = [copy.deepcopy(each) for each in graph.input if each.name not in self.weights]
        for field in ("node", "initializer", "value_info", "input"):  # Pruning would make stated shapes untrue.
            graph.ClearField(field)
        graph.input.extend(inputs)
        self.outputs = [each.name for each in graph.output]
        self._fold_batch_norms()

    def _upgraded(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Without its large weights, which are declared as inputs in their place."""
        small, declared = list[onnx.TensorProto](), {each.name for each in model.graph.input}
        for name, x in self.weights.items():
            if x.size <= 64:
                small.append(numpy_helper.from_array(x, name))
            elif name not in declared:
                model.graph.input.append(
                    helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                )
        model.graph.ClearField("initializer")
        model.graph.initializer.extend(small)
        model.ir_version = max(model.ir_version, 7)
        if any(each.domain in ("", "ai.onnx") and each.version < _OPSET for each in model.opset_import):
            try:
                return version_converter.convert_version(model, _OPSET)
            except (RuntimeError, version_converter.ConvertError) as error:
                raise ModelError(f"The model cannot be raised to opset {_OPSET}: {error}") from None
        return model

    def copy(self) -> Editable:
        new = copy.copy(self)
        new.nodes, new.weights = copy.deepcopy(self.nodes), dict(self.weights)
        return new

    def only_reader(self, name: str) -> onnx.NodeProto | None:
        readers = [node for node in self.nodes if name in _reads(node)]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def is_inner(self, names: Collection[str]) -> bool:
        """Whether neither the model's caller nor a body sees any of those values."""
        return not any(name in names for name in [*self.outputs, *(x for node in self.nodes for x in _in_bodies(node))])

    def drop_unused(self) -> None:
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(filter(None, _reads(node)))
                nodes.append(node)
        self.nodes = nodes[::-1]

    def set_input(self, node: onnx.NodeProto, position: int, array: HostArray) -> None:
        """Gives the node a weight of its own, since the old one may be shared."""
        node.input.extend([""] * (position + 1 - len(node.input)))
        node.input[position] = name = f"{node.output[0]}/input{position}"
        self.weights[name] = array

    def layers(self) -> list[onnx.NodeProto]:
        """The convolutions and the products whose second input is a float32 weight."""

        def is_layer(node: onnx.NodeProto) -> bool:
            if node.op_type not in ("Conv", "Gemm", "MatMul") or (weight := self.weights.get(node.input[1])) is None:
                return False
            fits = node.op_type == "Conv" or (weight.ndim == 2 and not attribute(node, "transA", 0))
            return fits and weight.dtype == np.float32 and weight.size > 0 and node.input[0] not in self.weights

        return list(filter(is_layer, self.nodes))

    def _fold_batch_norms(self) -> None:
        for conv in (node for node in self.layers() if node.op_type == "Conv"):
            norm = self.only_reader(conv.output[0])
            if norm is None or norm.op_type != "BatchNormalization" or len(norm.output) > 1:
                continue
            if not all(name in self.weights for name in filter(None, [*norm.input[1:], *conv.input[2:]])):
                continue
            scale, shift, mean, variance = (self.weights[name].astype(np.float64) for name in norm.input[1:])
            factor, weight = scale / np.sqrt(variance + attribute(norm, "epsilon", 1e-5)), self.weights[conv.input[1]]
            bias = self.weights.get([*conv.input, ""][2], 0)
            conv.output[0] = norm.output[0]
            self.set_input(conv, 1, (weight.T * factor).T.astype(np.float32))
            self.set_input(conv, 2, ((bias - mean) * factor + shift).astype(np.float32))
            self.nodes.remove(norm)

    def proto(self, watched: Sequence[str] = ()) -> onnx.ModelProto:
        """With `watched`, those values are its outputs."""
        model, used = copy.deepcopy(self._frame), {*self.outputs, *(name for x in self.nodes for name in _reads(x))}
        model.graph.node.extend(self.nodes)
        model.graph.initializer.extend(
            numpy_helper.from_array(x, name) for name, x in self.weights.items() if name in used
        )
        if watched:
            model.graph.ClearField("output")
            model.graph.output.extend(map(helper.make_empty_tensor_value_info, watched))
        return model

    def session(self, device: Device, watched: Sequence[str] = ()) -> Session:
        return Session(self.proto(watched), device)


def output_axis(layer: onnx.NodeProto) -> int:
    """Of its weight. The inputs lie along the other of the first two."""
    return 0 if layer.op_type == "Conv" or attribute(layer, "transB", 0) else 1
