"""Traces a call as `jit` would, compiles it for a target, and keeps each layer's text in place of running it."""

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from pentad.compiler.executable import Program
from pentad.errors import ArgumentError, DeviceError
from pentad.explainer.graphs import fused_text, graph_text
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
from pentad.tensor.tree import flatten, unflatten

_GRAPH_LAYERS = ("graph", "fused")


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


class Compiled(NamedTuple):
    program: Program
    inputs: list[Node]
    results: list[Node]
    assigned: dict[Node, Node]


def compile_call(target: Target, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Compiled:
    """What the function captures and assigns counts as state, as under `jit`, but is never written back."""
    with tracing(trace := Trace(compiling=True, target=target)):
        flatten((args, kwargs), given := list[Any]())
        for tensor in (x for x in given if isinstance(x, Tensor)):
            trace.read(tensor)
        flatten(function(*args, **kwargs), leaves := list[Any]())
        results = [trace.read(x) for x in leaves if isinstance(x, Tensor)]
    entries = list(trace.captured.values())
    trace.captured.clear()
    inputs, forms = [entry.first for entry in entries], [entry.handle._settled().form for entry in entries]
    written = [i for i, entry in enumerate(entries) if entry.latest is not entry.first]
    assigned = {entries[i].first: entries[i].latest for i in written}
    program = Program(target, inputs, forms, [*assigned.values(), *results, *trace.effects], list(enumerate(written)))
    return Compiled(program, inputs, results, assigned)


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
    wanted = _wanted(layers, [*_GRAPH_LAYERS, *back_end.LAYERS], chosen)
    args, kwargs = unflatten(structure, iter(leaves))
    program, *graph = compile_call(chosen, lambda *_: fn(*args, **kwargs), *leaves)

    works = list(describe(program.schedule.launches))
    headings = [_heading(number, work) for number, work in enumerate(works, 1)]
    texts = {"graph": graph_text(*graph), "fused": fused_text(program, headings)}  # type: ignore[arg-type]
    made: dict[Kernel, dict[str, Any]] = {}
    for number, work in enumerate(works, 1):
        if (kernel := work.launch.kernel) not in made:  # A kernel that is launched again is shown once.
            stages = back_end.stages(kernel, chosen)
            made[kernel] = {name: stages[name]() for name in wanted if name in stages}
            for name, layer in made[kernel].items():
                texts[name] = f"{texts.get(name, '')}---- kernel {number}: {work.name}\n{_text(layer).rstrip()}\n\n"
    kernels = [_explained(work, made[work.launch.kernel]) for work in works]
    return Explanation(chosen.instruction_set, {name: texts[name] for name in wanted if name in texts}, kernels)


def _stages(kind: str) -> ModuleType:
    return importlib.import_module(f"pentad.targets.{kind}.stages")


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
