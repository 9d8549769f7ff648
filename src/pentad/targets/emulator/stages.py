"""What a kernel becomes on its way to the emulator, for `explain`."""

from collections.abc import Callable

from pentad.ir import Kernel
from pentad.runtime.stages import Stages
from pentad.runtime.target import Target
from pentad.targets.simt.stages import both_levels

TARGETS: dict[str, Callable[[], Target]] = {}
LAYERS = ("tile", "thread")


def stages(kernel: Kernel, target: Target) -> Stages:
    return both_levels(kernel, target)
