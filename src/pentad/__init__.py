"""Pentad: a whole AI computing stack in Python, from `grad` down to vector and Tensor Core instructions.

docs/api.md lists what is public. Everything else is internal.
"""

import importlib
from math import e, inf, nan, pi
from types import ModuleType

from pentad import blas, errors, lang, nn, optim
from pentad.explainer import explain
from pentad.ir.types import (
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from pentad.ir.types import bool_ as bool
from pentad.profiler import profile
from pentad.saving import load_checkpoint, save_checkpoint
from pentad.tensor import fft, linalg, random
from pentad.tensor import functions as _functions
from pentad.tensor.check import check_grads
from pentad.tensor.control import cond, scan, while_loop
from pentad.tensor.creation import (
    arange,
    asarray,
    astype,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from pentad.tensor.custom import custom_vjp
from pentad.tensor.devices import Queue, device, devices, pinned
from pentad.tensor.functions import *  # noqa: F403
from pentad.tensor.grad import grad, jvp, value_and_grad, vjp
from pentad.tensor.handle import API_VERSIONS as _API_VERSIONS
from pentad.tensor.handle import Tensor
from pentad.tensor.inspection import __array_namespace_info__
from pentad.tensor.jit import jit
from pentad.tensor.mixed import autocast
from pentad.tensor.transforms import checkpoint, vmap

newaxis = None
__array_api_version__ = _API_VERSIONS[-1]
__version__ = "0.1.0"
__all__ = [
    "Queue",
    "Tensor",
    "__array_api_version__",
    "__array_namespace_info__",
    "arange",
    "asarray",
    "astype",
    "autocast",
    "bfloat16",
    "blas",
    "bool",
    "check_grads",
    "checkpoint",
    "complex64",
    "complex128",
    "cond",
    "custom_vjp",
    "device",
    "devices",
    "e",
    "empty",
    "empty_like",
    "errors",
    "explain",
    "eye",
    "fft",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "full_like",
    "grad",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "jit",
    "jvp",
    "lang",
    "linalg",
    "linspace",
    "load_checkpoint",
    "nan",
    "newaxis",
    "nn",
    "ones",
    "ones_like",
    "optim",
    "pi",
    "pinned",
    "profile",
    "random",
    "save_checkpoint",
    "scan",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
    "zeros",
    "zeros_like",
]
__all__ += _functions.NAMES


def __getattr__(name: str) -> ModuleType:
    if name in ("dlp", "models", "onnx", "parallel"):  # They bring in packages that most programs never need.
        return importlib.import_module(f"pentad.{name}")
    raise AttributeError(f"pentad has no attribute {name!r}")
