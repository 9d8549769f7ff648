"""A step's nodes as a function that the library's kernels can call on tiles or scalars."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pentad.compiler.fuse import Step
from pentad.graph.complex import Complex
from pentad.graph.elementwise import Cast
from pentad.graph.node import Elementwise, Node
from pentad.graph.reductions import Reduce
from pentad.ir.builder import Value
from pentad.ir.types import DType


@dataclass(frozen=True)
class Recipe:
    """It holds no shapes and no constants, so steps that differ only in those share a compiled kernel.

    Values are numbered: the arguments, and then each line's result. A line is an elementwise op, or the name of
    a reduction for the first argument to do, with the numbers of its operands and the dtype of its result.
    """

    lines: tuple[tuple[Elementwise | str, tuple[int, ...], DType], ...]
    results: tuple[int, ...]

    @staticmethod
    def of(step: Step, inputs: Sequence[Node]) -> Recipe:
        first = int(step.by_rows or step.head is not None)  # The kernel's own argument comes before the inputs.
        numbers = {node: first + i for i, node in enumerate(inputs)}
        lines: list[tuple[Elementwise | str, tuple[int, ...], DType]] = []
        inside = set(step.nodes)
        for node in (node for node in step.nodes if not isinstance(node.op, Complex)):
            if node is step.head:  # Rounding the library's wide sum keeps fused results equal to eager ones.
                lines.append((Cast(node.dtype), (0,), node.dtype))
            else:
                operands = tuple(numbers[step.operand(x, inside)] for x in node.inputs)
                if node is step.reduction:
                    return Recipe(tuple(lines), operands)
                assert isinstance(node.op, Reduce | Elementwise)
                lines.append((node.op.combine if isinstance(node.op, Reduce) else node.op, operands, node.dtype))
            numbers[node] = first + len(inputs) + len(lines) - 1
        stored = [x for node in step.outputs for x in (node.inputs if isinstance(node.op, Complex) else [node])]
        return Recipe(tuple(lines), tuple(numbers[step.operand(x, inside)] for x in stored))

    def __call__(self, *arguments: Any) -> list[Value]:
        values = list(arguments)
        for op, numbers, dtype in self.lines:
            operands = [values[i] for i in numbers]
            values.append((arguments[0](op, *operands) if isinstance(op, str) else op.emit(*operands)).to(dtype))
        return [values[i] for i in self.results]
