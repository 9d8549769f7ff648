"""Finds OpenCL devices, numbered across all platforms. Nothing here fails until one is asked for.

That is why the modules that need pyopencl, an extra, are imported late.
"""

from functools import cache
from typing import Any

from pentad.errors import DeviceError
from pentad.extras import install_command
from pentad.runtime.device import Device


@cache
def _probe() -> tuple[list[Any], str]:
    """The devices, and the reason if there are none."""
    try:
        import pyopencl as cl
    except ImportError:
        return [], f"It needs pyopencl: {install_command('opencl')}"
    reason = "No OpenCL driver offers a device. Install your GPU's driver or, for the CPU, PoCL (pocl-opencl-icd)."
    try:
        return [device for platform in cl.get_platforms() for device in platform.get_devices()], reason
    except cl.Error:
        return [], reason


def count() -> int:
    return len(_probe()[0])


def open_device(index: int) -> Device:
    found, reason = _probe()
    if not found:
        raise DeviceError(f"The device opencl is not available. {reason}")
    if index >= len(found):
        raise DeviceError(f"There is no opencl:{index}. The last OpenCL device here is opencl:{len(found) - 1}.")
    from pentad.targets.opencl.processor import OpenCLDevice

    return OpenCLDevice(index, found[index])
