"""Finds the ops that an exporter has spelled out, and puts those of `ops.fused` in their place."""

import math
from collections.abc import Iterator
from dataclasses import replace

from pentad.onnx.graph import Graph, Node
from pentad.onnx.matching import Finder, Miss, Patterns, require, rewritten


def _near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-6)


def _norm(f: Finder, node: Node) -> list[Node]:
    """(x - mean(x)) / sqrt(mean((x - mean(x))²) + eps)"""
    centred, deviation = node.inputs
    x, centre = f.made(centred, "Sub").inputs
    variance, eps = f.plus_number(f.made(deviation, "Sqrt").inputs[0])
    squares, axes = f.reduced(variance, "ReduceMean")
    require(f.reduced(centre, "ReduceMean") == (x, axes) and f.product(squares) == (1, [centred] * 2))
    return [replace(node, op="pentad.Standardize", inputs=[x], attributes={"axes": axes, "eps": eps})]


def _gelu(f: Finder, node: Node) -> list[Node]:
    """x (1 + erf(x / √2)) / 2, or the same with its approximation by tanh."""
    half, factors = f.product(node.outputs[0])
    require(half == 0.5 and len(factors) == 2)
    x, gate = factors if _gates(f, factors[1]) else factors[::-1]
    inner, one = f.plus_number(gate)
    curve = f.made(inner, "Erf", "Tanh")
    scale, operands = f.product(curve.inputs[0])
    if curve.op == "Erf":
        require(one == 1 and operands == [x] and _near(scale, math.sqrt(0.5)))
    else:
        require(one == 1 and len(operands) == 1 and _near(scale, math.sqrt(2 / math.pi)))
        terms = sorted(map(f.product, f.made(operands[0], "Add").inputs))
        require([names for _, names in terms] == [[x] * 3, [x]] and _near(terms[0][0], 0.044715) and terms[1][0] == 1)
    return [replace(node, op="pentad.Gelu", inputs=[x], attributes={"tanh": curve.op == "Tanh"})]


def _gates(f: Finder, name: str) -> bool:
    return f.is_from(name, "Add") and any(f.is_from(x, "Erf", "Tanh") for x in f.makers[name].inputs)


def _log_softmax(f: Finder, node: Node) -> list[Node]:
    """s - log(sum(exp(s))), where s = x - max(x)"""
    shifted, logarithm = node.inputs
    x, largest = f.made(shifted, "Sub").inputs
    powers, axes = f.reduced(f.made(logarithm, "Log").inputs[0], "ReduceSum")
    require(
        len(axes) == 1 and f.made(powers, "Exp").inputs == [shifted] and f.reduced(largest, "ReduceMax") == (x, axes)
    )
    return [replace(node, op="LogSoftmax", inputs=[x], attributes={"axis": axes[0]}, opset=13)]


def _atan2(f: Finder, node: Node) -> list[Node]:
    """a = atan(y / x), and where x < 0, a + π for y > 0 and otherwise a - π.

    That is PyTorch's spelling, which is wrong where y is 0: it has -π for π, and at the origin NaN for 0. Our spectra
    have such zeros where ONNX Runtime's have rounding noise, so a phase gets the meaning that it had before the export.
    Any other y is exact in both, and keeps the file's meaning.
    """
    is_left, turned, angle = node.inputs
    y, x = f.made(f.made(angle, "Atan").inputs[0], "Div").inputs
    spectrum = y
    while f.is_from(spectrum, "Gather", "Slice", "Squeeze", "Transpose", "Reshape"):
        spectrum = f.makers[spectrum].inputs[0]
    require(f.is_from(spectrum, "STFT", "DFT"))
    is_above, raised, lowered = f.made(turned, "Where").inputs
    for name, op, operand, number in (
        (is_left, "Less", x, 0),
        (is_above, "Greater", y, 0),
        (raised, "Add", angle, math.pi),
        (lowered, "Sub", angle, math.pi),
    ):
        first, second = f.made(name, op).inputs
        require(first == operand and (found := f.number(second)) is not None and _near(found, number))
    return [replace(node, op="pentad.Atan2", inputs=[y, x])]


def _finds_blind_rows(f: Finder, test: str, weights: str, mask: str) -> bool:
    """Those of the queries that see no key: by their weights as in PyTorch, or by the mask as in ONNX's definition."""
    if f.is_from(test, "IsNaN"):
        return f.makers[test].inputs == [weights]
    largest, lowest = f.made(test, "Equal").inputs
    return f.reduced(largest, "ReduceMax") == (mask, (-1,)) and f.is_only(lowest, -math.inf)


