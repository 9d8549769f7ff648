"""What code generators and the library may know of a device, without holding one."""

import os
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from pentad.ir import Location


class LayerTiling(NamedTuple):
    """The tiles of one product or convolution on an accelerator, where the library would otherwise choose them."""

    rows: int  # For a convolution, pixels of the result.
    columns: int
    depth: int  # For a convolution, channels of the input, each with all its taps.
    order: str = "mnk"  # Of the loops over those three, from the outermost.


class MatrixCosts(Protocol):
    @property
    def drains(self) -> bool: ...

    def block(self, bits: int) -> tuple[int, int, int]: ...

    def cycles(self, m: int, n: int, k: int, bits: int) -> int: ...


@dataclass(frozen=True)
class Accelerator:
    cores: int  # Of one cluster.
    sram_bytes: int
    matrix: MatrixCosts
    tilings: tuple[tuple[str, LayerTiling], ...] = ()  # By the layer's name.
    tiling: LayerTiling | None = None  # That of the layer at hand.


@dataclass(frozen=True)
class Target:
    """A machine to compile for.

    The library picks schedules by `features` and sizes, never by name:

    threads            runs blocks of threads with shared memory, over which tiles are spread
    vectors            cores with vector registers and caches
    nan_minmax         has a minimum and a maximum that keep NaN
    fma                multiplies and adds with one rounding
    convert_float16    converts between float16 and float32 in hardware; convert_bfloat16 likewise
    dot_bfloat16       has `dot_words` for that dtype; dot_int16 and dot_int8 too, with dot_unsigned only in that form
    dot_tiles          multiplies whole squares of 16 words, of bfloat16 or int8, faster than vectors of them
    bounds             checks the indices of the library's thread kernels too, and not only those of users'
    ptx                runs inline PTX
    mma                a warp's Tensor Cores, on float16; mma_ampere adds bfloat16, TF32 and int8
    strong_mma         six of their products take less time than one on plain cores
    copy_async         copies to shared memory in the background
    tma, wgmma         Hopper's copy engine and its warpgroup matrix instructions; clusters, its groups of blocks
    scratchpads        an `accelerator`, whose NRAM and WRAM have `near_bytes` and `far_bytes`
    """

    triple: str  # LLVM's names for the architecture, the processor and its options.
    processor: str
    flags: str
    instruction_set: str  # For people: "AVX2", "sm_90a".
    features: frozenset[str]
    units: int  # Cores or multiprocessors that run programs at the same time.
    tile_elements: int  # How many elements suit one program of an elementwise kernel.
    row_elements: int  # The longest row that a program should hold at once.
    dot_tile: tuple[int, int, int]  # The rows, columns and depth that suit one program's `dot`.
    vector_bytes: int  # The widest load of a core or thread.
    vector_registers: int = 0
    near_bytes: int = 0  # The first-level data cache of a core, or the shared memory of a block.
    far_bytes: int = 0  # The second-level cache.
    accelerator: Accelerator | None = None

    def for_layer(self, layer: str | Location | None) -> "Target":
        """With the tiling that a user has fixed for the layer of that name, or for that line of Python."""
        if not (layer and self.accelerator and self.accelerator.tilings):
            return self
        if isinstance(layer, Location):
            layer = f"{os.path.basename(layer.file)}:{layer.line}" if layer.line else layer.file
        return replace(self, accelerator=replace(self.accelerator, tiling=dict(self.accelerator.tilings).get(layer)))

    def has(self, feature: str) -> bool:
        return feature in self.features

    @property
    def lanes(self) -> int:
        """The number of float32 elements in a vector."""
        return self.vector_bytes // 4

    def register_block(self, itemsize: int) -> tuple[int, int]:
        """The rows and columns of a product that a core keeps in vector registers.

        Six rows by a quarter of the registers leave room for one row of the right factor and one
        broadcast element of the left.
        """
        return 6, self.vector_registers // 8 * self.vector_bytes // itemsize
