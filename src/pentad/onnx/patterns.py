"""Finds the ops that an exporter has spelled out, and puts those of `ops.fused` in their place.

A pattern replaces only its last node. The others go if nothing else reads them, so no match can change a value.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from onnx import TensorProto

from pentad.onnx.graph import Graph, HostArray, Node

_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT)


class _Miss(Exception):
    """The nodes are not the pattern."""


def _require(condition: object) -> None:
    if not condition:
        raise _Miss


class _Finder:
    def __init__(self, graph: Graph, outer: dict[str, HostArray]) -> None:
        self.constants = outer | graph.constants
        self.makers = {name: node for node in graph.nodes for name in node.outputs}
        self.readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.reads())])

    def is_from(self, name: str, *ops: str) -> bool:
        return name in self.makers and self.makers[name].op in ops

    def made(self, name: str, *ops: str) -> Node:
        _require(self.is_from(name, *ops))
        return self.makers[name]

    def constant(self, name: str) -> HostArray | None:
        while self.is_from(name, "Identity"):  # How PyTorch writes weights that are equal.
            name = self.makers[name].inputs[0]
        return self.constants.get(name)

    def number(self, name: str) -> float | None:
        x = self.constant(name)
        return None if x is None or x.ndim else float(x.item())

    def is_only(self, name: str, number: float) -> bool:
        x = self.constant(self.makers[name].inputs[0] if self.is_from(name, "CastLike") else name)
        return x is not None and x.size == 1 and x.ndim <= 1 and x.item() == number

    def uncast(self, name: str) -> str:
        """What it was before any casts to floats."""
        while self.is_from(name, "Cast") and self.makers[name].get("to") in _FLOATS:
            name = self.makers[name].inputs[0]
        return name

    def product(self, name: str, depth: int = 4) -> tuple[float, list[str]]:
        """A value as a number times some other values."""
        if (number := self.number(name)) is not None:
            return number, []
        if depth and self.is_from(name, "Mul", "Div", "Pow") and len(inputs := self.makers[name].inputs) == 2:
            op, second = self.makers[name].op, self.number(inputs[1])
            if op == "Pow":
                return (1, [inputs[0]] * int(second)) if second in (2, 3) else (1, [name])
            if op == "Mul" or second:
                (a, first), (b, others) = (self.product(x, depth - 1) for x in inputs)
                return (a * b if op == "Mul" else a / b), first + others
        return 1, [name]

    def plus_number(self, name: str) -> tuple[str, float]:
        for x, y in (inputs := self.made(name, "Add").inputs), inputs[::-1]:
            if (number := self.number(y)) is not None:
                return x, number
        raise _Miss

    def reduced(self, name: str, op: str) -> tuple[str, tuple[int, ...]]:
        node = self.made(name, op)
        axes = self.constant(node.inputs[1]) if node.inputs[1:] else node.get("axes")
        _require(node["keepdims"] and axes is not None and len(axes))
        return node.inputs[0], tuple(map(int, axes))  # type: ignore[arg-type]


def _near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-6)


def _norm(f: _Finder, node: Node) -> list[Node]:
    """(x - mean(x)) / sqrt(mean((x - mean(x))²) + eps)"""
    centred, deviation = node.inputs
    x, centre = f.made(centred, "Sub").inputs
    variance, eps = f.plus_number(f.made(deviation, "Sqrt").inputs[0])
    squares, axes = f.reduced(variance, "ReduceMean")
    _require(f.reduced(centre, "ReduceMean") == (x, axes) and f.product(squares) == (1, [centred] * 2))
    return [replace(node, op="pentad.Standardize", inputs=[x], attributes={"axes": axes, "eps": eps})]


def _gelu(f: _Finder, node: Node) -> list[Node]:
    """x (1 + erf(x / √2)) / 2, or the same with its approximation by tanh."""
    half, factors = f.product(node.outputs[0])
    _require(half == 0.5 and len(factors) == 2)
    x, gate = factors if _gates(f, factors[1]) else factors[::-1]
    inner, one = f.plus_number(gate)
    curve = f.made(inner, "Erf", "Tanh")
    scale, operands = f.product(curve.inputs[0])
    if curve.op == "Erf":
        _require(one == 1 and operands == [x] and _near(scale, math.sqrt(0.5)))
    else:
        _require(one == 1 and len(operands) == 1 and _near(scale, math.sqrt(2 / math.pi)))
        terms = sorted(map(f.product, f.made(operands[0], "Add").inputs))
        _require([names for _, names in terms] == [[x] * 3, [x]] and _near(terms[0][0], 0.044715) and terms[1][0] == 1)
    return [replace(node, op="pentad.Gelu", inputs=[x], attributes={"tanh": curve.op == "Tanh"})]


def _gates(f: _Finder, name: str) -> bool:
    return f.is_from(name, "Add") and any(f.is_from(x, "Erf", "Tanh") for x in f.makers[name].inputs)


def _log_softmax(f: _Finder, node: Node) -> list[Node]:
    """s - log(sum(exp(s))), where s = x - max(x)"""
    shifted, logarithm = node.inputs
    x, largest = f.made(shifted, "Sub").inputs
    powers, axes = f.reduced(f.made(logarithm, "Log").inputs[0], "ReduceSum")
    _require(
        len(axes) == 1 and f.made(powers, "Exp").inputs == [shifted] and f.reduced(largest, "ReduceMax") == (x, axes)
    )
    return [replace(node, op="LogSoftmax", inputs=[x], attributes={"axis": axes[0]}, opset=13)]


def _finds_blind_rows(f: _Finder, test: str, weights: str, mask: str) -> bool:
    """Those of the queries that see no key: by their weights as in PyTorch, or by the mask as in ONNX's definition."""
    if f.is_from(test, "IsNaN"):
        return f.makers[test].inputs == [weights]
    largest, lowest = f.made(test, "Equal").inputs
    return f.reduced(largest, "ReduceMax") == (mask, (-1,)) and f.is_only(lowest, -math.inf)


