"""The dataflow graph, in which control flow is five primitives, as in TensorFlow (Yu et al., 2018).

    Enter ──> Merge ──> Switch ──false──> Exit              Switch ──true───> then ───────┐
                ^         │ true                               └─────false──> otherwise ──> Merge
                └─ NextIteration <── body

A vertex fires when all its inputs have come with the same tag. The tag has the number of the iteration of every loop
around the vertex, so it names a frame. Here a primitive handles all the values of one device at once, and so an
iteration costs the same few firings however many variables it has.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from pentad.compiler.executable import Program
from pentad.graph.node import Effect
from pentad.runtime.device import Device
from pentad.runtime.view import Form


class Kind(Enum):
    Start = "gives the inputs that lie on its device"
    Return = "takes the outputs"
    Plan = "runs a straight stretch"
    Test = "reads a bool to the host or, with `trips`, compares the iteration's number with that"
    Switch = "passes its values to the side that its first input, a test, names"
    Merge = "passes on what comes at either of its two inlets"
    Enter = "passes its values into a new frame, as iteration 0"
    NextIteration = "passes them to the frame's next iteration"
    Exit = "passes them out of the frame"
    Send = "hands its value to the `Recv` on another device"
    Recv = "gives that value"
    Issue = "starts an effect, and gives what waits for it and the token"
    Wait = "gives the effect's result"


class Outlet(NamedTuple):
    """All that a vertex gives at one firing. Only a `Switch` has a second side, for true."""

    vertex: Vertex
    side: int = 0


class Port(NamedTuple):
    """One value of an outlet. Only an array has a form."""

    outlet: Outlet
    position: int
    form: Form | None

    @property
    def device(self) -> Device:
        return self.outlet.vertex.device


@dataclass(eq=False)
class Inlet:
    """All that a vertex needs for one firing."""

    ports: list[Port] = field(default_factory=list)
    after: list[Outlet] = field(default_factory=list)  # It also waits for these, and takes nothing from them.

    def add(self, port: Port) -> int:
        self.ports.append(port)
        return len(self.ports) - 1


@dataclass(eq=False)
class Vertex:
    kind: Kind
    device: Device
    inlets: list[Inlet]
    program: Program | None = None
    trips: int | None = None
    effect: Effect | None = None
    # Of a `Merge` or a `Return`: the forms that its values must have. One that comes in another is copied.
    forms: list[Form] = field(default_factory=list)

    def port(self, position: int, form: Form | None, side: int = 0) -> Port:
        return Port(Outlet(self, side), position, form)


class Dataflow(NamedTuple):
    vertices: list[Vertex]
    inputs: list[Port]
    outputs: list[tuple[Vertex, int]]  # A `Return`, and a position in it.
    overwritten: list[int]  # The inputs whose new values may take their memory.

    def plans(self) -> list[tuple[Device, Program]]:
        return [(vertex.device, vertex.program) for vertex in self.vertices if vertex.program]
