"""Traces a call as `jit` would, compiles it for a target, and keeps each layer's text in place of running it."""

import contextlib
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from pentad import targets
from pentad.compiler import Graph, Passes
from pentad.compiler.executable import Program
from pentad.errors import ArgumentError, DeviceError
from pentad.explainer.formulas import formulas_text
from pentad.explainer.graphs import dataflow_text, fused_text, graph_text
from pentad.graph.node import Node
from pentad.ir.program import Kernel
from pentad.profiler.units import place, scaled
from pentad.profiler.work import Work, describe
from pentad.runtime.device import Device
from pentad.runtime.target import Target
from pentad.targets import BACK_ENDS, get_device
from pentad.tensor.handle import Tensor
from pentad.tensor.jit import uploaded
from pentad.tensor.trace import Trace, active, tracing
from pentad.tensor.tree import flatten, leaves_of, unflatten

_GRAPH_LAYERS = ("graph", "pruned", "placed", "optimized", "formulas", "partitioned", "fused")


@dataclass(frozen=True)
class ExplainedKernel:
    name: str
    ops: tuple[str, ...]
    source: str | None
    grid: tuple[int, int, int]
    flops: int | None
    bytes: int | None
    layers: dict[str, str]
    resources: dict[str, float | str]


@dataclass(frozen=True, repr=False)
class Explanation:
    """`layers` has each layer's text for the whole computation, and `kernels` an entry for each launch."""

    target: str
    layers: dict[str, str]
    kernels: list[ExplainedKernel]

    def __repr__(self) -> str:
        titles = {name: f"==== {name} ({self.target}) " for name in self.layers}
        return "\n\n".join(f"{titles[name]:=<72}\n{text.rstrip()}" for name, text in self.layers.items())


def _traced(target: Target, call: Callable[[], Any], arguments: Sequence[Any]) -> tuple[Graph, list[Node]]:
    """The graph, and every op's node. What the call assigns counts as state, as under `jit`, but is never written."""
    trace = Trace(compiling=True, target=target)
    trace.log = []
    with tracing(trace), trace.placing(()):
        for tensor in (x for x in arguments if isinstance(x, Tensor)):
            trace.read(tensor)
        graph = trace.graph([x for x in leaves_of(call()) if isinstance(x, Tensor)])
    trace.captured.clear()
    return graph, trace.log


