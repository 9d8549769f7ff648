"""Finds NVIDIA GPUs. Nothing here fails on a machine without a driver until a GPU is asked for.

That is why the modules that need the driver's bindings are imported late.
"""

from functools import cache

from pentad.errors import DeviceError
from pentad.runtime.device import Device


@cache
def _probe() -> tuple[int, str]:
    """The number of GPUs, and the reason if there are none."""
    try:
        from pentad.targets.cuda.driver import call, cu

        call(cu.cuInit, 0)
        return call(cu.cuDeviceGetCount), "The driver lists no GPU."
    except ImportError:
        return 0, "It needs the package cuda-bindings: pip install cuda-bindings"
    except DeviceError as error:
        return 0, str(error)
    except RuntimeError:  # How the bindings say that they cannot load libcuda.
        return 0, "No NVIDIA driver is installed."


def count() -> int:
    return _probe()[0]


def open_device(index: int) -> Device:
    found, reason = _probe()
    if not found:
        raise DeviceError(f"The device cuda is not available. {reason}")
    if index >= found:
        raise DeviceError(f"There is no cuda:{index}. This machine has {found} GPU{'s' * (found > 1)}.")
    from pentad.targets.cuda.gpu import CudaDevice

    return CudaDevice(index)
