"""Pentad: a whole AI computing stack in Python, from `grad` down to vector and Tensor Core instructions.

What is public is in the `__all__` of this module, `nn`, `nn.functional`, `optim`, `lang`, `models`, `random`,
`blas` and `errors`. Everything else is internal.
"""

import importlib
from types import ModuleType

from pentad import blas, errors, lang, nn, optim
from pentad.explainer import explain
from pentad.ir.types import (
    bfloat16,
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
from pentad.tensor import random
from pentad.tensor.creation import (
    arange,
    asarray,
    astype,
    empty,
    empty_like,
    from_dlpack,
    full,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from pentad.tensor.custom import custom_vjp
from pentad.tensor.devices import Queue, device, devices, pinned
from pentad.tensor.functions import (
    abs,
    all,
    any,
    argmax,
    argmin,
    broadcast_to,
    concat,
    cos,
    exp,
    expand_dims,
    expm1,
    log,
    log1p,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    permute_dims,
    reshape,
    sin,
    sqrt,
    squeeze,
    stack,
    stop_gradient,
    sum,
    take,
    take_along_axis,
    tanh,
    var,
    where,
)
from pentad.tensor.grad import grad, value_and_grad
from pentad.tensor.handle import Tensor
from pentad.tensor.jit import jit
from pentad.tensor.ordering import argsort, cumulative_prod, cumulative_sum, sort, top_k

__version__ = "0.1.0"
__all__ = [
    "Queue",
    "Tensor",
    "abs",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "astype",
    "bfloat16",
    "blas",
    "bool",
    "broadcast_to",
    "concat",
    "cos",
    "cumulative_prod",
    "cumulative_sum",
    "custom_vjp",
    "device",
    "devices",
    "empty",
    "empty_like",
    "errors",
    "exp",
    "expand_dims",
    "explain",
    "expm1",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "grad",
    "int8",
    "int16",
    "int32",
    "int64",
    "jit",
    "lang",
    "log",
    "log1p",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "nn",
    "ones",
    "ones_like",
    "optim",
    "permute_dims",
    "pinned",
    "profile",
    "random",
    "reshape",
    "sin",
    "sort",
    "sqrt",
    "squeeze",
    "stack",
    "stop_gradient",
    "sum",
    "take",
    "take_along_axis",
    "tanh",
    "top_k",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "value_and_grad",
    "var",
    "where",
    "zeros",
    "zeros_like",
]


def __getattr__(name: str) -> ModuleType:
    if name == "models":  # It brings in the hub and the tokenizers, which most programs never need.
        return importlib.import_module("pentad.models")
    raise AttributeError(f"pentad has no attribute {name!r}")