def _scores(f: _Finder, name: str) -> tuple[float, list[str]] | None:
    scale, factors = f.product(f.uncast(name))
    is_product = scale > 0 and len(factors) == 1 and f.is_from(factors[0], "MatMul")
    return (scale, f.makers[factors[0]].inputs) if is_product else None


def _attention(f: _Finder, node: Node) -> list[Node]:
    """softmax(q kᵀ × scale + mask) v"""
    weights, v = node.inputs
    blind = ""
    if f.is_from(weights, "Where"):  # A query that sees no key gives zeros.
        blind, zero, weights = f.makers[weights].inputs
        _require(f.is_only(zero, 0))
    softmax = f.made(f.uncast(weights), "Softmax")  # A 16-bit model casts around it, and the kernel needs no casts.
    _require(f.readers[node.inputs[0]] == 1)  # Otherwise the scores are stored anyway.
    ways = [(logits := f.uncast(softmax.inputs[0]), "")]
    if f.is_from(logits, "Add"):
        a, b = f.makers[logits].inputs
        ways = [(a, b), (b, a)]
    for scores, mask in ways:
        if (found := _scores(f, scores)) and (not blind or _finds_blind_rows(f, blind, weights, mask)):
            attributes = {"scale": found[0], "softmax": softmax, "zeros": bool(blind)}
            return [replace(node, op="pentad.Attention", inputs=[*found[1], v, mask], attributes=attributes)]
    raise _Miss


def _batch_norm(f: _Finder, node: Node) -> list[Node]:
    """After a convolution, it scales the weights and shifts the bias. The runner does that once, at loading."""
    conv, (y, *others) = f.made(node.inputs[0], "Conv"), node.outputs
    _require(f.readers[node.inputs[0]] == 1 and not any(others) and not node.get("training_mode"))
    _require(
        node.get("spatial", 1) and all(f.constant(x) is not None for x in [*conv.inputs[1:], *node.inputs[1:]] if x)
    )
    folded = [f"{y} (folded {what})" for what in ("weights", "bias")]
    fold = replace(node, op="pentad.FoldBatchNorm", inputs=[*node.inputs[1:], *conv.inputs[1:]], outputs=folded)
    return [fold, replace(conv, inputs=[conv.inputs[0], *folded], outputs=[y])]


_BY_LAST_OP: dict[str, list[Callable[[_Finder, Node], list[Node]]]] = {
    "Div": [_norm, _gelu],
    "Mul": [_gelu],
    "Sub": [_log_softmax],
    "MatMul": [_attention],
    "BatchNormalization": [_batch_norm],
}


def _rewritten(finder: _Finder, node: Node) -> list[Node]:
    for pattern in _BY_LAST_OP.get(node.op, ()):
        try:
            return pattern(finder, node)
        except (_Miss, ValueError, IndexError):  # A node with the wrong number of inputs is named when it runs.
            continue
    bodies: dict[str, Any] = {name: fused(body, finder.constants) for name, body in node.bodies.items()}
    return [replace(node, attributes=node.attributes | bodies) if bodies else node]


def fused(graph: Graph, outer: dict[str, HostArray] | None = None) -> Graph:
    finder = _Finder(graph, outer or {})
    return replace(graph, nodes=[new for node in graph.nodes for new in _rewritten(finder, node)]).pruned()