def _maskings(f: Finder, name: str, depth: int = 2) -> Iterator[tuple[str, str, list[Node]]]:
    """The ways to see a value as scores plus a mask, with the nodes that make that mask. They do to 0 what was done."""
    yield name, "", []
    if not (depth and f.is_from(name, "Add", "Where")):
        return
    node, mask = f.makers[name], f"{name} (as a mask)"
    *condition, a, b = node.inputs
    for before, other in (a, b), (b, a):
        # Only a number that swallows any score gives the same when it is added as when it replaces.
        if condition and not (f.number(f.uncast(other)) or 0) < -1e30:
            continue
        for scores, earlier, nodes in _maskings(f, before, depth - 1):
            if not (earlier or condition):
                yield scores, other, []
                continue
            zero = [] if earlier else [Node("Relu", [other], [earlier := f"{other} (as 0)"], name=node.name)]
            inputs = [earlier if x == before else x for x in node.inputs]
            yield scores, mask, [*nodes, *zero, replace(node, inputs=inputs, outputs=[mask])]


def _scores(f: Finder, name: str) -> tuple[float, list[str]] | None:
    scale, factors = f.product(f.uncast(name))
    is_product = scale > 0 and len(factors) == 1 and f.is_from(factors[0], "MatMul")
    return (scale, f.makers[factors[0]].inputs) if is_product else None


def _softmax(f: Finder, name: str) -> Node:
    """Raised to opset 13, a Softmax of opset 11 is spelled out on a flattened input."""
    if not f.is_from(name, "Reshape"):
        return f.made(name, "Softmax")
    rows, shape = f.makers[name].inputs
    flatten, shape_of = f.made((softmax := f.made(rows, "Softmax")).inputs[0], "Flatten"), f.made(shape, "Shape")
    require(softmax["axis"] in (1, -1) and shape_of.inputs == flatten.inputs)
    require(not shape_of.get("start") and shape_of.get("end") is None)
    return replace(softmax, inputs=flatten.inputs, attributes={"axis": flatten["axis"]}, opset=11)


def _attention(f: Finder, node: Node) -> list[Node]:
    """softmax(q kᵀ × scale + mask) v"""
    weights, v = node.inputs
    blind = ""
    if f.is_from(weights, "Where"):  # A query that sees no key gives zeros.
        blind, zero, weights = f.makers[weights].inputs
        require(f.is_only(zero, 0))
    softmax = _softmax(f, f.uncast(weights))  # A 16-bit model casts around it, and the kernel needs no casts.
    require(f.readers[node.inputs[0]] == 1)  # Otherwise the scores are stored anyway.
    for scores, mask, nodes in _maskings(f, f.uncast(softmax.inputs[0])):
        if (found := _scores(f, scores)) and (not blind or _finds_blind_rows(f, blind, weights, mask)):
            attributes = {"scale": found[0], "softmax": softmax, "zeros": bool(blind)}
            return [*nodes, replace(node, op="pentad.Attention", inputs=[*found[1], v, mask], attributes=attributes)]
    raise Miss


def _batch_norm(f: Finder, node: Node) -> list[Node]:
    """After a convolution, it scales the weights and shifts the bias. The runner does that once, at loading."""
    conv, (y, *others) = f.made(node.inputs[0], "Conv"), node.outputs
    require(f.readers[node.inputs[0]] == 1 and not any(others) and not node.get("training_mode"))
    require(
        node.get("spatial", 1) and all(f.constant(x) is not None for x in [*conv.inputs[1:], *node.inputs[1:]] if x)
    )
    folded = [f"{y} (folded {what})" for what in ("weights", "bias")]
    fold = replace(node, op="pentad.FoldBatchNorm", inputs=[*node.inputs[1:], *conv.inputs[1:]], outputs=folded)
    return [fold, replace(conv, inputs=[conv.inputs[0], *folded], outputs=[y])]


_BY_LAST_OP: Patterns = {
    "Div": [_norm, _gelu],
    "Mul": [_gelu],
    "Sub": [_log_softmax],
    "Where": [_atan2],
    "MatMul": [_attention],
    "BatchNormalization": [_batch_norm],
}


def fused(graph: Graph) -> Graph:
    return rewritten(graph, _BY_LAST_OP)
