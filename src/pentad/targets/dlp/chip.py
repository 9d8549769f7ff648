"""What a chip is made of. The defaults are those of the preset `dlp`, and the keys are those of a chip file."""

from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from typing import Any, Literal

KIB = 1 << 10


def key(default: Any, meaning: str, lowest: float = 1, highest: float = 1 << 20, compiles: bool = False) -> Any:
    """With `compiles`, a new value changes the programs or their trace. Any other key only times the trace anew."""
    return field(default=default, metadata={"meaning": meaning, "range": (lowest, highest), "compiles": compiles})


@dataclass(frozen=True)
class Issue:
    """A core fetches and decodes one instruction a cycle, in order, and does the scalar ones itself."""

    queue_depth: int = key(0, "How many instructions may wait for each unit. With 0, the core itself waits.", 0)
    launch_cycles: int = key(200, "From the end of one kernel to the first instruction of the next.", 0)
    barrier_cycles: int = key(20, "From the last core's arrival at a barrier until all go on.", 0)


@dataclass(frozen=True)
class Matrix:
    """The matrix unit takes activations from NRAM and weights from WRAM, and adds into NRAM."""

    kind: Literal["dot", "weight-stationary", "output-stationary"] = key(
        "dot", "A stack of dot-product units, or a systolic array of either kind.", compiles=True
    )
    rows: int = key(32, "The multipliers of each dot-product unit, or the array's rows.", 1, 1024, compiles=True)
    columns: int = key(32, "The dot-product units, or the array's columns.", 1, 1024, compiles=True)
    word_bits: Literal[8, 16, 32, 64] = key(16, "Of a multiplier. Wider operands take several passes.", compiles=True)
    narrowest_bits: Literal[4, 8, 16, 32, 64] = key(
        16, "A multiplier splits into parts down to this width, one for each pair of operands.", compiles=True
    )
    skip_window: int = key(
        1, "Each multiplier picks a pair without a zero from so many. 1 skips nothing.", 1, 1024, compiles=True
    )
    overlaps_folds: bool = key(
        False, "Whether an array fills for the next fold while it works on this one.", compiles=True
    )
    latency: int = key(8, "Cycles from its last operands to their sums.", 0)
    multiplier_table: str = key("", "An .npy file of 256 × 256 products, for int8. Empty is exact.", compiles=True)


@dataclass(frozen=True)
class Vector:
    """The vector unit computes on NRAM, and also fills, converts, reduces and rearranges it."""

    bytes_per_cycle: int = key(128, "Of each operand.")
    slow_passes: int = key(4, "Division, roots, and the functions that it looks up in tables take so many passes.")
    fused: int = key(1, "How many dependent elementwise instructions share one pass.", 1, 64)
    latency: int = key(4, "Cycles from its last operands to their result.", 0)


@dataclass(frozen=True)
class Scratchpads:
    """Memories that the program manages."""

    nram_bytes: int = key(512 * KIB, "For the activations of one core.", 1, 1 << 30, compiles=True)
    wram_bytes: int = key(512 * KIB, "For the weights of one core.", 1, 1 << 30, compiles=True)
    sram_bytes: int = key(0, "Shared by the cores of a cluster.", 0, 1 << 30, compiles=True)


@dataclass(frozen=True)
class Dma:
    """Each core has three channels: into NRAM, into WRAM, and out."""

    bytes_per_cycle: float = key(64.0, "Of each channel.", 1 / 1024)
    latency: int = key(10, "Of every transfer, on top of its memory's.", 0)


@dataclass(frozen=True)
class Bus:
    """The broadcast bus carries all that enters or leaves the cores of a cluster. CDMA joins the clusters' SRAM."""

    bytes_per_cycle: float = key(128.0, "Of each cluster's bus.", 1 / 1024)
    multicast: bool = key(True, "Whether one transfer can fill the scratchpads of all the cluster's cores.")
    cdma_bytes_per_cycle: float = key(64.0, "Out of each cluster.", 1 / 1024)
    cdma_latency: int = key(50, "From one cluster to another.", 0)


