"""What the cores did in one launch. It holds no time, so one trace serves chips of any bandwidth and latency."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from pentad.errors import DeviceError
from pentad.ir.program import Location
from pentad.runtime.origin import Origin
from pentad.targets.dlp.figures import Figures

# What works beside a core's own pipeline. Each takes its instructions in order. The middle three are DMA channels.
UNITS = ("matrix", "vector", "weights", "inputs", "outputs", "barrier")
MATRIX, VECTOR, WEIGHTS, INPUTS, OUTPUTS, BARRIER = range(len(UNITS))


class NeedsValues(DeviceError):
    """Internal: a run that computes no values met an instruction whose timing depends on them."""


class Footprint(NamedTuple):
    """The bytes of DRAM that a transfer touches: a strided window, or the elements at `offsets` from the address."""

    address: int
    itemsize: int
    counts: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes, like the offsets.
    offsets: Any = None


class Transfer(NamedTuple):
    route: str  # "core" within one, "bus" through the cluster's, "multicast" or "cdma".
    dram: Footprint | None
    elements: int


class Pass(NamedTuple):
    """Of the vector unit."""

    is_slow: bool
    can_join: bool  # Whether it streams its elements, so that it can share a pass with its neighbours.


class Meeting(NamedTuple):
    id: int
    cores: int


# One instruction that a unit runs. There are so many that each is a plain tuple:
#   position   how many instructions the core had issued before it
#   unit       its number in UNITS
#   mnemonic
#   work       cycles on the matrix unit, and bytes elsewhere
#   after      the core's earlier events that it waits for, by number
#   blocks     whether the core waits for its end
#   detail     a Transfer, a Pass, a Meeting or None
Event: TypeAlias = tuple[int, int, str, int, list[int], bool, Any]


@dataclass
class Trace:
    name: str
    origin: Origin | None
    line: Location | None = None  # The user's, which ran it.
    position: int = 0  # In its plan. Each run of a plan has the same origins, so only this tells two runs apart.
    events: list[list[Event]] = field(default_factory=list)  # For each core that had a program.
    issued: list[int] = field(default_factory=list)  # All its instructions, the scalar ones included.
    figures: Figures = field(default_factory=Figures)  # Those that do not depend on timing.
