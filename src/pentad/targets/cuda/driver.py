"""Calls into the CUDA driver, with its errors as exceptions, and objects that free what they own."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cu

from pentad.errors import DeviceError, OutOfMemoryError
from pentad.targets.cuda import faults

__all__ = ["Owned", "call", "check", "cu", "despite_capture", "direct"]


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The driver function's results, without the error code that comes before them."""
    code, *results = function(*arguments)
    if code:
        check(function, code)
    return results[0] if len(results) == 1 else results


def check(function: Callable[..., Any], code: Any) -> None:
    if code:
        reason = cu.cuGetErrorString(code)[1].decode()
        if code.name in faults.CODES:
            raise DeviceError(faults.explanation(reason))
        kind = OutOfMemoryError if code == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise kind(f"The CUDA driver failed in {function.__name__}: {reason}.")


@functools.cache
def direct(name: str) -> Callable[..., int]:
    """A driver function that takes ready-made C values. The bindings spend microseconds on converting theirs."""
    return getattr(ctypes.CDLL("libcuda.so.1"), name)


@contextmanager
def despite_capture() -> Iterator[None]:
    """While another library captures a CUDA graph, the driver refuses to allocate unless it is told that we know."""
    before = call(cu.cuThreadExchangeStreamCaptureMode, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        call(cu.cuThreadExchangeStreamCaptureMode, before)


class Owned:
    """A handle of the driver that is freed with this object, on whichever thread drops it."""

    def __init__(self, context: Any, handle: Any, free: Callable[[Any], Any]) -> None:
        self.handle = handle
        weakref.finalize(self, _release, context, handle, free).atexit = False  # The process's end frees it all.


def _release(context: Any, handle: Any, free: Callable[[Any], Any]) -> None:
    cu.cuCtxPushCurrent(context)
    free(handle)
    cu.cuCtxPopCurrent()
