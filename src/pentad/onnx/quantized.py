"""Prepares a quantized model for the int8 kernels.

Weights are laid out for them once, at loading. A product of dequantized tensors becomes one of integers, which is what
the QDQ form of a model asks for. Its epilogue is then made as short as it can be, since int8 leaves little else to do.
"""

from dataclasses import replace

import numpy as np

from pentad.onnx.graph import Graph, HostArray, Node
from pentad.onnx.matching import Finder, Miss, Patterns, require, rewritten

# The positions of an op's weights and of their zero point.
_WEIGHTS = {
    "MatMulInteger": (1, 3),
    "ConvInteger": (1, 3),
    "QLinearMatMul": (3, 5),
    "QLinearConv": (3, 5),
    "com.microsoft.QGemm": (3, 5),
}
_INTEGER_OPS = ("pentad.IntegerConv", "pentad.IntegerProduct")


def _constant(f: Finder, name: str) -> HostArray:
    if (x := f.constant(name)) is None:
        raise Miss
    return x


def _output_axis(node: Node) -> int:
    """Of its weights."""
    return 0 if "Conv" in node.op or node.get("transB") else 1


def _lay_out(node: Node, weights: str, zero: str, rank: int) -> Node:
    require(node.get("group", 1) == 1 and (rank > 2 if "Conv" in node.op else rank == 2))
    axis = _output_axis(node)
    ready = f"{weights} (less {zero or 0}, by axis {axis})"
    return Node("pentad.LayOutWeights", [weights, zero], [ready], {"outputs_first": axis == 0}, name=node.name)


def _of_integers(f: Finder, node: Node) -> list[Node]:
    w, zero = _WEIGHTS[node.op]
    inputs = node.inputs + [""] * (zero + 1 - len(node.inputs))
    require(not inputs[zero] or _constant(f, inputs[zero]).ndim <= 1)
    lay_out = _lay_out(node, inputs[w], inputs[zero], _constant(f, inputs[w]).ndim)
    inputs[w], inputs[zero] = lay_out.outputs[0], ""
    return [lay_out, replace(node, inputs=inputs)]


def _of_dequantized(f: Finder, node: Node) -> list[Node]:
    """For one scale on the left, and on the right weights with one scale, or with one for each output."""
    x, w = (f.made(name, "DequantizeLinear") for name in node.inputs[:2])
    (x_steps, x_scale, x_zero), (w_steps, w_scale, w_zero) = ([*each.inputs, ""][:3] for each in (x, w))
    # After training for int8, a model may store its weights as floats, and round them itself.
    stored = _constant(f, f.makers[w_steps].inputs[0] if f.is_from(w_steps, "QuantizeLinear") else w_steps)
    left, right = _constant(f, x_zero), _constant(f, w_zero) if w_zero else stored
    require(all(each.dtype in (np.int8, np.uint8) for each in (left, right)) and left.size == 1)
    of_x, of_w = _constant(f, x_scale), _constant(f, w_scale)
    require(of_x.size == 1 and of_x.dtype == of_w.dtype == np.float32)
    require(not (node.get("transA") or w.get("block_size") or x.get("output_dtype") or w.get("output_dtype")))
    lay_out = _lay_out(node, w_steps, w_zero, stored.ndim)
    require(of_w.size == 1 or w.get("axis", 1) % stored.ndim == _output_axis(node))
    scales = Node("Mul", [x_scale, w_scale], [f"{node.outputs[0]} (scales)"], name=node.name)
    op = "pentad.IntegerConv" if node.op == "Conv" else "pentad.IntegerProduct"
    inputs = [x_steps, *lay_out.outputs, x_zero, *scales.outputs, *node.inputs[2:]]
    return [lay_out, scales, replace(node, op=op, inputs=inputs)]


def _in_steps(f: Finder, node: Node) -> list[Node]:
    """A product that is only quantized gives its result in steps. Its scales and bias are divided, once, at loading."""
    product, (y, scale, zero) = f.made(node.inputs[0], *_INTEGER_OPS), node.inputs
    step, offset = _constant(f, scale), _constant(f, zero)
    require(f.readers[y] == 1 and step.ndim == offset.ndim == 0 and offset.dtype in (np.int8, np.uint8))
    require(step.dtype == np.float32 and 2**-40 < step < 2**40 and not node.get("precision"))
    terms = [Node("Div", [x, scale], [f"{x} (over {scale})"], name=product.name) for x in product.inputs[3:] if x]
    inputs, steps = [*product.inputs[:3], *(term.outputs[0] for term in terms)], f"{y} (in steps)"
    rounding = Node("pentad.Saturate", [steps, zero], node.outputs, name=node.name)
    return [*terms, replace(product, inputs=inputs, outputs=[steps]), rounding]


def _without_bytes(f: Finder, node: Node) -> list[Node]:
    """Steps that are dequantized at once, as before a residual sum, stay floats."""
    rounding, whole = f.made(node.inputs[0], "pentad.Saturate"), f"{node.inputs[0]} (as floats)"
    require(f.readers[node.inputs[0]] == 1)
    as_floats = replace(rounding, outputs=[whole], attributes={"as_floats": True})
    return [as_floats, replace(node, inputs=[whole, *node.inputs[1:]])]


_BY_LAST_OP: Patterns = {op: [_of_integers] for op in _WEIGHTS} | {
    op: [_of_dequantized] for op in ("Conv", "MatMul", "Gemm")
}


def on_integers(graph: Graph) -> Graph:
    graph = rewritten(graph, _BY_LAST_OP)
    if any(node.op in _INTEGER_OPS for node in graph.nodes):
        graph = rewritten(rewritten(graph, {"QuantizeLinear": [_in_steps]}), {"DequantizeLinear": [_without_bytes]})
    return graph
