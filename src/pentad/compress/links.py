"""Finds the pairs of layers between which each channel goes its own way. Only there can a channel be removed."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import onnx
from onnx import helper

from pentad.compress.editing import Editable, attribute, output_axis
from pentad.onnx.graph import HostArray
from pentad.onnx.ops.activations import CURVES
from pentad.runtime.device import Device

# Exporters spell out activations such as GELU and SiLU with these.
_ARITHMETIC = "Add Sub Mul Div Pow Neg Exp Erf Tanh Max Min Clip Where Greater Less Identity Dropout PRelu"
_ELEMENTWISE = {*CURVES, *_ARITHMETIC.split()}
_POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}


class Link(NamedTuple):
    first: onnx.NodeProto
    vectors: list[tuple[onnx.NodeProto, int]]  # The inputs with an element for each channel, such as biases.
    second: onnx.NodeProto


def spell_out_flattening(model: Editable, feed: Mapping[str, HostArray], device: Device) -> None:
    """A Reshape of images into rows names their size, which pruning changes. A Flatten does not."""
    images = {node.output[0] for node in model.nodes if node.op_type in {"Conv", "ReduceMean", *_POOLS, *CURVES}}
    if reshapes := [node for node in model.nodes if node.op_type == "Reshape" and node.input[0] in images]:
        names = list(dict.fromkeys(name for node in reshapes for name in (node.input[0], node.output[0])))
        shapes = {name: x.shape for name, x in zip(names, model.session(device, names).run(None, feed), strict=True)}
        for node in reshapes:
            before = shapes[node.input[0]]
            if len(before) > 3 and shapes[node.output[0]] == (before[0], math.prod(before[1:])):
                node.CopyFrom(helper.make_node("Flatten", node.input[:1], node.output, node.name))
        model.drop_unused()


def _averages_positions(model: Editable, node: onnx.NodeProto, rank: int) -> bool:
    axes = model.weights.get(node.input[1], ()) if node.input[1:] else attribute(node, "axes", ())
    return node.op_type == "ReduceMean" and {axis % rank for axis in axes} == set(range(2, rank))


def _link(model: Editable, first: onnx.NodeProto, layers: set[str]) -> Link | None:
    """`layers` names them by their outputs."""
    weight, of_images = model.weights[first.input[1]], first.op_type == "Conv"
    vectors, seconds = [(first, 2)] * any(first.input[2:]), []
    is_flat = {first.output[0]: not of_images}  # For each value that holds the channels.
    for node in model.nodes:
        if not (forms := {is_flat[name] for name in node.input if name in is_flat}):
            continue
        flat, others = max(forms), [i for i, name in enumerate(node.input) if name and name not in is_flat]
        if len(forms) > 1 or len(node.output) > 1:
            return None
        if node.output[0] in layers and is_flat.keys().isdisjoint(node.input[1:]) and flat != (node.op_type == "Conv"):
            seconds.append(node)
            continue
        if node.op_type in _ELEMENTWISE:
            found = [(node, i) for i in others if getattr(model.weights.get(node.input[i]), "size", 0) != 1]
            if found and of_images:
                return None
            vectors += found
        elif node.op_type == "BatchNormalization" and first.op_type == "Gemm":
            vectors += [(node, i) for i in others]
        elif not flat and _averages_positions(model, node, weight.ndim):
            flat = not attribute(node, "keepdims", 1)
        elif node.op_type == "Flatten" and of_images and attribute(node, "axis", 1) == 1:
            flat = True
        elif flat or node.op_type not in _POOLS:
            return None
        is_flat[node.output[0]] = flat
    shapes = {getattr(model.weights.get(node.input[i]), "shape", None) for node, i in vectors}
    if len(seconds) != 1 or shapes - {(weight.shape[output_axis(first)],)} or not model.is_inner(is_flat):
        return None
    is_ungrouped = attribute(first, "group", 1) == attribute(seconds[0], "group", 1) == 1
    return Link(first, vectors, seconds[0]) if is_ungrouped else None


def find_links(model: Editable) -> list[Link]:
    layers = model.layers()
    names = {node.output[0] for node in layers}
    return list(filter(None, (_link(model, node, names) for node in layers)))
