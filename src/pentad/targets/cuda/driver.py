"""Calls into the CUDA driver, with its errors as exceptions, and objects that free what they own."""

import weakref
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from pentad.errors import DeviceError

__all__ = ["Owned", "call", "cu"]


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The driver function's results, without the error code that comes before them."""
    code, *results = function(*arguments)
    if code:
        kind = MemoryError if code == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise kind(f"The CUDA driver failed in {function.__name__}: {cu.cuGetErrorString(code)[1].decode()}.")
    return results[0] if len(results) == 1 else results


class Owned:
    """A handle of the driver that is freed with this object, on whichever thread drops it."""

    def __init__(self, context: Any, handle: Any, free: Callable[[Any], Any]) -> None:
        self.handle = handle
        weakref.finalize(self, _release, context, handle, free).atexit = False  # The process's end frees it all.


def _release(context: Any, handle: Any, free: Callable[[Any], Any]) -> None:
    cu.cuCtxPushCurrent(context)
    free(handle)
    cu.cuCtxPopCurrent()
