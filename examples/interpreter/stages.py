"""What a kernel becomes on its way to the interpreter, for `explain`."""

from pentad.runtime.stages import show

from .device import lowered

TARGETS = {}  # Those that it could describe without a device.
LAYERS = ("tile",)


def stages(kernel, target):
    return {"tile": lambda: show(lowered(kernel))}
