"""The layers of `explain` that all devices with threads share."""

from pentad.ir import Kernel
from pentad.ir.expand import expand
from pentad.runtime.stages import Stages, own_level, show
from pentad.runtime.target import Target
from pentad.targets.simt import to_threads


def both_levels(kernel: Kernel, target: Target) -> Stages:
    return {"thread": lambda: show(to_threads(expand(kernel, target.features), target)), **own_level(kernel)}
