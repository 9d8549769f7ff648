"""What the timing model says of one launch."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

# Why a matrix unit was not working. A cycle counts for the first of these that holds for its core.
STALLS = {
    "vector": "the vector unit was working",
    "weights": "WRAM was being filled",
    "inputs": "NRAM was being filled",
    "outputs": "results were being written",
    "barrier": "it waited for other cores",
    "scalar": "it ran scalar and control instructions",
    "idle": "it had no program left",
    "launch": "the kernel was being launched",
}
MEMORIES = ("nram", "wram", "sram", "cache", "dram")


class Span(NamedTuple):
    """One instruction on one unit, in cycles from the start of the launch."""

    core: int
    unit: str
    mnemonic: str
    start: int
    end: int


@dataclass
class Figures:
    cycles: int = 0
    matrix_cycles: int = 0  # Like the stalls, a mean over all cores. Together they make up `cycles`.
    stalls: Counter[str] = field(default_factory=Counter)
    instructions: Counter[str] = field(default_factory=Counter)  # By class.
    macs: Counter[str] = field(default_factory=Counter)  # Given to matrix units, by the factors' dtype or "int4".
    multiplied: Counter[str] = field(default_factory=Counter)  # Those of them that were not skipped for a zero.
    vector_operations: Counter[str] = field(default_factory=Counter)  # One for each element, by dtype.
    read: Counter[str] = field(default_factory=Counter)  # Bytes, by memory.
    written: Counter[str] = field(default_factory=Counter)
    # Elements that crossed the chip's edge: "inputs" to NRAM or SRAM, "weights" to WRAM, and "outputs".
    # A multicast counts once.
    moved: Counter[str] = field(default_factory=Counter)
    tlb: Counter[str] = field(default_factory=Counter)  # "hits" and "misses".
    cache: Counter[str] = field(default_factory=Counter)  # The same, of lines that were read.
    spans: list[Span] = field(default_factory=list)  # Only if a timeline was asked for.
