"""What a chip did, sorted into layers. It holds no time, so it serves every chip that runs the same programs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pentad.profiler.units import place
from pentad.targets.dlp.trace import Trace


@dataclass
class Part:
    """The launches of one layer."""

    name: str
    ops: list[str] = field(default_factory=list)
    macs: int = 0  # By the definitions of its ops. A schedule may multiply more, where it pads.
    launches: list[int] = field(default_factory=list)  # Positions among the recording's traces.


@dataclass
class Recording:
    traces: list[Trace] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    has_values: bool = True
    outputs: dict[str, Any] = field(default_factory=dict)
    tiled: set[str] = field(default_factory=set)  # The layers whose tiles a user may fix.


def parts_of(traces: Sequence[Trace]) -> list[Part]:
    """A layer is a node of an ONNX model. In Python, it is one step of a graph, or one launch of a user's kernel."""
    parts: list[Part] = []
    nodes: dict[str, Part] = {}
    copies: list[int] = []
    for i, trace in enumerate(traces):
        origin = trace.origin
        if origin and origin.step < 0 and i + 1 < len(traces) and traces[i + 1].position:
            copies.append(i)  # It gives the next step an operand in the layout that it needs.
            continue
        if not (origin and trace.position and origin is traces[i - 1].origin):
            location = (origin and origin.location) or trace.line
            name = place(*location) if location else trace.name
            if name not in nodes:
                parts.append(Part(name))
            part = nodes.setdefault(name, parts[-1]) if location and not location.line else parts[-1]
            part.ops += origin.ops if origin else [trace.name]
            part.macs += origin.macs if origin else 0
        if origin is None or origin.flops is None:  # A user's kernel has no definition but what it does.
            part.macs += trace.figures.macs.total()
        part.launches += [*copies, i]
        copies.clear()
    return parts
