"""Rules for branches and loops. ONNX's bodies read what does not change straight from the graph around them."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from pentad.graph.control import Cond, Scan, While
from pentad.graph.function import Function
from pentad.graph.node import Node
from pentad.graph.parts import Part
from pentad.ir.types import DType, bool_, int64
from pentad.onnx.exporting.builder import Builder, rule, type_code, value_info


@rule(Part)
def _part(b: Builder, node: Node, op: Part) -> Any:
    results = b.values[node.inputs[0]]
    return results[op.position] if isinstance(results, list) else None


def _declared(b: Builder, names: Sequence[str], nodes: Sequence[Node]) -> list[tuple[str, onnx.ValueInfoProto]]:
    return [(name, value_info(b.shared.name("result"), node)) for name, node in zip(names, nodes, strict=True)]


def _scalar(b: Builder, stem: str, dtype: DType) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(b.shared.name(stem), type_code(dtype), [])


@rule(Cond)
def _if(b: Builder, node: Node, op: Cond) -> list[str]:
    operands = list(map(b.value, node.inputs))

    def branch(function: Function) -> onnx.GraphProto:
        inner = Builder(b.shared, b)
        return inner.graph(b.shared.name("branch"), [], _declared(b, inner.call(function, operands), function.results))

    return b.several(op.result_count, "If", operands[0], then_branch=branch(op.then), else_branch=branch(op.otherwise))


@rule(Scan, While)
def _loop(b: Builder, node: Node, op: Scan | While) -> list[str]:
    start, sequences, fixed = ([b.value(x) for x in each] for each in op.split(node.inputs))

    def in_order(name: str) -> str:
        if not (isinstance(op, Scan) and op.reverse):
            return name
        return b.op("Slice", name, *(b.integers([bound]) for bound in (-1, int64.limits[0], 0, -1)))

    sequences = list(map(in_order, sequences))
    inner, step, going = Builder(b.shared, b), _scalar(b, "step", int64), _scalar(b, "going", bool_)
    carry = [value_info(b.shared.name("carry"), x) for x in op.body.parameters[: op.carried]]
    items = [inner.op("Gather", x, step.name) for x in sequences]
    results = inner.call(op.body, [*(x.name for x in carry), *items, *fixed])
    limits = (b.number(op.length, int64), b.constant(True, bool_)) if isinstance(op, Scan) else ("", start[0])
    goes_on = going.name if isinstance(op, Scan) else results[0], _scalar(b, "going", bool_)
    body = inner.graph(b.shared.name("body"), [step, going, *carry], [goes_on, *_declared(b, results, op.body.results)])
    outputs = b.several(len(results), "Loop", *limits, *start, body=body)
    return [*outputs[: op.carried], *map(in_order, outputs[op.carried :])]
