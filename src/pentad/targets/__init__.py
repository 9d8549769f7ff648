"""The back ends, found by name. Internal.

A back end is a package whose module `device` has `count()` and `open_device(index)`. docs/new-device.md is the guide.
They share:

llvm              LLVM's text and tools, for cpu and cuda
simt, lockstep    tiles to threads, and threads to tiles
numerics          elementwise instructions in NumPy, for the simulated devices
refusals, waits   the errors for what a target lacks, and for a wait without an end
"""

import importlib
import os
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

from pentad.errors import ArgumentError, DeviceError
from pentad.runtime import dlpack
from pentad.runtime.array import Array
from pentad.runtime.device import Device, chosen_devices
from pentad.runtime.locks import new_lock

BACK_ENDS = {kind: f"pentad.targets.{kind}" for kind in ("cpu", "cuda", "opencl", "emulator", "dlp")}
_opened: dict[str, Device] = {}
_lock = new_lock()


def back_end(kind: str, module: str = "device") -> ModuleType:
    return importlib.import_module(f"{BACK_ENDS[kind]}.{module}")


@cache
def best_present() -> str:
    return "cuda" if back_end("cuda").count() else "cpu"


def get_device(name: str | Device | None = None) -> Device:
    """The device called `name`. Without one: that of a `with` block, else PENTAD_DEVICE, else a GPU, else cpu."""
    if isinstance(name, Device):
        return name
    origin = " (from PENTAD_DEVICE)" if name is None else ""
    if name is None:
        if chosen := chosen_devices.get():
            return chosen[-1]
        name = os.environ.get("PENTAD_DEVICE") or best_present()
    if isinstance(name, str) and name in _opened:
        return _opened[name]
    kind, colon, number = name.partition(":") if isinstance(name, str) else ("", "", "")
    if kind not in BACK_ENDS or (colon and not number.isdecimal()):
        raise DeviceError(f"There is no device {name!r}{origin}. Devices are named {', '.join(BACK_ENDS)} or cuda:N.")
    with _lock:
        full_name = f"{kind}:{int(number or 0)}"
        if full_name not in _opened:
            _opened[full_name] = back_end(kind).open_device(int(number or 0))
        return _opened.setdefault(name, _opened[full_name])


def host_device() -> Device:
    """Where arrays in the host's memory run: on the emulator if that is the default device, and else on the CPU."""
    chosen = chosen_devices.get()
    name = chosen[-1].name if chosen else os.environ.get("PENTAD_DEVICE")
    return get_device("emulator" if name in ("emulator", "emulator:0") else "cpu")


def if_open(kind: str) -> Device | None:
    """The first device of that kind, unless nothing has used it yet."""
    return _opened.get(f"{kind}:0")


def borrow(foreign: Any) -> Array:
    """The memory of another library's array, on that array's device."""
    place = tuple(map(int, foreign.__dlpack_device__()))
    device = next((device for device in _devices("cpu", "cuda") if device.dlpack == place), None)
    if device is None:
        raise DeviceError(f"The array is on DLPack's device {place}, which Pentad does not have.")
    try:
        capsule = foreign.__dlpack__(stream=device.current_queue().dlpack_stream, max_version=(1, 0))
    except BufferError as error:
        raise ArgumentError(f"This {type(foreign).__name__} cannot share its memory: {error}") from None
    return dlpack.borrow(capsule, device)


def _devices(*kinds: str) -> Iterator[Device]:
    return (get_device(f"{kind}:{i}") for kind in kinds for i in range(back_end(kind).count()))


def list_devices() -> list[Device]:
    return list(_devices(*BACK_ENDS))
