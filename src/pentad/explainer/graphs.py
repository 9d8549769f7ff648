"""A graph as text, one node a line."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from pentad.compiler.executable import Program
from pentad.graph.node import Node, Op, ancestors
from pentad.graph.sources import Constant, Input
from pentad.profiler.units import place

_SAID_ELSEWHERE = {"shape", "dtype", "name", "combine", "call", "arrays", "numbers", "rule"}


def _options(op: Op) -> list[str]:
    if isinstance(op, Constant):
        return [repr(op.value)]
    fields: tuple[dataclasses.Field[Any], ...] = dataclasses.fields(op) if dataclasses.is_dataclass(op) else ()
    shown = (f.name for f in fields if f.name not in _SAID_ELSEWHERE and getattr(op, f.name) != f.default)
    return [f"{name}={getattr(op, name)}" for name in shown]


def _line(node: Node, names: dict[Node, str]) -> str:
    operands = ", ".join([*(names[x] for x in node.inputs), *_options(node.op)])
    name = names[node] = f"%{len(names)}"
    text = f"{name}: {node.dtype}{list(node.shape)} = {node.op.label()}({operands})"
    if node.location is None or isinstance(node.op, Input):
        return text
    return f"{text:<72}  # {place(*node.location)}"


def graph_text(inputs: Sequence[Node], results: Sequence[Node], assigned: Mapping[Node, Node]) -> str:
    """`assigned` gives the new value of each input that the function writes."""
    names: dict[Node, str] = {}
    lines = [_line(node, names) for node in ancestors([*inputs, *results, *assigned.values()])]
    lines += [f"{names[old]} <- {names[new]}" for old, new in assigned.items()]
    lines += [f"return {', '.join(names[node] for node in results)}"] * bool(results)
    return "".join(f"{line}\n" for line in lines)


def fused_text(program: Program, headings: Sequence[str]) -> str:
    """Each launch's heading, over the nodes that it computes. Inputs and views, which need none, stand outside."""
    names: dict[Node, str] = {}
    steps, lines = {step.position: step for step in program.steps}, []
    positions = [launch.origin.step if launch.origin else -1 for launch in program.schedule.launches]
    for i, (position, heading) in enumerate(zip(positions, headings, strict=True)):
        nodes = steps[position].nodes if position in steps else []
        needed = ancestors(nodes, stop=names.__contains__)
        inner = set(nodes)
        for node in needed:  # A broadcast of a row's result happens inside its kernel.
            inner |= {node} if not inner.isdisjoint(node.inputs) else set()
        lines += [_line(node, names) for node in needed if node not in inner and node not in names]
        lines.append(heading)
        if position not in positions[i + 1 : i + 2]:
            lines += [f"    {_line(node, names)}" for node in needed if node in inner and node not in names]
    return "".join(f"{line}\n" for line in lines) or "No kernel is launched.\n"
