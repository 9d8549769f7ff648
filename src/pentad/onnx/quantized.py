"""Puts products of dequantized tensors on the int8 kernels. That is what the QDQ form of a model asks for."""

from dataclasses import replace

import numpy as np

from pentad.onnx.graph import Graph, HostArray, Node


def _constant(graph: Graph, makers: dict[str, Node], name: str) -> HostArray | None:
    while name in makers and makers[name].op == "Identity" and makers[name].inputs:
        name = makers[name].inputs[0]
    return graph.constants.get(name)


def _on_integers(graph: Graph, makers: dict[str, Node], node: Node) -> list[Node]:
    """For a whole-tensor scale on the left, and on the right int8 weights about 0 with a scale for each output."""
    x, w = (makers.get(name, node) for name in [*node.inputs, "", ""][:2])
    if not all(each.op == "DequantizeLinear" and len(each.inputs) > 1 for each in (x, w)):
        return [node]
    if node.get("transA") or node.get("group", 1) != 1 or w.get("block_size"):
        return [node]
    rounding = makers.get(w.inputs[0], w)  # After training for it, a model may store its weights as floats.
    stored = (rounding if rounding.op == "QuantizeLinear" else w).inputs[0]
    names = [*[*x.inputs, ""][1:3], stored, *[*w.inputs, ""][1:3]]
    x_scale, x_zero, weights, scale, zero = (_constant(graph, makers, name) for name in names)
    if x_scale is None or x_zero is None or weights is None or scale is None:
        return [node]
    axis = 0 if node.op == "Conv" or node.get("transB") else 1  # Of the outputs.
    is_symmetric = weights.dtype == np.int8 if zero is None else zero.dtype == np.int8 and not zero.any()
    is_whole = x_scale.size == x_zero.size == 1 and x_zero.dtype in (np.int8, np.uint8) and x_scale.dtype == np.float32
    fits = weights.ndim > 2 if node.op == "Conv" else weights.ndim == 2
    if not (is_symmetric and is_whole and fits and (scale.size == 1 or w.get("axis", 1) % weights.ndim == axis)):
        return [node]
    ready = [f"{node.outputs[0]} ({what})" for what in ("columns", "offsets", "scales")]
    facts = {"zero": int(x_zero.item()) - 128 * (x_zero.dtype == np.uint8), "axis": axis, "shape": weights.shape}
    lay_out = Node("pentad.LayOutWeights", [w.inputs[0], w.inputs[1], x.inputs[1]], ready, facts, node.opset, node.name)
    op = "pentad.IntegerConv" if node.op == "Conv" else "pentad.IntegerProduct"
    return [
        lay_out,
        replace(node, op=op, inputs=[x.inputs[0], *ready, *node.inputs[2:]], attributes=node.attributes | facts),
    ]


def on_integers(graph: Graph) -> Graph:
    makers, nodes = {name: node for node in graph.nodes for name in node.outputs}, []
    for node in graph.nodes:
        nodes += _on_integers(graph, makers, node) if node.op in ("Conv", "MatMul", "Gemm") else [node]
    return replace(graph, nodes=nodes).pruned()
