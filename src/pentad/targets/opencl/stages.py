"""What a kernel becomes on its way to an OpenCL driver, for `explain`."""

from pentad.ir import Kernel
from pentad.runtime.stages import Stages
from pentad.runtime.target import Target
from pentad.targets.opencl.codegen import to_source
from pentad.targets.opencl.target import opencl_target
from pentad.targets.simt.stages import both_levels

TARGETS = {"OpenCL": opencl_target}
LAYERS = ("tile", "thread", "opencl")


def stages(kernel: Kernel, target: Target) -> Stages:
    return {**both_levels(kernel, target), "opencl": lambda: to_source(kernel, target)}