@dataclass(frozen=True)
class Mmu:
    """Only addresses in DRAM are translated. Each cluster's GDMA has a TLB, which replaces its oldest entry."""

    page_bytes: int = key(64 * KIB, "The size of a page.", 64, 1 << 30)
    tlb_entries: int = key(0, "With 0, each transfer walks the page table for each of its pages.", 0)
    walk_cycles: int = key(0, "What a miss costs. With 0, the chip uses physical addresses.", 0)


@dataclass(frozen=True)
class Cache:
    """The last-level cache is fully associative, replaces its oldest line, and writes through. A line is a burst."""

    bytes: int = key(0, "With 0, there is none.", 0, 1 << 34)
    bytes_per_cycle: float = key(128.0, "For all cores together.", 1 / 1024)
    latency: int = key(30, "Of a hit.", 0)


@dataclass(frozen=True)
class Dram:
    """Off-chip memory. A transfer moves whole bursts."""

    controllers: int = key(1, "They work side by side.", 1, 1024)
    bytes_per_cycle: float = key(32.0, "Of each controller.", 1 / 1024)
    latency: int = key(100, "From a request to its data.", 0)
    burst_bytes: int = key(64, "The least that is moved.", 8, 4096)
    interleave_bytes: int = key(256, "Neighbouring blocks of this size belong to different controllers.", 8, 1 << 30)


@dataclass(frozen=True)
class Energy:
    """For an estimate, in pJ. The defaults are Horowitz's figures for 45 nm (ISSCC 2014)."""

    add_int8: float = key(0.03, "Other widths lie on the power law through the two that are given.", 1e-6)
    add_int32: float = key(0.1, "", 1e-6)
    add_float16: float = key(0.4, "", 1e-6)
    add_float32: float = key(0.9, "", 1e-6)
    multiply_int8: float = key(0.2, "", 1e-6)
    multiply_int32: float = key(3.1, "", 1e-6)
    multiply_float16: float = key(1.1, "", 1e-6)
    multiply_float32: float = key(3.7, "", 1e-6)
    on_chip_access: float = key(10.0, "64 bits of an 8 KiB memory. It grows with the root of the capacity.", 0)
    dram_access: float = key(1300.0, "64 bits.", 0)


@dataclass(frozen=True)
class Area:
    """For an estimate, in µm² at 45 nm."""

    multiplier: float = key(400.0, "One of 8 bits, with its adder. It grows with the square of the width.", 0)
    vector_byte: float = key(2000.0, "For each byte that the vector unit takes in a cycle.", 0)
    memory_byte: float = key(5.0, "For each byte of a scratchpad or the cache.", 0)
    memory_ports: float = key(200_000.0, "For each such memory, whatever its size.", 0, 1 << 30)
    control: float = key(70_000.0, "For each core.", 0, 1 << 30)


@dataclass(frozen=True)
class Chip:
    name: str = key("dlp", "For reports.")
    clock_mhz: float = key(1000.0, "Every other time is in cycles of this clock.", 1 / 1024)
    clusters: int = key(1, "Each has its cores, SRAM and bus.", 1, 256, compiles=True)
    cores: int = key(1, "In each cluster.", 1, 64, compiles=True)
    issue: Issue = Issue()
    matrix: Matrix = Matrix()
    vector: Vector = Vector()
    scratchpads: Scratchpads = Scratchpads()
    dma: Dma = Dma()
    bus: Bus = Bus()
    mmu: Mmu = Mmu()
    cache: Cache = Cache()
    dram: Dram = Dram()
    energy: Energy = Energy()
    area: Area = Area()

    @property
    def all_cores(self) -> int:
        return self.clusters * self.cores

    @property
    def compiled_for(self) -> tuple[Any, ...]:
        """Two chips that agree on this run the same programs, and can share a trace."""
        return _compiled_for(self)


def _compiled_for(part: Any) -> tuple[Any, ...]:
    values = ((each, getattr(part, each.name)) for each in fields(part) if each.default is not MISSING)
    return tuple(_compiled_for(x) if is_dataclass(x) else x for each, x in values if each.metadata.get("compiles", 1))
