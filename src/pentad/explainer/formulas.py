"""A graph as formulas. A value gets a name of its own only if it is used twice, or its formula grows long."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from pentad.compiler import Graph
from pentad.compiler.algebra import number
from pentad.explainer.graphs import options
from pentad.graph.elementwise import Cast, RowMajorCopy, WholePower
from pentad.graph.function import Nested
from pentad.graph.markers import After, Move
from pentad.graph.node import Node, ancestors
from pentad.graph.parts import Part
from pentad.graph.reductions import Reduce
from pentad.graph.views import Broadcast, Permute, Reshape

_LONGEST = 72
_COMPARISON, _BITS, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(7)  # How tightly each binds, as in Python.
_INFIX = {
    **{"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="},
    **{"bitwise_and": "&", "bitwise_or": "|", "add": "+", "subtract": "-"},
    **{"multiply": "*", "divide": "/", "matmul": "@", "power": "**"},
}
_BINDING = {"&": _BITS, "|": _BITS, "+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "@": _PRODUCT, "**": _POWER}


class Formula(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def _shown(node: Node) -> Node:
    """Broadcasts and copies go without saying."""
    while isinstance(node.op, Broadcast | After | Move | RowMajorCopy) and number(node) is None:
        node = node.inputs[0]
    return node


def _number(node: Node, value: Any) -> Formula:
    text = (str(value) if node.dtype.is_half else str(node.dtype.numpy.type(value))).removesuffix(".0")
    return Formula(text, _SIGN if text.startswith("-") else _ATOM)


def _formula(node: Node, operands: Sequence[Formula]) -> Formula:
    op, texts = node.op, [x.text for x in operands]
    if symbol := _INFIX.get(op.label()) if len(operands) == 2 else None:
        binding = _BINDING.get(symbol, _COMPARISON)
        left = binding + (binding in (_COMPARISON, _BITS, _POWER))
        return Formula(f"{operands[0].within(left)} {symbol} {operands[1].within(binding + 1)}", binding)
    if op.label() == "negative":
        return Formula(f"-{operands[0].within(_POWER)}", _SIGN)
    if isinstance(op, WholePower):
        return Formula(f"{operands[0].within(_ATOM)} ** {op.exponent}", _POWER)
    if isinstance(op, Permute) and op.order == (*range(node.ndim - 2), node.ndim - 1, node.ndim - 2):
        return Formula(f"{operands[0].within(_ATOM)}.mT")
    if isinstance(op, Part):
        return Formula(f"{texts[0]}[{op.position}]")
    if isinstance(op, Reduce):
        return Formula(f"{op.label()}({texts[0]}, axis={op.axes}, keepdims=True)")
    if isinstance(op, Reshape | Cast):
        name, option = ("astype", node.dtype) if isinstance(op, Cast) else ("reshape", node.shape)
        return Formula(f"{name}({texts[0]}, {option})")
    return Formula(f"{op.label()}({', '.join([*texts, *options(op)])})")


def _lines(results: Sequence[Node], known: dict[Node, Formula], names: Iterator[str]) -> tuple[list[str], list[str]]:
    """The definitions that `results` need, and their formulas."""
    nodes = [node for node in ancestors(results, stop=lambda x: number(x) is not None) if _shown(node) is node]
    uses, lines = Counter(map(_shown, [*results, *(x for node in nodes for x in node.inputs)])), []
    for node in (node for node in nodes if node not in known):
        if (value := number(node)) is not None:
            known[node] = _number(node, value)
            continue
        known[node] = formula = _formula(node, [known[_shown(x)] for x in node.inputs])
        is_short = isinstance(node.op, Part) or formula.text.removesuffix(".mT").isidentifier()
        if node.op.has_parts or len(formula.text) > _LONGEST or (uses[node] > 1 and not is_short):
            known[node] = Formula(next(names))
            lines.append(f"{known[node].text} = {formula.text}")
        for name, function in node.op.functions.items() if isinstance(node.op, Nested) else ():
            own = {x: Formula(next(names)) for x in function.parameters}
            head = f"    {name}({', '.join(x.text for x in own.values())}):"
            body, given = _lines(function.results, own, names)
            lines += [head, *(f"        {line}" for line in [*body, f"give {', '.join(given)}"])]
    return lines, [known[_shown(node)].text for node in results]


def formulas_text(graph: Graph, outputs: Sequence[Node], arguments: Sequence[str]) -> str:
    """The first inputs have the names of `arguments`, and the others were captured."""
    names = [*arguments, *(f"captured{i}" for i in range(len(graph.inputs) - len(arguments)))]
    known = {x: Formula(name) for x, name in zip(graph.inputs, names, strict=True)}
    lines, formulas = _lines(outputs, known, (name for i in count(1) if (name := f"t{i}") not in names))
    lines += [f"{names[old]} <- {formulas[new]}" for new, old in graph.assigns]
    results = formulas[len(graph.assigns) :]
    lines += [f"result{f'[{i}]' * (len(results) > 1)} = {formula}" for i, formula in enumerate(results)]
    return "".join(f"{line}\n" for line in lines)
