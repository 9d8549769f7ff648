"""A graph as text, one node a line."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from pentad.compiler import Graph
from pentad.compiler.dataflow import Dataflow, Inlet, Kind, Outlet, Vertex
from pentad.compiler.executable import Program
from pentad.graph.function import Function, Nested
from pentad.graph.node import Node, Op, ancestors
from pentad.graph.sources import Constant, Input
from pentad.profiler.units import place
from pentad.runtime.device import Device

_SAID_ELSEWHERE = {"shape", "dtype", "name", "combine", "call", "arrays", "numbers", "rule"}


def options(op: Op) -> list[str]:
    if isinstance(op, Constant):
        return [repr(op.value)]
    fields: tuple[dataclasses.Field[Any], ...] = dataclasses.fields(op) if dataclasses.is_dataclass(op) else ()
    shown = (f.name for f in fields if f.name not in _SAID_ELSEWHERE and getattr(op, f.name) != f.default)
    return [f"{name}={getattr(op, name)}" for name in shown if not isinstance(getattr(op, name), Function)]


def _line(node: Node, names: dict[Node, str], home: Device | None = None) -> str:
    """With `home`, it names the node's device."""
    operands = ", ".join([*(names[x] for x in node.inputs), *options(node.op)])
    name = names.setdefault(node, f"%{len(names)}")
    text = name + f": {node.dtype}{list(node.shape)}" * (not node.op.has_parts) + f" = {node.op.label()}({operands})"
    text += f" on {node.device or home}" if home else ""
    if node.location is None or isinstance(node.op, Input):
        return text
    return f"{text:<72}  # {place(*node.location)}"


def _lines(nodes: Sequence[Node], names: dict[Node, str], home: Device | None) -> list[str]:
    lines = []
    for node in nodes:
        lines.append(_line(node, names, home))
        for name, function in node.op.functions.items() if isinstance(node.op, Nested) else ():
            parameters = ", ".join(names.setdefault(x, f"%{len(names)}") for x in function.parameters)
            body = _lines(function.nodes[len(function.parameters) :], names, home)
            body.append(f"give {', '.join(names[x] for x in function.results)}")
            lines += [f"    {name}({parameters}):", *(f"        {line}" for line in body)]
    return lines


def graph_text(graph: Graph, outputs: Sequence[Node], unused: Sequence[Node] = (), devices: bool = False) -> str:
    """`outputs` stand for the graph's own, after some pass."""
    names: dict[Node, str] = {}
    lines = _lines(ancestors([*graph.inputs, *outputs, *unused]), names, graph.home if devices else None)
    lines += [f"{names[graph.inputs[old]]} <- {names[outputs[new]]}" for new, old in graph.assigns]
    if results := outputs[len(graph.assigns) :]:
        lines.append(f"return {', '.join(names[node] for node in results)}")
    return "".join(f"{line}\n" for line in lines)


def dataflow_text(dataflow: Dataflow | Program, home: Device) -> str:
    """Each device's vertices. #3.1 is the second value of vertex 3, and a switch's also say on which side."""
    if isinstance(dataflow, Program):
        return f"on {home}: one plan, which needs no executor\n"
    numbers = {vertex: i for i, vertex in enumerate(dataflow.vertices)}
    plans = {vertex: i for i, vertex in enumerate((v for v in dataflow.vertices if v.program), 1)}

    def source(outlet: Outlet) -> str:
        return f"#{numbers[outlet.vertex]}" + (".false", ".true")[outlet.side] * (outlet.vertex.kind is Kind.Switch)

    def taken(inlet: Inlet) -> str:
        values, waits = [f"{source(port.outlet)}.{port.position}" for port in inlet.ports], {*inlet.after}
        waits -= {port.outlet for port in inlet.ports}
        return ", ".join([*values, *(f"after {source(outlet)}" for outlet in inlet.after if outlet in waits)])

    def line(vertex: Vertex) -> str:
        text = f"    #{numbers[vertex]} = {vertex.kind.name}({' | '.join(map(taken, vertex.inlets))})"
        if vertex.program:
            labels = dict.fromkeys(node.op.label() for step in vertex.program.steps for node in step.nodes)
            return f"{text:<72}  # plan {plans[vertex]}: {', '.join(labels) or 'views'}"
        if vertex.effect:
            return f"{text:<72}  # {vertex.effect.label()}"
        return text if vertex.trips is None else f"{text:<72}  # iteration < {vertex.trips}"

    devices = dict.fromkeys(vertex.device for vertex in numbers)
    return "".join(f"on {d}:\n" + "".join(f"{line(v)}\n" for v in numbers if v.device is d) for d in devices)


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