def _argument_names(fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[str]:
    """One for each distinct tensor."""
    named = {f"x{i}": x for i, x in enumerate(args)} | kwargs
    with contextlib.suppress(TypeError, ValueError):  # A function written in C has no signature.
        named = inspect.signature(fn).bind(*args, **kwargs).arguments
    names: dict[int, str] = {}
    for name, tree in named.items():
        for i, x in enumerate(tensors := [x for x in leaves_of(tree) if isinstance(x, Tensor)]):
            names.setdefault(id(x), f"{name}[{i}]" if len(tensors) > 1 else name)
    return [names[key] for key in dict.fromkeys(id(x) for x in leaves_of((args, kwargs)) if isinstance(x, Tensor))]


def explain(
    fn: Callable[..., Any],
    /,
    *args: Any,
    target: str | Device | None = None,
    layers: str | Sequence[str] | None = None,
    **kwargs: Any,
) -> Explanation:
    """`fn(*args, **kwargs)` at each layer from its graph to machine code. It runs nothing, and changes no tensor.

    `fn` is a function of tensors, a module, or a kernel with its grid. `target` is a device, by default that of the
    arguments, or an instruction set such as "sm_90a" that this machine need not have. `layers` picks some by name.
    """
    if not callable(fn):
        raise ArgumentError(f"explain takes a function, a module or kernel[grid], not {type(fn).__name__}.")
    if active.trace:
        raise ArgumentError("explain cannot be called under jit or grad. Pass the whole function to it instead.")
    structure = flatten((args, kwargs), given := list[Any]())
    leaves = uploaded(given)
    back_end, chosen = _find(target or next((x.device for x in leaves if isinstance(x, Tensor)), None))
    args, kwargs = unflatten(structure, iter(leaves))
    graph, log = _traced(chosen, lambda: fn(*args, **kwargs), leaves)
    passes = Passes(graph, chosen)
    dataflow = passes.partitioned()
    plans = [(graph.home, dataflow)] if isinstance(dataflow, Program) else dataflow.plans()
    back_ends = {device: back_end if device is graph.home else _find(device)[0] for device, _ in plans}
    known = [*_GRAPH_LAYERS, *(name for each in (back_end, *back_ends.values()) for name in each.LAYERS)]
    wanted = _wanted(layers, list(dict.fromkeys(known)), chosen)

    makers = {
        "graph": lambda: graph_text(graph, graph.outputs, log),
        "pruned": lambda: graph_text(graph, passes.pruned),
        "placed": lambda: graph_text(graph, passes.placed, devices=True),
        "optimized": lambda: graph_text(graph, passes.optimized),
        "formulas": lambda: formulas_text(graph, passes.optimized, _argument_names(fn, args, kwargs)),
        "partitioned": lambda: dataflow_text(dataflow, graph.home),
    }
    texts = {name: makers[name]() for name in wanted if name in makers} | {"fused": ""}
    made, kernels = dict[tuple[Device, Kernel], dict[str, Any]](), list[ExplainedKernel]()
    for place_in_order, (device, program) in enumerate(plans, 1):
        works = dict(enumerate(describe(program.schedule.launches), len(kernels) + 1))
        texts["fused"] += "" if program is dataflow else f"---- plan {place_in_order}, on {device}\n"
        texts["fused"] += fused_text(program, [_heading(*pair) for pair in works.items()])
        for number, work in works.items():
            if (key := (device, work.launch.kernel)) not in made:  # A kernel that is launched again is shown once.
                stages = back_ends[device].stages(work.launch.kernel, passes.target_of(device))
                made[key] = {name: stages[name]() for name in wanted if name in stages}
                for name, layer in made[key].items():
                    texts[name] = f"{texts.get(name, '')}---- kernel {number}: {work.name}\n{_text(layer).rstrip()}\n\n"
            kernels.append(_explained(work, made[key]))
    return Explanation(chosen.instruction_set, {name: texts[name] for name in wanted if name in texts}, kernels)


def _stages(kind: str) -> ModuleType:
    return targets.back_end(kind, "stages")


def _find(name: Any) -> tuple[ModuleType, Target]:
    offered = {each: back_end for back_end in map(_stages, BACK_ENDS) for each in back_end.TARGETS}
    if isinstance(name, str) and name in offered:
        return offered[name], offered[name].TARGETS[name]()
    try:
        device = get_device(name)
    except DeviceError as error:
        raise DeviceError(f"{error} These targets need no device: {', '.join(offered)}.") from None
    return _stages(device.name.partition(":")[0]), device.target


def _wanted(layers: Any, known: list[str], target: Target) -> list[str]:
    asked = known if layers is None else layers if isinstance(layers, tuple | list) else [layers]
    if unknown := [name for name in asked if name not in known]:
        raise ArgumentError(f"{target.instruction_set} has no layer {unknown[0]!r}. It has {', '.join(known)}.")
    return [name for name in known if name in asked]


def _heading(number: int, work: Work) -> str:
    launch, (flops, nbytes) = work.launch, work.amounts({})
    threads = math.prod(launch.kernel.threads)
    size = f"{launch.programs:,} × {threads} threads" if threads > 1 else f"{launch.programs:,} program"
    size += "s" * (threads == 1 and launch.programs > 1)
    amounts = f"{scaled(flops.number, 'FLOP', flops.bound)}, {scaled(nbytes.number, 'B', nbytes.bound)}"
    return f"kernel {number}: {work.name} ({launch.kernel.name}; {size}; {amounts})"


def _text(layer: str | dict[str, float | str]) -> str:
    return layer if isinstance(layer, str) else "".join(f"{name}: {value}\n" for name, value in layer.items())


def _explained(work: Work, layers: dict[str, Any]) -> ExplainedKernel:
    flops, nbytes = (None if amount.bound == "at least" else amount.number for amount in work.amounts({}))
    source = work.location and place(*work.location)
    figures = {key: value for layer in layers.values() if isinstance(layer, dict) for key, value in layer.items()}
    texts = {name: _text(layer) for name, layer in layers.items()}
    return ExplainedKernel(work.name, work.ops, source, work.launch.grid, flops, nbytes, texts, figures)
