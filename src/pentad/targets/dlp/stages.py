"""What a kernel becomes on its way to the deep-learning processor, for `explain`."""

from collections.abc import Callable

from pentad.ir import Kernel
from pentad.runtime.stages import Stages, own_level, show
from pentad.runtime.target import Target
from pentad.targets.dlp.assembly import disassemble
from pentad.targets.dlp.codegen import compile_kernel, to_tile_level

TARGETS: dict[str, Callable[[], Target]] = {}
LAYERS = ("thread", "tile", "assembly")


def stages(kernel: Kernel, target: Target) -> Stages:
    return {
        "tile": lambda: show(to_tile_level(kernel, target)),
        **own_level(kernel),
        "assembly": lambda: disassemble(compile_kernel(kernel, target).instructions),
    }
