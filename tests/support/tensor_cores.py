"""The devices that have Tensor Cores, for tests that need them."""

import functools
from dataclasses import replace

import pytest

from pentad.targets import get_device
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.gpu import CudaDevice
from pentad.targets.emulator.device import Emulator
from support.launching import Bench

with_tensor_cores = pytest.mark.parametrize("where", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])


@functools.cache
def _device(where, architecture, units):
    if where == "emulator":
        return Emulator(cuda_target(architecture, units or 132))
    device, wanted = CudaDevice(0), cuda_target(architecture, units or get_device(where).units)
    if not wanted.features <= device.target.features:
        pytest.skip(f"needs a GPU that runs {architecture}")
    device.target = replace(wanted, near_bytes=min(wanted.near_bytes, device.target.near_bytes))
    return device


def bench_for(where, architecture, units=None):
    """On a device that compiles for that architecture. A newer GPU runs an older one's code."""
    return Bench(_device(where, architecture, units))
